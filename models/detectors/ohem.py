"""Faster R-CNN, trained on the regions with the highest loss. It converts to the same graphs."""

from __future__ import annotations

from typing import Any

from edgewright.models.detectors import faster_rcnn
from edgewright.models.parts.backbone import Backbone
from edgewright.models.region.skeleton import Region

BACKBONE = faster_rcnn.BACKBONE
FORMS = faster_rcnn.FORMS


def build(backbone: Backbone, classes: int, **config: Any) -> Region:
    network = faster_rcnn.build(backbone, classes, **config)
    network.mining = True
    return network
