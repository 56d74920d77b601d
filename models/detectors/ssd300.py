"""SSD at 300×300: six maps, 8,732 anchors."""

from __future__ import annotations

from typing import Sequence

from edgewright.models.dense import Dense
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.heads import multibox

BACKBONE = "vgg16_atrous"


def build(
    backbone: Backbone,
    classes: int,
    strides: Sequence[float] = (8, 16, 32, 64, 100, 300),
    anchors: Sequence[Sequence[float]] = (),
) -> Dense:
    design = multibox.design(300, strides, multibox.SCALES, (4, 6, 6, 6, 4, 4), iou=0.45)
    extras = (512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 1, 0), (256, 3, 1, 0)
    return multibox.original(backbone, classes, multibox.with_anchors(design, anchors), extras)
