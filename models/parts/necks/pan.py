"""What YOLOX, NanoDet and PicoDet share: separable layers, and a neck that goes up its pyramid and down again."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.csp import Conv, Maker

BINS = 8
"""For each distance, in NanoDet and PicoDet."""


def separable(inputs: int, outputs: int, kernel: int, stride: int = 1, layer: Maker = Conv) -> nn.Sequential:
    """A depthwise `layer`, and then a 1×1 `layer`."""
    return nn.Sequential(layer(inputs, inputs, kernel, stride, inputs), layer(inputs, outputs))


def three_maps(backbone: Backbone) -> Backbone:
    """The backbone with three maps. One that ends at stride 16 gets a layer for 32."""
    return backbone.widened((*backbone.channels, backbone.channels[-1])[:3])


class Paths(nn.Module):
    """Path aggregation over three maps. Each step joins a resized map to its neighbour, and blends the two.

    `narrow` and `rising` go from coarse to fine, `shrink` and `falling` back.
    """

    def __init__(
        self,
        narrow: Sequence[nn.Module],
        rising: Sequence[nn.Module],
        shrink: Sequence[nn.Module],
        falling: Sequence[nn.Module],
        mode: str = "nearest",
    ) -> None:
        super().__init__()
        self.narrow, self.rising, self.shrink, self.falling = map(nn.ModuleList, (narrow, rising, shrink, falling))
        self.mode = mode

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = list(maps)
        for level, narrow, blend in zip((2, 1), self.narrow, self.rising):
            maps[level] = narrow(maps[level])
            doubled = functional.interpolate(maps[level], scale_factor=2.0, mode=self.mode)
            maps[level - 1] = blend(torch.cat((doubled, maps[level - 1]), 1))
        for level, shrink, blend in zip((1, 2), self.shrink, self.falling):
            maps[level] = blend(torch.cat((shrink(maps[level - 1]), maps[level]), 1))
        return maps


class EvenPaths(Paths):
    """Of one width throughout, with a fourth map at stride 64. `blend` makes a layer from its inputs and outputs."""

    def __init__(self, channels: Sequence[int], width: int, layer: Maker, blend: Maker, mode: str) -> None:
        halving = [separable(width, width, 5, 2, layer) for _ in range(4)]
        blends = [blend(2 * width, width) for _ in range(4)]
        super().__init__([nn.Identity()] * 2, blends[:2], halving[:2], blends[2:], mode)
        self.laterals = nn.ModuleList(layer(count, width) for count in channels)
        self.of_input, self.of_output = halving[2:]

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [lateral(x) for lateral, x in zip(self.laterals, maps)]
        outputs = super().forward(maps)
        return [*outputs, self.of_input(maps[-1]) + self.of_output(outputs[-1])]
