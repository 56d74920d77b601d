"""Which regions a box head learns from, and its loss."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import nms

from edgewright.models.network import Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.losses import matching
from edgewright.runtime.hosts.pooling import WEIGHTS

# Regions that overlap by more have much the same loss, so OHEM takes only the hardest of them.
_ALIKE = 0.7


class Regions(NamedTuple):
    """The regions of a whole batch, each matched to an object or to the background."""

    picture: Tensor
    xyxy: Tensor
    labels: Tensor
    """0 for the background, and otherwise the class plus one."""
    objects: Tensor
    """The row of the targets that each overlaps most. It means nothing for the background."""
    overlap: Tensor

    @property
    def rois(self) -> Tensor:
        """As torchvision's poolings take them."""
        return torch.cat((self.picture[:, None], self.xyxy), 1)

    def only(self, rows: Tensor) -> Regions:
        """The regions at these indexes, or where this mask is true."""
        return Regions(*(x[rows] for x in self))


@torch.no_grad()
def labelled(proposals: Sequence[Tensor], targets: Targets, iou: float = 0.5) -> Regions:
    """Each picture's proposals and its true boxes. One that overlaps an object by `iou` is of that object's class."""
    parts = []
    for picture, xyxy in enumerate(proposals):
        objects = (targets.picture == picture).nonzero()[:, 0]
        xyxy = torch.cat((xyxy, targets.xyxy[objects]))
        overlap = xyxy.new_zeros(len(xyxy))
        labels = objects.new_zeros(len(xyxy))
        nearest = labels
        if len(objects):
            overlap, which = boxes.iou(targets.xyxy[objects, None], xyxy).max(0)
            nearest = objects[which]
            labels = (targets.labels[nearest] + 1) * (overlap >= iou)
        parts.append((torch.full_like(labels, picture), xyxy, labels, nearest, overlap))
    return Regions(*map(torch.cat, zip(*parts)))


def balanced(positive: Tensor, negative: Tensor, count: int, share: float) -> Tensor:
    """Up to `count` indexes from two masks, at random. At most `share` of that count are positive."""
    first, second = (rows[torch.randperm(len(rows))] for (rows,) in (positive.nonzero().T, negative.nonzero().T))
    first = first[: int(count * share)]
    return torch.cat((first, second[: count - len(first)]))


def at_random(regions: Regions, count: int, share: float = 0.25) -> Regions:
    """Up to `count` from each picture."""
    positive = regions.labels > 0
    return _each_picture(regions, lambda own: balanced(positive & own, ~positive & own, count, share))


def hardest(regions: Regions, count: int, losses: Callable[[Regions], dict[str, Tensor]]) -> Regions:
    """Online hard example mining: up to `count` from each picture, by the `losses` that `errors` gives for them."""
    with torch.no_grad():
        total = torch.stack(list(losses(regions).values())).sum(0)
    return _each_picture(regions, lambda own: own.nonzero()[nms(regions.xyxy[own], total[own], _ALIKE)[:count], 0])


def _each_picture(regions: Regions, choose: Callable[[Tensor], Tensor]) -> Regions:
    chosen = [choose(regions.picture == picture) for picture in regions.picture.unique()]
    return regions.only(torch.cat(chosen)) if chosen else regions


def moves(regions: Regions, targets: Targets, weights: Sequence[float] = WEIGHTS) -> Tensor:
    """The deltas that take each region to its object."""
    centre, size = boxes.centre_and_size(regions.xyxy)
    deltas = matching.deltas(targets.xyxy[regions.objects], torch.cat((centre, size, size), 1))
    return deltas * deltas.new_tensor(weights)


def errors(
    logits: Tensor, deltas: Tensor, regions: Regions, targets: Targets, weights: Sequence[float] = WEIGHTS
) -> dict[str, Tensor]:
    """Each region's losses: softmax, and smooth L1 on its own class's deltas. Their means are Fast R-CNN's loss.

    `logits` and `deltas` are as `runtime.hosts.pooling` takes them, and as a `Predictor` gives them.
    """
    rows = regions.labels.nonzero()[:, 0]
    wanted = moves(regions.only(rows), targets, weights)
    deltas = deltas.float().unflatten(1, (4, -1))
    own = deltas[rows, :, (regions.labels[rows] - 1).clamp(max=deltas.shape[2] - 1)]
    box = functional.smooth_l1_loss(own, wanted, reduction="none", beta=1 / 9).sum(1)
    return {
        "class": functional.cross_entropy(functional.pad(logits.float(), (1, 0)), regions.labels, reduction="none"),
        "box": box.new_zeros(len(logits)).index_put((rows,), box),
    }


def mean(losses: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each loss's mean over the regions, or 0 if there were none."""
    return {name: x.sum() / max(len(x), 1) for name, x in losses.items()}
