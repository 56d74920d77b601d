"""Loading a checkpoint, ours or another tool's, into a network."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from torch import Tensor

from edgewright.models import readers
from edgewright.models.architecture import build
from edgewright.models.checkpoint import Checkpoint
from edgewright.models.network import Network
from edgewright.models.parts.limits import at_most
from edgewright.runtime.errors import InputError, gist

# Building makes some layers more than once, and some that go unused: VGG's classifier has 124 million weights.
_COPIES = 8
_UNUSED = 200_000_000


def load_checkpoint(path: Path) -> tuple[Checkpoint, Network]:
    """A checkpoint of ours or of another tool's, and its network with the weights in, ready to run."""
    try:
        checkpoint = readers.read(path)
        with at_most(_COPIES * sum(x.numel() for x in checkpoint.weights.values()) + _UNUSED):
            network = build(checkpoint.arch, len(checkpoint.spec.names), config=checkpoint.config)
        _check_weights(checkpoint.weights, network.state_dict())
        network.load_state_dict(checkpoint.weights, strict=False)
        size = checkpoint.spec.input.width, checkpoint.spec.input.height
        network.check_size(*size)
        # A program's options follow from the architecture and its config, whatever the file says.
        checkpoint.spec = replace(checkpoint.spec, host=network.spec(1, *size).host)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read ({error.strerror or gist(error)})") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise InputError(f"{path}: not a whole, valid checkpoint ({gist(error)})") from None
    checkpoint.weights = network.state_dict()
    return checkpoint, network.eval()


def _check_weights(given: dict[str, Tensor], needed: dict[str, Tensor]) -> None:
    """Refuse weights that are missing, left over, of the wrong shape, or not finite."""
    for name in (*needed, *given):
        # Batch norm's count of its steps changes nothing, and many files lack it.
        if name.endswith("num_batches_tracked"):
            continue
        if name not in given:
            raise ValueError(f"it lacks {name}")
        if name not in needed:
            raise ValueError(f"{name} has no place in its architecture")
        if given[name].shape != needed[name].shape:
            raise ValueError(f"{name} is {list(given[name].shape)}, and should be {list(needed[name].shape)}")
        if not given[name].isfinite().all():
            raise InputError(f"the weights of {name} are not finite")
