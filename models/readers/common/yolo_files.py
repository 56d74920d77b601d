"""What the readers of YOLO files share: output layers, and the facts that a file keeps beside its layers."""

from __future__ import annotations

import math
from typing import Any, Sequence

import torch
from torch import Tensor

from edgewright.models.architecture import build
from edgewright.models.checkpoint import Checkpoint
from edgewright.models.network import Network
from edgewright.models.readers.common.file import File
from edgewright.models.readers.common.pickles import StandIn
from edgewright.models.readers.common.yolo_layers import name, unknown, without_weights
from edgewright.models.yolo.described import Layer
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Spec

_OTHER_TASKS = {"Segment": "segments", "Pose": "finds poses", "Keypoint": "finds poses", "OBB": "finds rotated boxes"}
_OTHER_TASKS |= {"Classify": "classifies whole pictures", "World": "takes its classes as text"}


def refuse_other_tasks(head: str) -> None:
    """Refuse a model that is no plain detector, by the name of its head's class."""
    for word, task in _OTHER_TASKS.items():
        if word in head:
            raise InputError(f"this model {task}, and edgewright takes only axis-aligned boxes of fixed classes")


def last_weights(conv: StandIn, path: str) -> dict[str, Tensor]:
    """The weight and bias of the 1×1 convolution that ends a head."""
    if name(conv) != "Conv2d" or conv.weight.shape[2:] != (1, 1) or conv.groups != 1 or conv.bias is None:
        raise unknown(conv, path, " where a plain 1×1 convolution should end the head")
    return {"weight": conv.weight.float(), "bias": conv.bias.float()}


def prediction(weights: dict[str, Tensor]) -> Layer:
    """The description of a box layer with these weights."""
    outputs, inputs = weights["weight"].shape[:2]
    return {"kind": "Prediction", "inputs": inputs, "outputs": outputs, "weights": weights}


def classifier(weights: dict[str, Tensor], anchors: int = 1) -> Layer:
    """The description of a class layer with these weights."""
    return {"kind": "Classifier", "inputs": weights["weight"].shape[1], "outputs": anchors, "weights": weights}


def split(
    joint: dict[str, Tensor], anchors: int, yolov7: bool, before: Tensor | None = None, after: Tensor | None = None
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The box's and the classes' rows of an anchor head's layer.

    YOLOv7 adds one learnt vector `before` it, and multiplies by another `after` it. Both fold in.
    """
    weight, bias = joint["weight"], joint["bias"]
    if before is not None and after is not None:
        factor = after.float().flatten()
        bias = (bias + weight.flatten(1) @ before.float().flatten()) * factor
        weight = weight * factor[:, None, None, None]
    by_anchor = {"weight": weight.unflatten(0, (anchors, -1)), "bias": bias.unflatten(0, (anchors, -1))}
    box, classes = (
        {key: x[:, rows].flatten(0, 1) for key, x in by_anchor.items()} for rows in (slice(5), slice(5, None))
    )
    if yolov7 and len(classes["bias"]) == anchors:
        # With one class, it never trains the logit, and scores by objectness alone.
        classes = {"weight": torch.zeros_like(classes["weight"]), "bias": torch.full_like(classes["bias"], 10)}
    return box, classes


def table(inputs: int, rows: Sequence[tuple[Layer, list[int]]], outputs: list[int]) -> Layer:
    """The description of a `Table`. Each row is a layer, and the maps that it reads."""
    layers = [row[0] for row in rows]
    sources = [row[1] for row in rows]
    return {"kind": "Table", "inputs": inputs, "layers": layers, "sources": sources, "outputs": outputs}


def described(
    file: File, model: StandIn, arch: str, classes: int, strides: list[int], anchors: list[list[float]], **parts: Any
) -> Checkpoint:
    """A checkpoint whose config describes the file's own layers. `parts` are the backbone, the neck and the levels."""
    weights: dict[str, Tensor] = {}
    places = {"backbone": "backbone.stages.0.", "neck": "neck.", "levels": "levels."}
    layers = {key: without_weights(parts[key], place, weights) for key, place in places.items()}
    first = next(iter(weights.values()))
    if first.ndim == 4 and first.shape[1] not in (3, 12):
        raise InputError(f"it takes pictures of {first.shape[1]} channels, and edgewright gives it 3")
    config = {"layers": layers | {"strides": strides, "anchors": anchors}}
    names = getattr(model, "names", None)
    return Checkpoint(arch, spec(file, build(arch, classes, config=config), classes, names), weights, config=config)


def spec(file: File, network: Network, classes: int, names: Any = None) -> Spec:
    """The network's spec, with the file's class names and at the size that it was trained at."""
    names = [names.get(label) for label in range(len(names))] if isinstance(names, dict) else names
    named = isinstance(names, (list, tuple)) and len(names) == classes and all(isinstance(n, (str, int)) for n in names)
    # A model that was never given names has its labels' numbers.
    texts = [str(text) for text in names] if names and named else []
    known = texts not in ([], [str(label) for label in range(classes)])
    side = _side(file, network)
    return network.spec(texts if known else classes, side, side)


def _side(file: File, network: Network) -> int:
    options = [file.tree.get(key) for key in ("train_args", "opt")] if isinstance(file.tree, dict) else []
    sizes = [given.get("imgsz") for given in options if isinstance(given, dict)]
    size = next((size for size in sizes if size), network.design.size)
    cell = network.design.cell
    return max(2, math.ceil((max(size) if isinstance(size, (list, tuple)) else size) / cell)) * cell


def strides(head: StandIn) -> list[int]:
    """The stride of each of a head's levels."""
    return [round(stride) for stride in torch.as_tensor(head.stride).tolist()]
