"""A detector from a description of every layer, which is how a file's own structure is kept.

A description is JSON. A layer is a dict of its `kind` and its arguments, some of which are layers or lists of them.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, Iterator

import torch
from torch import Tensor, nn

from edgewright.models.dense import Dense, Level
from edgewright.models.parts.layers import csp
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.yolo import blocks
from edgewright.models.yolo.family import Loss, assembled
from edgewright.models.yolo.table import Join, Sum, Table, Tabled
from edgewright.runtime.errors import InputError, gist

Layer = dict[str, Any]

ACTIVATIONS = (nn.SiLU, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.Hardswish, nn.Mish)
WIRED = [csp.Focus, csp.Bottleneck, csp.C3, csp.SPP, blocks.C2f, blocks.Halves, blocks.Attention, blocks.PSABlock]
WIRED += [blocks.CrossSPP, blocks.DownC, blocks.GhostConv, blocks.GhostBottleneck, blocks.Rep, blocks.BiFusion]
_PLAIN = (csp.Conv, csp.Pyramid, blocks.Weighted, Table, Join, Sum, Level, nn.Identity, nn.MaxPool2d, nn.ZeroPad2d)
_KINDS: dict[str, Callable[..., nn.Module]] = {
    **{kind.__name__: kind for kind in (*WIRED, *_PLAIN)},
    **{kind.__name__: functools.partial(kind, inplace=True) for kind in ACTIVATIONS},
    "Sequence": lambda layers: nn.Sequential(*layers),
    "Norm": lambda outputs, eps: nn.BatchNorm2d(outputs, eps),
    "Upsample": lambda factor, mode: nn.Upsample(scale_factor=factor, mode=mode),
    "Transposed": lambda inputs, outputs, kernel: nn.ConvTranspose2d(inputs, outputs, kernel, kernel),
    "Prediction": lambda inputs, outputs: Prediction(inputs, [0.0] * outputs),
}
# The largest published model, YOLOv7-E6E, has 150 million weights in about a thousand layers.
MAX_LAYERS = 20_000
_MAX_WEIGHTS = 10**9
_MAX_NESTING = 32
_MAX_WIDTH = 2**15
_PROBE = 256


def detector(description: dict[str, Any], classes: int, loss: Loss, iou: float) -> Dense:
    """Build the described detector.

    The description has a `backbone` and a `neck`, `levels`, and their `strides` and `anchors`.
    """
    parts = [description["backbone"], description["neck"], description["levels"]]
    _check_size(parts, classes)
    kinds = _KINDS | {"Classifier": lambda inputs, outputs: Classifier(inputs, classes, outputs)}

    def built(value: Any) -> Any:
        if isinstance(value, list):
            return [built(item) for item in value]
        if not isinstance(value, dict):
            return value
        return kinds[value["kind"]](**{name: built(item) for name, item in value.items() if name != "kind"})

    table, neck, levels = built(parts)
    network = assembled(Tabled(table), neck, levels, description["strides"], description["anchors"], loss, iou)
    _check_wiring(network, classes)
    return network


def _layers(value: Any, depth: int = 0) -> Iterator[Layer]:
    if depth > _MAX_NESTING:
        raise InputError(f"its layers nest more than {_MAX_NESTING} deep")
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _layers(item, depth + 1)


def _check_size(parts: list[Any], classes: int) -> None:
    weights = 0
    for count, layer in enumerate(_layers(parts)):
        sides = (layer.get(name, 1) for name in ("inputs", "outputs", "kernel", "kernel"))
        size = math.prod(max(side, 1) for side in sides if isinstance(side, int))
        weights += size * (classes if layer["kind"] == "Classifier" else 1) // max(layer.get("groups", 1), 1)
        if (
            count > MAX_LAYERS
            or weights > _MAX_WEIGHTS
            or (layer["kind"] == "Prediction" and layer["outputs"] > _MAX_WIDTH)
        ):
            raise InputError(f"it is past the limit of {MAX_LAYERS} layers or a billion weights")


@torch.no_grad()
def _check_wiring(network: Dense, classes: int) -> None:
    """A batch of no pictures gives every map's shape, and costs no arithmetic."""
    running: list[str] = []

    def leaving(_: nn.Module, __: Any, output: Any) -> None:
        if isinstance(output, Tensor) and (output.shape[1] > _MAX_WIDTH or max(output.shape[2:]) > _PROBE + 8):
            raise ValueError(f"its map is {list(output.shape[1:])} for an input of {_PROBE}")
        running.pop()

    hooks = []
    for name, module in network.named_modules():
        hooks.append(module.register_forward_pre_hook(lambda *_, name=name: running.append(name)))
        hooks.append(module.register_forward_hook(leaving))
    try:
        maps = network.eval()(torch.zeros(0, 3, _PROBE, _PROBE))
    except (RuntimeError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"the layer {running[-1]} does not fit what it is given ({gist(error)})") from None
    for hook in hooks:
        hook.remove()
    head = network.train().design.head
    found = [tuple(x.shape[1:]) for x in maps]
    needed = [
        (width, _PROBE // stride, _PROBE // stride)
        for level, (stride, box) in enumerate(zip(head.strides, maps[::2]))
        for width in (
            5 * head.per_cell(level) if head.anchors else box.shape[1] // 4 * 4,
            classes * head.per_cell(level),
        )
    ]
    if found != needed or len(maps) != 2 * len(head.strides):
        raise InputError(f"its head's maps do not fit {classes} classes at strides {list(head.strides)}")
