"""DetectoRS: a ResNet that sees the picture twice, with switchable dilation, and a cascade of three box heads."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.limits import bounded
from edgewright.models.region import resnets, rpn
from edgewright.models.region.heads import BoxHead
from edgewright.models.region.skeleton import Region
from edgewright.runtime.hosts.region import Options

BACKBONE = "resnet50"
_STRIDES = 4, 8, 16, 32, 64


class _Context(nn.Module):
    """Atrous spatial pyramid pooling: a cell, its neighbours at two distances, and the whole map."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.near, self.whole = (nn.Conv2d(width, width // 4, 1) for _ in range(2))
        self.far = nn.ModuleList(nn.Conv2d(width, width // 4, 3, padding=step, dilation=step) for step in (3, 6))

    def forward(self, x: Tensor) -> Tensor:
        near = self.near(x).relu()
        whole = self.whole(functional.adaptive_avg_pool2d(x, 1)).relu()
        return torch.cat((near, *(layer(x).relu() for layer in self.far), whole.expand_as(near)), 1)


class _Neck(nn.Module):
    def __init__(self, channels: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.pyramid = rpn.Pyramid(channels, width)
        self.context = _Context(width)
        self.gate = resnets.zero_conv(width, 1)


class _Recursive(Region):
    def levels(self, pixels: Tensor) -> tuple[list[Tensor], dict[str, Tensor]]:
        backbone: Any = self.backbone
        neck: Any = self.neck
        maps = backbone(pixels)
        first = neck.pyramid(maps)
        second = neck.pyramid(backbone.again(maps[0], [neck.context(x) for x in first[1:4]]))
        levels = [old + neck.gate(new).sigmoid() * (new - old) for old, new in zip(first, second)]
        return levels, self.named(levels)


def build(
    backbone: Backbone, classes: int, width: int = 256, hidden: int = 1024, proposals: int = 1000, samples: int = 512
) -> Region:
    bounded(1024, width=width)
    bounded(4096, hidden=hidden)
    backbone = resnets.Twice(backbone, width // 4 * 4)
    layout = Options(_STRIDES, rpn.anchors(*([8 * stride] for stride in _STRIDES)), 4, proposals=proposals)
    heads = [BoxHead(width, [hidden] * 2, classes, shared=True) for _ in range(3)]
    proposer = rpn.Proposer(width, width, layout)
    return _Recursive(backbone, _Neck(backbone.channels, width), proposer, heads, 1088, samples)
