"""The weights of a plan's layers, from a .weights file or from the state dict of a PyTorch port, under our names."""

from __future__ import annotations

import io
import math
import struct
from typing import IO, Mapping

import numpy as np
import torch
from torch import Tensor

from edgewright.models.darknet.network import TRUNK, damping
from edgewright.models.darknet.plan import End, Plan
from edgewright.models.darknet.steps import Step
from edgewright.runtime.errors import InputError

Stored = dict[int, dict[str, Tensor]]
_PORTED = {"conv": "Conv2d", "norm": "BatchNorm2d"}
_GREY = (0.299, 0.587, 0.114)


def header_size(start: bytes) -> int:
    """The bytes before the weights in a .weights file that starts so, or 0 if it is no such file.

    They hold three version numbers, and a count of the pictures seen.
    """
    major, minor, revision = struct.unpack("<3I", start[:12].ljust(12, b"\xff"))
    if max(major, minor, revision) > 99:
        return 0
    return 20 if 10 * major + minor >= 2 else 16


def from_file(made: Plan, stream: IO[bytes]) -> Stored:
    """Read each layer's weights from a .weights file.

    The file has no names and no shapes, so its length is all that can be checked, and that comes first.
    """
    start = header_size(stream.read(12))
    if not start:
        raise InputError("the weights do not start with Darknet's version numbers")
    left = stream.seek(0, io.SEEK_END) - start
    last = made.net
    shapes = {index: _shapes(made, step) for index, step in made.steps.items()}
    whole = start + 4 * sum(math.prod(shape) for layer in shapes.values() for shape in layer.values())
    sizes = f"they have {left + start:,} bytes, and the cfg needs {whole:,}"
    for index, step in made.steps.items():
        if not step.reads:
            raise step.section.error("a .weights file does not hold implicit vectors; give YOLOR's .pt file")
        left -= 4 * sum(map(math.prod, shapes[index].values()))
        if step.stored:
            last = step.section
        if left < 0:
            raise InputError(f"the weights end in {last}: {sizes}")
    if left:
        raise InputError(f"the weights go on after the last, of {last}: {sizes}")
    stream.seek(start)
    return {
        index: {name: _next(stream, shape) for name, shape in layer.items()} for index, layer in shapes.items() if layer
    }


def _next(stream: IO[bytes], shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(np.frombuffer(stream.read(4 * math.prod(shape)), "<f4").astype(np.float32).reshape(shape))


def from_port(made: Plan, weights: Mapping[str, Tensor]) -> Stored:
    """Take each layer's weights from a state dict with names such as `module_list.12.Conv2d.weight`."""
    left = {name for name in weights if not name.endswith(("num_batches_tracked", "total_ops", "total_params"))}
    stored: Stored = {}
    for index, step in made.steps.items():
        shapes = _shapes(made, step) if step.reads else {"implicit": (1, *step.shape)}
        for name, shape in shapes.items():
            part, dot, rest = name.partition(".")
            key = f"module_list.{index}.{_PORTED.get(part, part)}{dot}{rest}"
            if key not in weights or weights[key].shape != shape:
                found = list(weights[key].shape) if key in weights else "none"
                raise step.section.error(f"needs {key} of {list(shape)}, and the weights have {found}")
            stored.setdefault(index, {})[name] = weights[key].float()
            left.remove(key)
    if left:
        raise InputError(f"the cfg has no layer for {min(left)[:80]}")
    return stored


def _shapes(made: Plan, step: Step) -> dict[str, tuple[int, ...]]:
    if step.section.index > 0 or made.net.integer("channels", 1, 3, 3) == 3:
        return step.stored
    if step.section.kind != "convolutional" or step.stored["conv.weight"][1] != 3:
        raise step.section.error("with channels=1, the first layer must be a plain convolution")
    filters, _, *kernel = step.stored["conv.weight"]
    return {**step.stored, "conv.weight": (filters, 1, *kernel)}


def named(made: Plan, stored: Stored) -> dict[str, Tensor]:
    """The state dict of the plan's network. Each output layer is split into boxes and classes."""
    for index, layer in stored.items():
        if (
            not all(x.isfinite().all() for x in layer.values())
            or (layer.get("norm.running_var", torch.ones(1)) < 0).any()
        ):
            raise made.steps[index].section.error(
                "has weights that are not finite, or a negative variance: training diverged, or the cfg is another's"
            )
    if 0 in stored and _shapes(made, made.steps[0]) != made.steps[0].stored:
        # A grey network reads colour frames through its first kernels.
        stored[0]["conv.weight"] = stored[0]["conv.weight"] * torch.tensor(_GREY).view(3, 1, 1)
    indexes = [step.section.index for step in made.needed if step.stored]
    weights = {f"{TRUNK}{index}.{name}": value for index in indexes for name, value in stored[index].items()}
    for level, end in enumerate(made.ends):
        joint = {name.removeprefix("conv."): value for name, value in stored[end.last.section.index].items()}
        if end.section.kind == "detection":
            joint["weight"] = joint["weight"] / damping(joint["weight"].shape[1])
        if end.implicit:
            weights[f"levels.{level}.shift"], joint["gain"] = (stored[i]["implicit"].flatten() for i in end.implicit)
        for name, value in joint.items():
            weights[f"levels.{level}.box.{name}"], weights[f"levels.{level}.classes.{name}"] = _split(end, value)
    return weights


def _split(end: End, joint: Tensor) -> tuple[Tensor, Tensor]:
    """Into the rows for boxes, each with its objectness last, and those for classes."""
    count = len(end.anchors) // 2
    if end.section.kind == "detection":
        classes, seen, boxes = joint.split([end.cells * size for size in (end.classes, count, 4 * count)])
        return torch.cat((boxes.unflatten(0, (-1, 4)), seen[:, None]), 1).flatten(0, 1), classes
    each = joint.unflatten(0, (count, -1))
    return each[:, :5].flatten(0, 1), each[:, 5:].flatten(0, 1)
