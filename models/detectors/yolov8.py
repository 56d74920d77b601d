"""YOLOv8: C2f blocks, no anchors, and a distribution for each side of a box."""

from __future__ import annotations

from typing import Any

from edgewright.models.dense import Dense
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.layers.csp import Bottleneck, Conv, spp
from edgewright.models.yolo import blocks, criteria, described, family, pyramids

BACKBONE = "n"
FORMS = {
    "n": {"depth": 0.33, "width": 0.25},
    "s": {"depth": 0.33, "width": 0.5},
    "m": {"depth": 0.67, "width": 0.75, "widest": 768},
    "l": {"depth": 1.0, "width": 1.0, "widest": 512},
    "x": {"depth": 1.0, "width": 1.25, "widest": 512},
}
_IOU = 0.7


def build(
    backbone: Backbone | None,
    classes: int,
    depth: float = 0.33,
    width: float = 0.25,
    widest: int = 1024,
    tower: int | None = None,
    fused: bool = False,
    layers: dict[str, Any] | None = None,
) -> Dense:
    if layers:
        return described.detector(layers, classes, criteria.YOLOV8, _IOU)
    widths = family.scaled((64, 128, 256, 512, 1024), width, widest)
    counts = family.repeats((3, 6, 6, 3), depth)

    def stage(inputs: int, outputs: int, count: int = counts[0], add: bool = False) -> blocks.C2f:
        return blocks.c2f(inputs, outputs, count, lambda w: Bottleneck(Conv(w, w, 3), Conv(w, w, 3), add))

    if backbone is None:
        stages = [stage(wide, wide, count, True) for wide, count in zip(widths[1:], counts)]
        backbone = family.staged(Conv(3, widths[0], 3, 2), widths, stages)
    widths = widths[2:]
    neck = pyramids.neck(widths, [spp(widths[-1], widths[-1])], stage, stage, narrowing=False)
    levels = family.towers(widths, classes, tower)
    return family.assembled(backbone.widened(widths), neck, levels, STRIDES, (), criteria.YOLOV8, _IOU, fused)
