"""YOLOv5's loss. An object is learnt by every anchor of about its shape, in its own cell and the two nearest."""

from __future__ import annotations

import math
from typing import Callable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from edgewright.models.dense import Level, Rows
from edgewright.models.network import Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.layers.implicit import ImplicitLevel

# A row cannot give a side of more than four times its anchor's.
_MOST_RATIO = 4.0
_BALANCE = {3: (4.0, 1.0, 0.4)}
_LONG_BALANCE = (4.0, 1.0, 0.25, 0.06, 0.02)

Assign = Callable[[Rows, Targets], "tuple[Tensor, Tensor]"]


def level(inputs: int, classes: int, anchors: int, stride: float, implicit: bool = False) -> Level:
    """The output layers of one level. It starts out expecting eight objects in a picture of 640×640."""
    start = [0.0, 0.0, 0.0, 0.0, math.log(8 / (640 / stride) ** 2)]
    if implicit:
        return ImplicitLevel(inputs, classes, anchors, start * anchors)
    return Level(Prediction(inputs, start * anchors), Classifier(inputs, classes, anchors))


def decoded(box: Tensor, priors: Tensor) -> Tensor:
    """The runtime's `yolov5` formula, with gradients."""
    twice = 2 * box[..., :4].sigmoid()
    centre = priors[..., :2] + (twice[..., :2] - 0.5) * priors[..., 2:4]
    return boxes.about(centre, twice[..., 2:] ** 2 * priors[..., 4:])


@torch.no_grad()
def match(rows: Rows, targets: Targets) -> tuple[Tensor, Tensor]:
    """Pairs of an object and a row. A row may have several objects.

    Anchors are not refitted to a dataset, so an object that none of them fits takes the nearest.
    """
    centre, size = boxes.centre_and_size(targets.xyxy)
    found = []
    allowed = []
    misfits = []
    start = 0
    for (height, width), count in zip(rows.grids, _counts(rows)):
        priors = rows.priors[start : start + count // (height * width)]
        place = centre / priors[0, 2:4]
        limit = centre.new_tensor([width, height])
        own = place.floor().clamp(min=0).minimum(limit - 1)
        nearer = (place - own - 0.5).sign()
        cells = own[:, None] + nearer[:, None] * own.new_tensor([[0, 0], [1, 0], [0, 1]])
        valid = ((cells >= 0) & (cells < limit)).all(2)
        valid[:, 1:] &= nearer != 0
        index = start + (cells[..., 1:].long() * width + cells[..., :1].long()) * len(priors)
        index = index + torch.arange(len(priors), device=index.device)
        misfit = (size[:, None] / priors[:, 4:]).log().abs().amax(2)
        found.append(index.flatten(1))
        allowed.append(valid[..., None].expand_as(index).flatten(1))
        misfits.append(misfit.repeat(1, 3))
        start += count
    misfit = torch.cat(misfits, 1)
    fits = (misfit < math.log(_MOST_RATIO)) | (misfit == misfit.amin(1, keepdim=True))
    objects, which = (fits & torch.cat(allowed, 1)).nonzero(as_tuple=True)
    return objects, torch.cat(found, 1)[objects, which]


def loss(
    rows: Rows, targets: Targets, assign: Assign = match, gains: tuple[float, float, float] = (0.05, 1.0, 0.5)
) -> dict[str, Tensor]:
    """YOLOv5's loss. `gains` weigh box, objectness and class, as published for three levels, 640×640 and 80 classes."""
    objects, cells = assign(rows, targets)
    picture = targets.picture[objects]
    classes = rows.logits.shape[2]
    levels = len(rows.grids)
    overlap = boxes.ciou(decoded(rows.box[picture, cells], rows.priors[cells]), targets.xyxy[objects])
    wanted = one_hot(targets.labels[objects], classes).float()
    wrong = binary_cross_entropy_with_logits(rows.logits[picture, cells], wanted, reduction="none").mean(1)
    # Objectness learns how well the box fits its best object.
    quality = torch.zeros_like(rows.box[..., 4]).flatten()
    quality.scatter_reduce_(0, picture * len(rows.priors) + cells, overlap.detach(), "amax")
    seen = binary_cross_entropy_with_logits(rows.box[..., 4], quality.view(len(rows.box), -1), reduction="none")
    # Each level counts alike, however many rows it was given.
    strides = rows.priors[:, 2].unique_consecutive(return_inverse=True)[1][cells]
    counts = _counts(rows)
    share = 1 / strides.bincount()[strides]
    balance = _BALANCE.get(levels, _LONG_BALANCE + _LONG_BALANCE[-1:] * levels)
    area = math.prod(rows.grids[0]) * rows.priors[0, 2] ** 2 / 640**2
    sums = {
        "box": ((1 - overlap) * share).sum(),
        "objectness": area * sum(weight * part.mean() for weight, part in zip(balance, seen.split(counts, 1))),
        "class": (wrong * share).sum() * classes / 80,
    }
    return {name: total * gain * 3 / levels for (name, total), gain in zip(sums.items(), gains)}


def _counts(rows: Rows) -> list[int]:
    """How many rows each level has."""
    return rows.priors[:, 2].unique_consecutive(return_counts=True)[1].tolist()
