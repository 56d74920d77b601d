"""SPP-Net: selective search, one pass of fixed convolutions, pyramid pooling, and an SVM for each class."""

from __future__ import annotations

from typing import Any

from edgewright.models.parts.backbone import Backbone
from edgewright.models.proposals.base import PUBLISHED, Recipe, Sizes
from edgewright.models.proposals.networks import Pooling

BACKBONE = "resnet18"
FORMS = {"alexnet": {**PUBLISHED, "backbone": "alexnet"}}


def build(backbone: Backbone, classes: int, **sizes: Any) -> Pooling:
    return Pooling(backbone, classes, None, Sizes(**sizes), Recipe(svm=True, backbone=False, pictures=4, epochs=12))
