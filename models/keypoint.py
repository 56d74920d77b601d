"""The keypoint skeleton: heat maps at stride 4, whose peaks are the centres or the corners of objects."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.backbones.hourglass import Hourglass
from edgewright.models.network import Design, Network, Targets
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.limits import bounded
from edgewright.models.parts.losses import assign, elementwise

STRIDE = 4
NOTHING = -30.0
"""The logit of what is no peak."""


class Branches(nn.ModuleList):
    """Gives the class logits, and then maps that start at each of `starts`."""

    def __init__(self, inputs: int, hidden: int, classes: int, *starts: list[float]) -> None:
        lasts = [Classifier(hidden, classes).rare(0.1), *(Prediction(hidden, start) for start in starts)]
        super().__init__(nn.Sequential(nn.Conv2d(inputs, hidden, 3, 1, 1), nn.ReLU(True), last) for last in lasts)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [branch(x) for branch in self]


class Keypoint(Network):
    """A detector that predicts heat maps.

    Each stack of an hourglass has a head, and only the last is deployed. Any other backbone's last map is enlarged by
    transposed convolutions, `width` wide. `head` makes a module from its inputs, and the design's loss takes the maps
    that one such module gives.
    """

    def __init__(self, backbone: Backbone, width: int, head: Callable[[int], nn.Module], design: Design) -> None:
        super().__init__(backbone, design)
        bounded(1024, width=width)
        self.neck = nn.Sequential()
        count = 1
        if isinstance(backbone, Hourglass):
            width = backbone.width
            count = backbone.count
        else:
            for inputs in (backbone.channels[-1], *[width] * (len(backbone.channels) - 1)):
                doubling = nn.ConvTranspose2d(inputs, width, 4, 2, 1, bias=False)
                self.neck.append(nn.Sequential(doubling, nn.BatchNorm2d(width), nn.ReLU(inplace=True)))
        self.heads = nn.ModuleList(head(width) for _ in range(count))

    def maps(self, pixels: Tensor) -> list[Tensor]:
        backbone = self.backbone
        features = backbone.stacks(pixels) if isinstance(backbone, Hourglass) else [self.neck(backbone(pixels)[-1])]
        stacks = list(zip(self.heads, features))[::-1]
        if not self.training:
            stacks = stacks[:1]
        return [x for head, feature in stacks for x in head(feature)]

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        each = sum(isinstance(layer, Prediction) for layer in self.heads[0].modules())
        parts = [self.design.loss(maps[start : start + each], targets) for start in range(0, len(maps), each)]
        return {name: torch.stack([part[name] for part in parts]).mean() for name in parts[0]}


def peaks(logits: Tensor) -> Tensor:
    """The logits that are highest among their eight neighbours, with `NOTHING` elsewhere.

    In INT8 and FP16 neighbours are often equal. The first in reading order then wins.
    """
    padded = functional.pad(logits, (1, 1, 1, 0), value=NOTHING)
    before = torch.maximum(functional.max_pool2d(padded[:, :, :-1], (1, 3), 1), padded[:, :, 1:, :-2])
    return torch.where((logits > before) & (logits >= functional.max_pool2d(logits, 3, 1, 1)), logits, NOTHING)


def cells_of(points: Tensor, like: Tensor) -> Tensor:
    """The column and row that hold each point, given in cells. One on the far edge belongs to the last."""
    return torch.minimum(points.clamp(min=0), points.new_tensor([like.shape[3] - 1, like.shape[2] - 1])).long()


def values_at(values: Tensor, targets: Targets, cells: Tensor) -> Tensor:
    """[object, channel]: a map's values at each object's cell."""
    return values[targets.picture, :, cells[:, 1], cells[:, 0]]


def heat_loss(logits: Tensor, targets: Targets, cells: Tensor, radius: Tensor) -> Tensor:
    """A focal loss for each object's cell, which forgives its neighbours within a Gaussian of this radius."""
    _, classes, height, width = logits.shape
    reach = radius.long()[:, None]
    objects, columns, rows = assign.spanned(torch.cat((cells - reach, cells + reach + 1), 1), height, width)
    distance = (torch.stack((columns, rows), 1) - cells[objects]).square().sum(1)
    heat = torch.exp(-distance / (2 * ((2 * reach[objects, 0] + 1) / 6).square()))
    plane = (targets.picture * classes + targets.labels)[objects]
    places, which = ((plane * height + rows) * width + columns).unique(return_inverse=True)
    heat = heat.new_zeros(len(places)).scatter_reduce(0, which, heat, "amax")
    total = elementwise.summed(_penalty_reduced_focal, logits, torch.unravel_index(places, logits.shape), heat)
    return total / (heat == 1).sum().clamp(min=1)


def _penalty_reduced_focal(logits: Tensor, heat: Tensor | None) -> Tensor:
    background = elementwise.quality_focal(logits, None)
    if heat is None:
        return background
    return torch.where(heat == 1, elementwise.quality_focal(-logits, None), (1 - heat) ** 4 * background)
