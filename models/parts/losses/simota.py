"""The loss of an anchor-free head with objectness. Each object is learnt by the cells that already see it best."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, one_hot

from edgewright.models.dense import Rows
from edgewright.models.network import Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.losses import decoding
from edgewright.models.parts.losses.assign import around, dynamic_k

# Only cells this near an object's centre compete for it, so the cost does not grow with the input.
_REACH = 2


def loss(rows: Rows, targets: Targets) -> dict[str, Tensor]:
    """The losses for boxes, objectness and classes, on the rows that `assign` chooses."""
    objects, cells = assign(rows, targets)
    picture = targets.picture[objects]
    wanted = targets.xyxy[objects]
    found = decoding.yolox(rows.box[picture, cells], rows.priors[cells])
    share = _shares(objects, targets.labels)
    # Objectness learns how well the box fits, so that NMS keeps the best one.
    quality = torch.zeros_like(rows.box[..., 4])
    weight = torch.ones_like(rows.box[..., 4])
    quality[picture, cells] = boxes.iou(found.detach(), wanted)
    weight[picture, cells] = share
    classes = one_hot(targets.labels[objects], rows.logits.shape[2]).float()
    sums = {
        "box": 5 * ((1 - boxes.giou(found, wanted)) * share).sum(),
        "objectness": binary_cross_entropy_with_logits(rows.box[..., 4], quality, weight, reduction="sum"),
        "class": binary_cross_entropy_with_logits(
            rows.logits[picture, cells], classes, share[:, None], reduction="sum"
        ),
    }
    return {name: total / max(len(cells), len(quality)) for name, total in sums.items()}


def _shares(objects: Tensor, labels: Tensor) -> Tensor:
    """Each assigned row's weight, 1 on average. An object's rows share one vote, which is larger in a rare class.

    Small objects get few rows, and would otherwise be learnt last.
    """
    votes = labels.bincount()[labels[objects]] ** -0.5 / objects.bincount()[objects]
    return votes / votes.mean()


@torch.no_grad()
def assign(rows: Rows, targets: Targets) -> tuple[Tensor, Tensor]:
    """Pairs of an object and a row. A row has at most one object, and an object as many rows as its IoUs add up to."""
    objects, cells = around(rows, targets.xyxy, _REACH)
    centre, size = boxes.centre_and_size(targets.xyxy[objects])
    priors = rows.priors[cells]
    # An object smaller than a cell still gets the nearest ones.
    inside = ((priors[:, :2] - centre).abs() <= torch.maximum(size / 2, priors[:, 2:4])).all(1)
    objects = objects[inside]
    cells = cells[inside]
    picture = targets.picture[objects]
    box = rows.box[picture, cells]
    overlap = boxes.iou(decoding.yolox(box, priors[inside]), targets.xyxy[objects])
    log_score = logsigmoid(box[:, 4]) + logsigmoid(rows.logits[picture, cells, targets.labels[objects]])
    cost = -3 * (overlap + 1e-7).log() - 0.5 * log_score
    return dynamic_k(targets, objects, cells, overlap, cost, rounded=True, again=False)[:2]
