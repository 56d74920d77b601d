"""NVIDIA's GPUs and Jetsons, in a version for each release of TensorRT or JetPack."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from edgewright.export.quantise import scheme
from edgewright.export.targets import operators
from edgewright.export.targets.target import PRECISIONS, Target

# The release of TensorRT that each JetPack has.
_JETPACKS = {
    "4.6": (8, 2),
    "5.1": (8, 5),
    "6.0": (8, 6),
    "6.1": (10, 3),
    "6.2": (10, 3),
    "7.2": (10, 16),
    "7.2.2": (11, 4),
}
# The first JetPack is the default.
_JETSONS: dict[str, tuple[str, dict[str, Any]]] = {
    "nano": ("4.6", {"precisions": ("fp16", "fp32")}),
    "tx2": ("4.6", {"precisions": ("fp16", "fp32")}),
    "xavier": ("5.1 4.6", {"dla": True}),
    "orin": ("6.2 5.1 6.0 6.1 7.2 7.2.2", {"dla": True}),
    "thor": ("7.2 7.2.2", {}),
}
_DESKTOP = {"10": (10, 1), "8.5": (8, 5), "8.6": (8, 6), "11": (11, 0)}


def _tensorrt(device: str, release: tuple[int, int], **more: Any) -> Target:
    """A target that has no name yet."""
    if release < (8, 5):
        # TensorRT 8.2 comes with Python 3.6, where edgewright does not run.
        opset, engine = 13, "trtexec"
    elif release < (10, 0):
        opset, engine = 17, "tensorrt"
    else:
        opset, engine = 19, "tensorrt"
    fields = {"precisions": PRECISIONS, "operators": operators.of_tensorrt(release), **more}
    about = f"{device}, TensorRT {release[0]}.{release[1]}"
    return Target("", about, (engine,), scheme.TENSORRT, outputs="top", tensorrt=release, opset=opset, **fields)


VERSIONS: dict[str, dict[str, Target]] = {
    "tensorrt": {key: _tensorrt("An NVIDIA GPU", release) for key, release in _DESKTOP.items()},
    **{
        f"jetson-{board}": {
            key: _tensorrt(f"JetPack {key}", _JETPACKS[key], machine="aarch64", **more) for key in jetpacks.split()
        }
        for board, (jetpacks, more) in _JETSONS.items()
    },
}
TARGETS = tuple(replace(next(iter(versions.values())), name=name) for name, versions in VERSIONS.items())
