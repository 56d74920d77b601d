"""PP-LCNet 2.0×, which is wider than timm's. It always starts from scratch."""

from __future__ import annotations

from torch import nn

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import conv
from edgewright.runtime.errors import require


def build(pretrained: bool) -> Backbone:
    excite = require("torchvision", "train").ops.SqueezeExcitation

    def block(inputs: int, kernel: int, stride: int = 1, outputs: int = 0, gated: bool = False) -> nn.Module:
        gate = [excite(inputs, inputs // 4, scale_activation=nn.Hardsigmoid)] if gated else []
        spatial = conv(inputs, inputs, kernel, stride, inputs, nn.Hardswish)
        return nn.Sequential(spatial, *gate, conv(inputs, outputs or inputs * stride, act=nn.Hardswish))

    stem = (conv(3, 32, 3, 2, act=nn.Hardswish), block(32, 3, outputs=64))
    stages = [
        nn.Sequential(*stem, block(64, 3, 2), block(128, 3), block(128, 3, 2), block(256, 3)),
        nn.Sequential(block(256, 3, 2), *(block(512, 5) for _ in range(5))),
        nn.Sequential(block(512, 5, 2, gated=True), block(1024, 5, gated=True)),
    ]
    return Backbone(stages, (256, 512, 1024), published=False)
