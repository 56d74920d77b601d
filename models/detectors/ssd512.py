"""SSD at 512×512: seven maps, 24,564 anchors."""

from __future__ import annotations

from edgewright.models.dense import Dense
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.heads import multibox

BACKBONE = "vgg16_atrous"
_SCALES = (0.04, 0.1, 0.26, 0.42, 0.58, 0.74, 0.9, 1.06)


def build(backbone: Backbone, classes: int) -> Dense:
    design = multibox.design(512, (8, 16, 32, 64, 128, 256, 512), _SCALES, (4, 6, 6, 6, 6, 4, 4), iou=0.45)
    return multibox.original(backbone, classes, design, [(512, 3, 2, 1), *[(256, 3, 2, 1)] * 3, (256, 4, 1, 1)])
