"""NanoDet: binned distances, ATSS, and a neck that only resizes and adds. Forms m, m-0.5x and m-1.5x."""

from __future__ import annotations

from typing import Any, Sequence

from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.dense import Dense
from edgewright.models.network import Design
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.heads import gfl
from edgewright.models.parts.limits import bounded
from edgewright.models.parts.losses import assign
from edgewright.runtime.spec import Head

BACKBONE = "m"
FORMS: dict[str, dict[str, Any]] = {
    "m": {"backbone": "shufflenetv2", "width": 96, "original": True},
    "m-0.5x": {"backbone": "shufflenetv2_050", "width": 96, "original": True},
    "m-1.5x": {"backbone": "shufflenetv2_150", "width": 128, "original": True},
}


class _Sums(nn.Module):
    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [lateral(x) for lateral, x in zip(self.laterals, maps)]
        for level in (1, 0):
            maps[level] = maps[level] + functional.interpolate(maps[level + 1], scale_factor=2.0, mode="bilinear")
        for level in (1, 2):
            # The same as the published bilinear halving.
            maps[level] = maps[level] + functional.avg_pool2d(maps[level - 1], 2)
        return maps


def build(backbone: Backbone, classes: int, width: int = 96, original: bool = False) -> Dense:
    bounded(512, width=width)
    backbone, pixels = gfl.prepared(backbone, original, "letterbox")
    design = Design(Head("gfl", STRIDES, offset=0.5), gfl.loss(assign.atss), 0.6, 320, pixels=pixels)
    return Dense(backbone, _Sums(backbone.channels, width), [gfl.level(width, classes, 3) for _ in STRIDES], design)
