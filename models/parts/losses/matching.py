"""Anchors and the objects that they learn: matching by overlap, and the box that a matched row must give."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from edgewright.models.dense import Rows
from edgewright.models.network import Targets
from edgewright.models.parts import boxes


class Matches(NamedTuple):
    """Which rows of a batch are positives and negatives, and the object of each positive."""

    positive: Tensor
    """[picture, row]: whether it learns an object."""
    negative: Tensor
    """[picture, row]: whether it learns that there is none. A row may do neither."""
    xyxy: Tensor
    """For each positive row in turn, as are `labels` and `priors`."""
    labels: Tensor
    priors: Tensor

    def deltas(self) -> Tensor:
        """The box that each positive row should predict."""
        return deltas(self.xyxy, self.priors)


def deltas(xyxy: Tensor, priors: Tensor) -> Tensor:
    """The centre's offset as a share of the anchor's size, and the logarithm of the ratio of their sizes."""
    centre, size = boxes.centre_and_size(xyxy)
    return torch.cat(((centre - priors[:, :2]) / priors[:, 4:], (size / priors[:, 4:]).log()), 1)


@torch.no_grad()
def match(rows: Rows, targets: Targets, low: float = 0.5, high: float = 0.5, ties: bool = False) -> Matches:
    """An anchor learns the object that it overlaps most, from an IoU of `high`. Below `low` it is background.

    Each object also takes its best anchor. With `ties`, all its equally best anchors become positive instead, though
    each still learns the object that it overlaps most.
    """
    anchors = boxes.about(rows.priors[:, :2], rows.priors[:, 4:])
    best = anchors.new_zeros(rows.box.shape[:2])
    matched = torch.zeros_like(best, dtype=torch.long)
    for picture in targets.picture.unique():
        objects = (targets.picture == picture).nonzero()[:, 0]
        overlap = boxes.iou(targets.xyxy[objects, None], anchors)
        if ties:
            overlap += ((overlap == overlap.amax(1, keepdim=True)) & (overlap > 0)).any(0)
        else:
            overlap[torch.arange(len(objects)), overlap.argmax(1)] += 1
        best[picture], which = overlap.max(0)
        matched[picture] = objects[which]
    positive = best >= high
    objects = matched[positive]
    priors = rows.priors[positive.nonzero()[:, 1]]
    return Matches(positive, best < low, targets.xyxy[objects], targets.labels[objects], priors)
