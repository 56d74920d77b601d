"""YOLOv5: C3 blocks and three anchors a cell. The forms that end in u have YOLOv8's head."""

from __future__ import annotations

from typing import Any

from edgewright.models.dense import Dense
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.layers import csp
from edgewright.models.parts.losses import ratios
from edgewright.models.yolo import criteria, described, family, pyramids

BACKBONE = "s"
_SIZES = {"n": (0.33, 0.25), "s": (0.33, 0.5), "m": (0.67, 0.75), "l": (1.0, 1.0), "x": (1.33, 1.25)}
FORMS: dict[str, dict[str, Any]] = {name: {"depth": depth, "width": width} for name, (depth, width) in _SIZES.items()}
FORMS |= {f"{name}u": form | {"anchors": []} for name, form in FORMS.items()}


def build(
    backbone: Backbone | None,
    classes: int,
    depth: float = 0.33,
    width: float = 0.5,
    anchors: family.Anchors = family.ANCHORS,
    tower: int | None = None,
    fused: bool = False,
    layers: dict[str, Any] | None = None,
) -> Dense:
    anchored = bool(layers["anchors"] if layers else anchors)
    loss, iou = (ratios.loss, 0.6) if anchored else (criteria.YOLOV8, 0.7)
    if layers:
        return described.detector(layers, classes, loss, iou)
    widths = family.scaled((64, 128, 256, 512, 1024), width)
    counts = family.repeats((3, 6, 9, 3), depth)
    if backbone is None:
        stages = [csp.c3(wide, wide, count) for wide, count in zip(widths[1:], counts)]
        backbone = family.staged(csp.Conv(3, widths[0], 6, 2), widths, stages)
    widths = widths[2:]

    def stage(inputs: int, outputs: int) -> csp.C3:
        return csp.c3(inputs, outputs, counts[0], add=False)

    neck = pyramids.neck(widths, [csp.spp(widths[-1], widths[-1])], stage, stage, narrowing=True)
    levels = family.anchored(widths, classes, anchors) if anchors else family.towers(widths, classes, tower)
    return family.assembled(backbone.widened(widths), neck, levels, STRIDES, anchors, loss, iou, fused)
