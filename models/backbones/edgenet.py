"""Small, with dense convolutions and ReLU only: the fastest in INT8. It always starts from scratch."""

from __future__ import annotations

from torch import nn

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import Residual, conv


def build(pretrained: bool) -> Backbone:
    stages = [
        # Straight to stride 4: on larger maps, moving memory costs more than the arithmetic.
        nn.Sequential(conv(3, 32, 6, 4), conv(32, 64, 3, 2), _block(64, 32)),
        nn.Sequential(conv(64, 96, 3, 2), _block(96, 48), _block(96, 48)),
        nn.Sequential(conv(96, 128, 3, 2), _block(128, 64), _block(128, 64)),
    ]
    return Backbone(stages, (64, 96, 128), published=False)


def _block(width: int, middle: int) -> nn.Module:
    return Residual(conv(width, middle), conv(middle, width, 3))
