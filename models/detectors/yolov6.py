"""YOLOv6, release 3.0: RepVGG blocks that merge into plain 3×3 layers, no anchors, and task-aligned labels."""

from __future__ import annotations

from functools import partial
from typing import Any, Sequence

from torch import nn

from edgewright.models.dense import Dense, Level
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.layers.csp import C3, RELU, SILU, Conv, Maker, spp
from edgewright.models.yolo import blocks, criteria, described, family
from edgewright.models.yolo.table import Join, Table

BACKBONE = "n"
FORMS = {
    "n": {"depth": 0.33, "width": 0.25, "overlap": "siou"},
    "s": {"depth": 0.33, "width": 0.5},
    "m": {"depth": 0.6, "width": 0.75, "share": 2 / 3},
    "l": {"depth": 1.0, "width": 1.0, "share": 0.5, "plain": True},
}
_IOU = 0.65
_BINS = 17


def build(
    backbone: Backbone | None,
    classes: int,
    depth: float = 0.33,
    width: float = 0.25,
    overlap: str = "giou",
    share: float = 0,
    plain: bool = False,
    fused: bool = False,
    layers: dict[str, Any] | None = None,
) -> Dense:
    """With a `share`, only that much of a stage's width goes through its blocks. `plain` has no RepVGG blocks."""
    loss = criteria.YOLOV6[overlap]
    if layers:
        return described.detector(layers, classes, loss, _IOU)
    widths = family.scaled((64, 128, 256, 512, 1024), width)
    counts = family.repeats((6, 12, 18, 6), depth)
    layer, act = (Conv, SILU) if plain else (blocks.rep, RELU)

    def stage(inputs: int, outputs: int, count: int = counts[1]) -> nn.Module:
        if not share:
            return nn.Sequential(*(layer(outputs if index else inputs, outputs, 3) for index in range(count)))
        part = int(outputs * min(share, 1))
        pairs = [blocks.Weighted(layer(part, part, 3), layer(part, part, 3)) for _ in range(max(count // 2, 1))]
        return C3(Conv(inputs, part, act=act), Conv(inputs, part, act=act), Conv(2 * part, outputs, act=act), pairs)

    if backbone is None:
        stages = [stage(wide, wide, count) for wide, count in zip(widths[1:], counts)]
        backbone = family.staged(layer(3, widths[0], 3, 2), widths, stages, layer, taps=4)
    else:
        backbone = backbone.at(4, *backbone.strides)
    deep = backbone.channels[-1]
    top = widths[-1]
    pooling = spp(deep, top, act) if share else blocks.cross_spp(deep, top // 2, top, True, act)
    deeper = [layer(deep, deep, 3, 2)] if len(backbone.channels) < 4 else []
    neck = _neck(backbone.channels, widths[1:], [*deeper, pooling], stage)
    levels = [_level(wide, classes, _BINS if share else 1) for wide in widths[1:4]]
    return family.assembled(backbone, neck, levels, STRIDES, (), loss, _IOU, fused)


def _neck(given: Sequence[int], widths: Sequence[int], first: Sequence[nn.Module], stage: Maker) -> Table:
    """The coarsest map goes through `first`, which leaves it with the last of the widths."""
    table = Table(len(given))
    conv = partial(Conv, act=RELU)
    width = widths[3]
    passed = []
    for layer in first:
        top = table.add(layer)
    for level in (1, 0):
        passed.append(table.add(conv(width, widths[level])))
        width = widths[level]
        sides = conv(given[level + 1], width), conv(given[level], width), conv(width, width, 3, 2)
        fusion = blocks.BiFusion(nn.ConvTranspose2d(width, width, 2, 2), *sides, conv(3 * width, width))
        table.add(fusion, -1, level + 1, level)
        top = table.add(stage(width, width))
    table.outputs.append(top)
    for finer, coarser in zip(widths, widths[1:3]):
        table.add(Join(), table.add(conv(finer, finer, 3, 2)), passed.pop())
        table.outputs.append(table.add(stage(2 * finer, coarser)))
    return table


def _level(width: int, classes: int, bins: int) -> Level:
    box = nn.Sequential(Conv(width, width, 3), Prediction(width, [1.0] * 4 * bins))
    return Level(box, nn.Sequential(Conv(width, width, 3), Classifier(width, classes)), Conv(width, width))
