"""MTCNN as facenet-pytorch keeps it: a file for each network, or the state dict of all three."""

from __future__ import annotations

import re
from pathlib import Path

import torch
from torch import Tensor

from edgewright.models.architecture import build
from edgewright.models.checkpoint import Checkpoint
from edgewright.models.readers.common.file import File, in_order
from edgewright.models.readers.common.published import NORMALISATION, assuming
from edgewright.runtime.errors import InputError, gist

Weights = dict[str, Tensor]

_HEADS = {"pnet": "conv4_", "rnet": "dense5_", "onet": "dense6_"}
_TITLES = {"pnet": "P-Net", "rnet": "R-Net", "onet": "O-Net"}
# The largest network takes a tenth of this, so other models in the folder need not be read.
_MAX_BYTES = 16 * 2**20
_ROLE = re.compile(r"[pro][-_ ]?net|det[123]")


def read(file: File) -> Checkpoint | None:
    given = {} if file.path.is_dir() else _nets(file)
    if not given and not file.path.is_dir():
        return None
    nets = given if len(given) == len(_HEADS) else _gathered(file.path, given)
    if not nets:
        return None
    config = {"landmarks": True, "trained": True}
    with torch.device("meta"):
        network = build("mtcnn", 1, config=config)
    weights: Weights = {}
    for net, theirs in nets.items():
        ours = in_order(_as_ours(theirs, _HEADS[net]), getattr(network, net))
        weights |= {f"{net}.{name}": value for name, value in ours.items()}
    spec = assuming(network.spec(["face"], network.design.size, network.design.size), "color", *NORMALISATION)
    return Checkpoint("mtcnn-pro", spec, weights, config=config)


def _nets(file: File) -> dict[str, Weights]:
    nets = {}
    for net, head in _HEADS.items():
        for prefix in ("", f"{net}."):
            if {f"{prefix}prelu3.weight", f"{prefix}{head}1.weight", f"{prefix}{head}2.weight"} <= file.weights.keys():
                nets[net] = {
                    name.removeprefix(prefix): x for name, x in file.weights.items() if name.startswith(prefix)
                }
    return nets


def _gathered(path: Path, given: dict[str, Weights]) -> dict[str, Weights]:
    """With the networks that are missing, from the folder or from beside the file. Names only settle a choice."""
    folder = path if path.is_dir() else path.parent
    found: dict[str, dict[Path, Weights]] = {net: {} for net in _HEADS if net not in given}
    for other in sorted(folder.iterdir()):
        try:
            small = other.is_file() and other.stat().st_size <= _MAX_BYTES
            nets = _nets(File(other)) if small else {}
        except (InputError, OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            if given and _pattern(other) == _pattern(path):
                raise InputError(f"needs {other.name} beside it, which cannot be read ({gist(error)})") from None
            continue
        for net in nets.keys() & found.keys():
            found[net][other] = nets[net]
    if not given and not any(found.values()):
        return {}
    if missing := [_TITLES[net] for net, files in found.items() if not files]:
        lacking = " or ".join(missing)
        if given:
            held = " and ".join(_TITLES[net] for net in given)
            raise InputError(f"is MTCNN's {held}, and no {lacking} lies beside it; put all three in one folder")
        raise InputError(f"holds part of MTCNN, but no {lacking}; put all three in one folder")
    nets = dict(given)
    for net, files in found.items():
        first, *others = [other for other in files if given and _pattern(other) == _pattern(path)] or files
        for other in others:
            if not _equal(files[first], files[other]):
                raise InputError(
                    f"{first.name} and {other.name} are different {_TITLES[net]}s; "
                    "name the three files alike and give one of them, or put them in a folder of their own"
                )
        nets[net] = files[first]
    return nets


def _pattern(path: Path) -> str:
    return _ROLE.sub("/", path.name.lower())


def _equal(these: Weights, those: Weights) -> bool:
    return these.keys() == those.keys() and all(torch.equal(x, those[name]) for name, x in these.items())


def _as_ours(theirs: Weights, head: str) -> Weights:
    """In order, with the heads as one layer, and a dense layer that reads channel, row, column and not the reverse."""
    weights: Weights = {}
    for depth in range(1, int(head[-2])):
        layer = f"conv{depth}" if f"conv{depth}.weight" in theirs else f"dense{depth}"
        weights |= {name: theirs[name] for name in (f"{layer}.weight", f"{layer}.bias", f"prelu{depth}.weight")}
        if layer.startswith("dense"):
            weights[f"{layer}.weight"] = theirs[f"{layer}.weight"].unflatten(1, (3, 3, -1)).transpose(1, 3).flatten(1)
    for part in ("weight", "bias"):
        heads = [x for name, x in sorted(theirs.items()) if name.startswith(head) and name.endswith(part)]
        weights[f"{head}*.{part}"] = torch.cat([x.flatten(1)[..., None, None] if x.ndim > 1 else x for x in heads])
    return weights
