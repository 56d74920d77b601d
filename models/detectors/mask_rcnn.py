"""Faster R-CNN with a head that gives each box a mask."""

from __future__ import annotations

from typing import Any

from edgewright.models.detectors import faster_rcnn
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.limits import bounded
from edgewright.models.region.heads import MaskHead
from edgewright.models.region.skeleton import Region

BACKBONE = "resnet50"
FORMS = {name: form for name, form in faster_rcnn.FORMS.items() if name != "vgg16"}


def build(backbone: Backbone, classes: int, mask_hidden: int = 0, **config: Any) -> Region:
    network = faster_rcnn.build(backbone, classes, **config)
    width = network.proposer.inputs
    bounded(1024, mask_hidden=mask_hidden or width)
    network.masks = MaskHead(width, mask_hidden or width, classes, config.get("norms", False))
    network.masked = True
    return network
