"""Checkpoints: safetensors files whose metadata holds the architecture's name and the spec. No code is in them."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from edgewright.models import readers
from edgewright.models.architecture import build
from edgewright.models.network import Network
from edgewright.models.parts.limits import at_most
from edgewright.runtime.errors import InputError, gist
from edgewright.runtime.io.files import new_file
from edgewright.runtime.spec import Spec

FORMAT = 3
"""Earlier formats lack only fields that have defaults."""
KEY, STATE = "edgewright", "state/"
# Building makes some layers more than once, and some that go unused: VGG's classifier has 124 million weights.
_COPIES, _UNUSED = 8, 200_000_000


@dataclass
class Checkpoint:
    arch: str
    spec: Spec
    weights: dict[str, Tensor]
    run: dict[str, Any] = field(default_factory=dict)
    """How it was trained, and how far."""
    state: dict[str, Tensor] = field(default_factory=dict)
    """What else `--resume` needs."""
    config: dict[str, Any] = field(default_factory=dict)
    """What the architecture's name leaves unsaid, as JSON."""

    def save(self, path: Path) -> None:
        tensors = self.weights | {STATE + name: value for name, value in self.state.items()}
        facts = {"format": FORMAT, "arch": self.arch, "spec": asdict(self.spec), "run": self.run, "config": self.config}
        # Copies, since safetensors refuses layers that share their weights.
        packed = {name: x.detach().cpu().clone(memory_format=torch.contiguous_format) for name, x in tensors.items()}
        with new_file(path) as draft:
            draft.write_bytes(safetensors.torch.save(packed, {KEY: json.dumps(facts)}))


def load(path: Path) -> tuple[Checkpoint, Network]:
    """A checkpoint of ours or of another tool's, and its network with the weights in, ready to run."""
    try:
        checkpoint = readers.read(path)
        with at_most(_COPIES * sum(x.numel() for x in checkpoint.weights.values()) + _UNUSED):
            network = build(checkpoint.arch, len(checkpoint.spec.names), config=checkpoint.config)
        _check_fit(checkpoint.weights, network.state_dict())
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


def _check_fit(given: dict[str, Tensor], needed: dict[str, Tensor]) -> None:
    for name in (*needed, *given):
        # Batch norm's count of its steps changes nothing, and many files lack it.
        if name.endswith("num_batches_tracked"):
            continue
        if name not in given or name not in needed:
            raise ValueError(f"it lacks {name}" if name in needed else f"{name} has no place in its architecture")
        if given[name].shape != needed[name].shape:
            raise ValueError(f"{name} is {list(given[name].shape)}, and should be {list(needed[name].shape)}")
        if not given[name].isfinite().all():
            raise InputError(f"the weights of {name} are not finite")
