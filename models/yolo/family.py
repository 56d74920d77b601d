"""The two heads, and the rules by which one table gives a family of sizes."""

from __future__ import annotations

import math
from typing import Callable, Sequence

from torch import Tensor, nn

from edgewright.models.dense import Dense, Level, Rows
from edgewright.models.network import Design, Targets, merge
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.layers.csp import Conv, Maker
from edgewright.models.parts.losses import ratios
from edgewright.models.yolo.table import Table, Tabled
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Head, Input

Loss = Callable[[Rows, Targets], "dict[str, Tensor]"]
Anchors = Sequence[Sequence[float]]

ANCHORS = ((10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326))
_PIXELS = Input(0, 0, "rgb", Tabled.mean, Tabled.std, "letterbox", 114)
_BINS = 16


def assembled(
    backbone: Backbone,
    neck: Table,
    levels: Sequence[Level],
    strides: Sequence[int],
    anchors: Anchors,
    loss: Loss,
    iou: float,
    fused: bool = False,
) -> Dense:
    """A detector from its parts.

    Without anchors, a box is four distances from the middle of its cell. `fused` leaves out the norms.
    """
    sides = tuple(tuple(map(float, level)) for level in anchors)
    if not all(0 < side < 1e5 for level in sides for side in level):
        raise InputError("its anchors are not all above 0 and finite")
    head = Head("yolov5", tuple(strides), sides) if sides else Head("gfl", tuple(strides), offset=0.5)
    for level, stride in zip(levels, strides):
        for layer in level.modules():
            if isinstance(layer, Classifier) and layer.bias is not None and not sides:
                # It starts out expecting five objects in a picture of 640×640.
                nn.init.constant_(layer.bias, math.log(5 / layer.out_channels / (640 / stride) ** 2))
    pixels = _PIXELS if isinstance(backbone, Tabled) else None
    network = Dense(backbone, neck, levels, Design(head, loss, iou, 1280 if strides[-1] > 32 else 640, pixels=pixels))
    layers = levels[0].classes
    if isinstance(layers, nn.Sequential) and isinstance(levels[0].shared, nn.Identity):
        network.derived_config = {"tower": layers[-1].in_channels}
    if fused:
        merge(network)
    network.train()
    return network


def scaled(widths: Sequence[int], share: float, widest: int = 1024) -> list[int]:
    """The published widths, cut to `widest` and scaled by `share`, as multiples of 8."""
    if not 0 < share <= 2:
        raise InputError(f"the width must be above 0 and at most 2, not {share}")
    return [math.ceil(min(width, widest) * share / 8) * 8 for width in widths]


def repeats(counts: Sequence[int], share: float) -> list[int]:
    """The published numbers of blocks, scaled by `share`."""
    if not 0 < share <= 2:
        raise InputError(f"the depth must be above 0 and at most 2, not {share}")
    return [max(round(count * share), 1) for count in counts]


def staged(
    stem: nn.Module,
    widths: Sequence[int],
    stages: Sequence[nn.Module],
    down: Maker = Conv,
    taps: int = 3,
    leaving: Sequence[int] = (),
) -> Tabled:
    """A backbone of stages.

    After the stem, each stage follows a layer that halves the map. `leaving` is for stages that change its width.
    """
    table = Table()
    leaving = leaving or widths[1:]
    table.add(stem)
    for inputs, outputs, stage in zip([widths[0], *leaving], widths[1:], stages):
        table.add(down(inputs, outputs, 3, 2))
        table.outputs.append(table.add(stage))
    del table.outputs[:-taps]
    return Tabled(table, leaving[-taps:])


def anchored(widths: Sequence[int], classes: int, anchors: Anchors, implicit: bool = False) -> list[Level]:
    """YOLOv5's head: one 1×1 layer on each level."""
    if len(anchors) != len(STRIDES) or not all(len(sides) in range(2, 66, 2) for sides in anchors):
        raise InputError("it needs a width and a height for each of 1 to 32 anchors, on each of three levels")
    return [
        ratios.level(width, classes, len(sides) // 2, stride, implicit)
        for width, sides, stride in zip(widths, anchors, STRIDES)
    ]


def towers(widths: Sequence[int], classes: int, tower: int | None, separable: bool = False) -> list[Level]:
    """YOLOv8's head: on each level, two layers for boxes and two for classes. `tower` is the width of the latter."""
    box = max(widths[0] // 4, 4 * _BINS)
    wide = tower or max(widths[0], min(classes, 100))
    if wide > 4096:
        raise InputError(f"its class layers are {wide} wide, past the limit of 4096")

    def step(inputs: int) -> nn.Module:
        if separable:
            return nn.Sequential(Conv(inputs, inputs, 3, groups=inputs), Conv(inputs, wide))
        return Conv(inputs, wide, 3)

    return [
        Level(
            nn.Sequential(Conv(width, box, 3), Conv(box, box, 3), Prediction(box, [0.0] * 4 * _BINS)),
            nn.Sequential(step(width), step(wide), Classifier(wide, classes)),
        )
        for width in widths
    ]
