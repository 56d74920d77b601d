"""DETR's loss: each object is given to exactly one query, by the matching that costs least."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgewright.models.network import Targets
from edgewright.models.parts.boxes import about, centre_and_size, giou
from edgewright.runtime.errors import require

_L1 = 5.0
_GIOU = 2.0
_NO_OBJECT = 0.1


def set_loss(maps: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
    """Summed over the layers that gave a box map and a class map. The targets are shares of the input."""
    layers = [_layer_loss(box, logits, targets) for box, logits in zip(maps[::2], maps[1::2])]
    return dict(zip(("class", "l1", "giou"), torch.stack(layers).sum(0)))


def _layer_loss(box: Tensor, logits: Tensor, targets: Targets) -> Tensor:
    box = box[..., 0].transpose(1, 2).sigmoid()
    # The others are measured from the logit of no object, which is therefore 0.
    logits = functional.pad(logits[..., 0].transpose(1, 2), (1, 0))
    objects, queries = match(box, logits, targets)
    pictures = targets.picture[objects]
    wanted = targets.labels.new_zeros(logits.shape[:2])
    wanted[pictures, queries] = targets.labels[objects] + 1
    weights = logits.new_ones(logits.shape[2])
    weights[0] = _NO_OBJECT
    errors = _box_errors(box[pictures, queries], targets.xyxy[objects])
    classes = functional.cross_entropy(logits.flatten(0, 1), wanted.flatten(), weights)
    return torch.stack([classes, *(error.sum() / max(len(targets.labels), 1) for error in errors)])


@torch.no_grad()
def match(box: Tensor, logits: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """Objects and their queries. Every object has one, unless its picture has more objects than there are queries."""
    costs = torch.add(*_box_errors(box[targets.picture], targets.xyxy[:, None]))
    costs -= logits.softmax(2)[targets.picture, :, targets.labels + 1]
    # The solver refuses what is not finite, and training has its own report of that.
    table = costs.nan_to_num(0, 0, 0).cpu().numpy()
    owners = targets.picture.cpu().numpy()
    solve = require("scipy.optimize", "train").linear_sum_assignment
    pairs = []
    for picture in range(len(box)):
        own = np.flatnonzero(owners == picture)
        rows, queries = solve(table[own])
        pairs.append(np.stack([own[rows], queries]))
    return tuple(torch.from_numpy(np.concatenate(pairs, 1)).to(box.device))  # type: ignore[return-value]


def _box_errors(box: Tensor, xyxy: Tensor) -> tuple[Tensor, Tensor]:
    """`box` is centre and size."""
    distance = (box - torch.cat(centre_and_size(xyxy), -1)).abs().sum(-1)
    return _L1 * distance, _GIOU * (1 - giou(about(box[..., :2], box[..., 2:]), xyxy))
