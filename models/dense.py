"""The dense skeleton: a backbone, a neck, and predictions at every cell of every level."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from edgewright.models.network import Design, Network, Targets
from edgewright.models.parts.backbone import Backbone
from edgewright.runtime import heads
from edgewright.runtime.spec import Head


class Rows(NamedTuple):
    """A batch's predictions, with one row for each anchor of each cell, in the runtime's order."""

    box: Tensor
    """[picture, row, channel]"""
    logits: Tensor
    """[picture, row, class]"""
    priors: Tensor
    """[row, 6], as `runtime.heads.priors`"""
    grids: list[tuple[int, int]]
    """Rows and columns of each level."""


class Level(nn.Module):
    """The head of one level. `box` and `classes` each end in a convolution."""

    def __init__(self, box: nn.Module, classes: nn.Module, shared: nn.Module | None = None) -> None:
        super().__init__()
        self.shared = shared or nn.Identity()
        self.box = box
        self.classes = classes

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.shared(x)
        return self.box(x), self.classes(x)


class Dense(Network):
    """A detector that predicts at every cell. Its design's loss takes `Rows`."""

    def __init__(self, backbone: Backbone, neck: nn.Module, levels: Sequence[Level], design: Design) -> None:
        super().__init__(backbone, design)
        self.neck = neck
        self.levels = nn.ModuleList(levels)

    def maps(self, pixels: Tensor) -> list[Tensor]:
        features = self.neck(self.backbone(pixels))
        return [x for level, feature in zip(self.levels, features) for x in level(feature)]

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        return self.design.loss(as_rows(maps, self.design.head), targets)


def as_rows(maps: Sequence[Tensor], head: Head) -> Rows:
    """Flatten each level's box map and class map into the rows that losses take."""
    grids = [(x.shape[2], x.shape[3]) for x in maps[::2]]
    priors = [heads.priors(head, level, *grid) for level, grid in enumerate(grids)]
    box, logits = (
        torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), len(rows), -1) for x, rows in zip(part, priors)], 1).float()
        for part in (maps[::2], maps[1::2])
    )
    return Rows(box, logits, torch.from_numpy(np.concatenate(priors)).to(box.device), grids)
