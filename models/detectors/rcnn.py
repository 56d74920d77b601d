"""R-CNN: selective search, a network pass for each warped crop, and an SVM for each class."""

from __future__ import annotations

from typing import Any

from torch import nn

from edgewright.models.parts.backbone import Backbone
from edgewright.models.proposals.base import PUBLISHED, Recipe, Sizes
from edgewright.models.proposals.networks import Cropping

BACKBONE = "mobilenetv3"
FORMS = {
    name: {**PUBLISHED, "backbone": name, "crop": crop, "stride": 32, "padded_pools": False}
    for name, crop in (("alexnet", 227), ("vgg16", 224))
}


def build(
    backbone: Backbone, classes: int, crop: int = 64, stride: int = 16, padded_pools: bool = True, **sizes: Any
) -> Cropping:
    for layer in backbone.modules():
        if isinstance(layer, nn.MaxPool2d) and not padded_pools:
            # So that AlexNet ends in 6×6 cells.
            layer.padding = 0
    recipe = Recipe(svm=True, backbone=True, pictures=8, epochs=32, norms=True)
    return Cropping(backbone.at(stride), classes, crop, Sizes(**sizes), recipe)
