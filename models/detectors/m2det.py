"""SSD's head on a chain of eight U-shaped modules, whose maps are joined at each of six scales."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from edgewright.models.dense import Dense, Level
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.heads import multibox
from edgewright.models.parts.layers.basic import conv
from edgewright.models.parts.limits import bounded
from edgewright.models.parts.necks.pyramids import enlarged
from edgewright.runtime.errors import InputError

BACKBONE = "512"
FORMS = {
    "320": {"backbone": "vgg16_dilated", "size": 320},
    "512": {"backbone": "vgg16_dilated", "size": 512},
    "512-sfam": {"backbone": "vgg16_dilated", "size": 512, "attention": True},
}
# For each input: the smallest anchor's share of it, and the last two strides.
_SIZES = {320: (0.08, 107, 320), 512: (0.06, 128, 256)}
_SCALES = 6


class _U(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(conv(count, width, 3, 2) for count in (inputs, width, width, width))
        self.down.append(nn.Sequential(nn.Conv2d(width, width, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU()))
        self.top = conv(width, width)
        self.laterals = nn.ModuleList(conv(count, width, 3) for count in (*[width] * (_SCALES - 2), inputs))
        self.blends = nn.ModuleList(conv(width, width) for _ in self.laterals)

    def forward(self, x: Tensor) -> list[Tensor]:
        """A map for each scale, finest first."""
        maps = [x]
        for layer in self.down:
            maps.append(layer(maps[-1]))
        x = self.top(maps.pop())
        outputs = [x]
        for lateral, blend in zip(self.laterals, self.blends):
            side = lateral(maps.pop())
            x = side + enlarged(x, side)
            outputs.insert(0, blend(x))
        return outputs


class _Neck(nn.Module):
    def __init__(self, channels: tuple[int, ...], width: int, modules: int, attention: bool) -> None:
        super().__init__()
        self.fine = conv(channels[0], width, 3)
        self.coarse = conv(channels[-1], 2 * width)
        self.base = conv(3 * width, width // 2)
        # Each module but the first also reads the finest map of the one before.
        self.chain = nn.ModuleList(_U(width // 2 + (width if index else 0), width) for index in range(modules))
        joined = width * modules
        narrow = nn.Conv2d(joined, math.ceil(joined / 16), 1)
        widen = nn.Conv2d(math.ceil(joined / 16), joined, 1)
        self.gate = (
            nn.Sequential(nn.AdaptiveAvgPool2d(1), narrow, nn.ReLU(), widen, nn.Sigmoid()) if attention else None
        )
        self.norm = nn.BatchNorm2d(joined)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        base = self.base(torch.cat((self.fine(maps[0]), enlarged(self.coarse(maps[-1]), maps[0])), 1))
        pyramids: list[list[Tensor]] = []
        for module in self.chain:
            pyramids.append(module(torch.cat((base, pyramids[-1][0]), 1) if pyramids else base))
        first, *rest = (x * self.gate(x) if self.gate else x for x in (torch.cat(scale, 1) for scale in zip(*pyramids)))
        return [self.norm(first), *rest]


def build(
    backbone: Backbone, classes: int, size: int = 320, width: int = 256, modules: int = 8, attention: bool = False
) -> Dense:
    """The paper weighs the joined channels by `attention`. The authors' released models do not."""
    bounded(512, width=width)
    bounded(16, modules=modules)
    if size not in _SIZES:
        raise InputError(f"M2Det's input is {' or '.join(map(str, _SIZES))}, not {size}")
    smallest, *last = _SIZES[size]
    design = multibox.design(size, (8, 16, 32, 64, *last), (smallest, *multibox.SCALES[1:]), (6,) * _SCALES, iou=0.45)
    levels = [Level(*multibox.predictions(width * modules, classes, 6, 3)) for _ in range(_SCALES)]
    return Dense(backbone, _Neck(backbone.channels, width, modules, attention), levels, design)
