"""SSD with separable convolutions, at 320×320: six maps, 3,234 anchors."""

from __future__ import annotations

from typing import Sequence

from torch import nn

from edgewright.models.dense import Dense, Level
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.heads import multibox
from edgewright.models.parts.layers.basic import conv
from edgewright.models.parts.necks.pyramids import Extras

BACKBONE = "mobilenetv3_reduced"
_SCALES = (0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1.0)


def build(backbone: Backbone, classes: int, anchors: Sequence[Sequence[float]] = ()) -> Dense:
    design = multibox.design(320, (16, 32, 64, 320 / 3, 160, 320), _SCALES, (6,) * 6, iou=0.55)
    design = multibox.with_anchors(design, anchors)
    channels = list(backbone.channels[1:])
    blocks = []
    for width in (512, 512, 256, 256, 128)[len(channels) - 1 :]:
        narrow = conv(channels[-1], width // 2, act=nn.ReLU6)
        widen = conv(width // 2, width, act=nn.ReLU6)
        blocks.append(nn.Sequential(narrow, _depthwise(width // 2, 2), widen))
        channels.append(width)
    levels = [
        Level(*(nn.Sequential(_depthwise(count, 1), last) for last in multibox.predictions(count, classes, each, 1)))
        for count, each in zip(channels, map(design.head.per_cell, range(len(channels))))
    ]
    return Dense(backbone, Extras(range(1, len(backbone.channels)), blocks), levels, design)


def _depthwise(channels: int, stride: int) -> nn.Module:
    return conv(channels, channels, 3, stride, channels, nn.ReLU6)
