"""YOLO11: YOLOv8 with lighter blocks, attention on the coarsest map, and separable class layers."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import nn

from edgewright.models.dense import Dense
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.layers.csp import LINEAR, Bottleneck, Conv, c3, spp
from edgewright.models.yolo import blocks, criteria, described, family, pyramids

BACKBONE = "n"
FORMS = {
    "n": {"depth": 0.5, "width": 0.25},
    "s": {"depth": 0.5, "width": 0.5},
    "m": {"depth": 0.5, "width": 1.0, "widest": 512},
    "l": {"depth": 1.0, "width": 1.0, "widest": 512},
    "x": {"depth": 1.0, "width": 1.5, "widest": 512},
}
_IOU = 0.7


def build(
    backbone: Backbone | None,
    classes: int,
    depth: float = 0.5,
    width: float = 0.25,
    widest: int = 1024,
    tower: int | None = None,
    fused: bool = False,
    layers: dict[str, Any] | None = None,
) -> Dense:
    if layers:
        return described.detector(layers, classes, criteria.YOLOV8, _IOU)
    stem, *halved, top = family.scaled((64, 128, 256, 512, 1024), width, widest)
    (count,) = family.repeats([2], depth)
    widths = [*halved[1:], top]
    # From size m up, every stage has the deeper block.
    light = _deep if width >= 1 else _light
    if backbone is None:
        stages = [blocks.c2f(inputs, outputs, count, light, 0.25) for inputs, outputs in zip(halved, halved[1:])]
        stages += [blocks.c2f(wide, wide, count, _deep) for wide in widths[1:]]
        # The first two stages widen the map themselves, so the finest one handed on is as wide as the next.
        backbone = family.staged(Conv(3, stem, 3, 2), [stem, *halved, top], stages, leaving=[*halved[1:], *widths[1:]])
    given = [widths[1], *widths[1:]]
    attending = blocks.Halves(Conv(top, top), Conv(top, top), [_attention(top // 2) for _ in range(count)], 1)
    stage, last = (partial(blocks.c2f, depth=count, block=block) for block in (light, _deep))
    neck = pyramids.neck(widths, [spp(top, top), attending], stage, last, narrowing=False, given=given)
    levels = family.towers(widths, classes, tower, separable=True)
    return family.assembled(backbone.widened(given), neck, levels, STRIDES, (), criteria.YOLOV8, _IOU, fused)


def _light(width: int) -> nn.Module:
    return Bottleneck(Conv(width, width // 2, 3), Conv(width // 2, width, 3), True)


def _deep(width: int) -> nn.Module:
    return c3(width, width, 2, first=3)


def _attention(width: int) -> nn.Module:
    heads = max(width // 64, 1)
    key = width // heads // 2
    qkv = Conv(width, width + 2 * key * heads, act=LINEAR)
    place = Conv(width, width, 3, groups=width, act=LINEAR)
    attention = blocks.Attention(qkv, Conv(width, width, act=LINEAR), place, heads, key)
    return blocks.PSABlock(attention, [Conv(width, 2 * width), Conv(2 * width, width, act=LINEAR)])
