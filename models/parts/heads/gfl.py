"""What NanoDet and NanoDet-Plus share. Both learn by the generalised focal loss."""

from __future__ import annotations

from functools import partial

from torch import nn

from edgewright.models.dense import Level
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.layers.csp import Conv
from edgewright.models.parts.losses import assign, elementwise
from edgewright.models.parts.losses.distances import DistanceLoss
from edgewright.models.parts.necks.pan import BINS, separable, three_maps
from edgewright.runtime.spec import Input

LEAKY = nn.LeakyReLU(0.1, inplace=True)
leaky = partial(Conv, act=LEAKY, eps=1e-5)


def loss(assigner: assign.Assigner) -> DistanceLoss:
    """The generalised focal loss, with NanoDet's weights."""
    return DistanceLoss(assigner, elementwise.quality_focal, box_weight=2.0, bins_weight=0.25, by_score=True)


def level(width: int, classes: int, kernel: int) -> Level:
    """One level's head: two separable layers, and then distance bins and class logits."""
    shared = nn.Sequential(*(separable(width, width, kernel, layer=leaky) for _ in range(2)))
    return Level(Prediction(width, [0.0] * 4 * BINS), Classifier(width, classes).rare(), shared)


def prepared(backbone: Backbone, original: bool, fit: str) -> tuple[Backbone, Input | None]:
    """The backbone and its input. The `original` forms read BGR, and have leaky activations in their ShuffleNet."""
    if not original:
        return three_maps(backbone), None
    for name, module in list(backbone.named_modules()):
        if isinstance(module, nn.ReLU):
            backbone.set_submodule(name, LEAKY)
    return three_maps(backbone), Input(0, 0, "bgr", backbone.mean[::-1], backbone.std[::-1], fit, fill=0)
