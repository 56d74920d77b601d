"""Fast R-CNN: selective search, RoI max-pooling, and classes and boxes learnt together."""

from __future__ import annotations

from typing import Any

from edgewright.models.parts.backbone import Backbone
from edgewright.models.proposals.base import PUBLISHED, Recipe, Sizes
from edgewright.models.proposals.networks import Pooling

BACKBONE = "resnet18"
FORMS = {
    "alexnet": {**PUBLISHED, "backbone": "alexnet", "grid": 6},
    "vgg16": {**PUBLISHED, "backbone": "vgg16"},
    "vgg16-ohem": {**PUBLISHED, "backbone": "vgg16", "ohem": True},
    "ohem": {"backbone": BACKBONE, "ohem": True},
}


def build(backbone: Backbone, classes: int, grid: int = 7, ohem: bool = False, **sizes: Any) -> Pooling:
    recipe = Recipe(svm=False, backbone=True, pictures=2, epochs=12, ohem=ohem)
    return Pooling(backbone, classes, grid, Sizes(**sizes), recipe)
