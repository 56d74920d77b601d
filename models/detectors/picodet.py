"""PicoDet, as of 2022: LCNet, LCPAN, and scores aligned with the boxes' quality. Forms xs, s, m and l."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from edgewright.models.dense import Dense, Level
from edgewright.models.network import Design
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.layers.csp import LINEAR, Conv
from edgewright.models.parts.limits import bounded
from edgewright.models.parts.losses import assign, elementwise
from edgewright.models.parts.losses.distances import DistanceLoss
from edgewright.models.parts.necks.pan import BINS, EvenPaths, separable, three_maps
from edgewright.runtime.spec import Head, Input

BACKBONE = "s"
FORMS: dict[str, dict[str, Any]] = {
    "xs": {"backbone": "lcnet_035", "width": 96, "depth": 2},
    "s": {"backbone": "lcnet_075", "width": 96, "depth": 2},
    "m": {"backbone": "lcnet_150", "width": 128, "depth": 4},
    "l": {"backbone": "lcnet_200", "width": 160, "depth": 4},
}
_HEAD = Head("gfl", (*STRIDES, 64), offset=0.5)
_layer = partial(Conv, act=nn.Hardswish(inplace=True), eps=1e-5)


class _Aligned(Level):
    """A class's score is the geometric mean of its own and of one that all classes share."""

    def __init__(self, width: int, depth: int, classes: int) -> None:
        shared = nn.Sequential(*(separable(width, width, 5, layer=_layer) for _ in range(depth)))
        super().__init__(Prediction(width, [0.0] * 4 * BINS), Classifier(width, classes).rare(), shared)
        self.gate = nn.Conv2d(width, width, 1)
        self.mix = _layer(width, width)
        self.align = nn.Sequential(_layer(width, 1, 5), _layer(1, 1, act=LINEAR))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.shared(x)
        gated = self.mix(x * self.gate(x.mean((2, 3), keepdim=True)).sigmoid())
        both = self.classes(gated).float().sigmoid() * self.align(x).float().sigmoid()
        # The margins keep the logit finite, in FP16 too.
        score = torch.sqrt(both + 1e-5)
        return self.box(gated), torch.log(score / (1.001 - score))


def _blend(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(separable(inputs, inputs, 5, layer=_layer), separable(inputs, outputs, 5, layer=_layer))


def build(backbone: Backbone, classes: int, width: int = 96, depth: int = 2) -> Dense:
    bounded(512, width=width)
    bounded(8, depth=depth)
    backbone = three_maps(backbone)
    pixels = Input(0, 0, "rgb", backbone.mean, backbone.std, "stretch", interpolation="cubic")
    loss = DistanceLoss(assign.atss_then_aligned, elementwise.varifocal)
    neck = EvenPaths(backbone.channels, width, _layer, _blend, "nearest")
    levels = [_Aligned(width, depth, classes) for _ in _HEAD.strides]
    return Dense(backbone, neck, levels, Design(_HEAD, loss, 0.6, 320, pixels=pixels, multiple=32))
