"""The losses of [yolo] and [region]. An object is learnt in its centre's cell, by the anchor most like it in shape."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as bce
from torch.nn.functional import one_hot

from edgewright.models.darknet.cfg import Section
from edgewright.models.dense import Rows
from edgewright.models.network import Targets
from edgewright.models.parts import boxes
from edgewright.runtime.spec import Head

_OVERLAPS = {"iou": boxes.iou, "giou": boxes.giou, "diou": boxes.diou, "ciou": boxes.ciou}


class Matched(NamedTuple):
    """One entry for each row that learns an object."""

    at: tuple[Tensor, Tensor]
    """Its picture, and its row."""
    xyxy: Tensor
    labels: Tensor
    area: Tensor
    """The object's share of the picture."""


def decoded(box: Tensor, priors: Tensor) -> Tensor:
    """The runtime's `yolov2` and `yolov3` formula, with gradients."""
    centre = priors[..., :2] + box[..., :2].sigmoid() * priors[..., 2:4]
    return boxes.about(centre, box[..., 2:4].clamp(max=10).exp() * priors[..., 4:])


def encoded(xyxy: Tensor, priors: Tensor) -> tuple[Tensor, Tensor]:
    """What the sigmoids of the centre, and the logarithms of the size, should be."""
    centre, size = boxes.centre_and_size(xyxy)
    return ((centre - priors[:, :2]) / priors[:, 2:4]).clamp(0, 1), (size.clamp(min=0.1) / priors[:, 4:]).log()


@torch.no_grad()
def match(head: Head, rows: Rows, targets: Targets, also_above: float = 1.0) -> Matched:
    """Give each object the anchor of its cell that is most like it in shape.

    YOLOv4 adds each anchor whose IoU is above `also_above`. Of objects that want one row, the last has it.
    """
    centre, size = boxes.centre_and_size(targets.xyxy)
    cells = []
    start = 0
    for level, (height, width) in enumerate(rows.grids):
        count = head.per_cell(level)
        cell = (centre / head.strides[level]).long()
        first = start + (cell[:, 1].clamp(0, height - 1) * width + cell[:, 0].clamp(0, width - 1)) * count
        cells.append(first[:, None] + torch.arange(count, device=first.device))
        start += height * width * count
    candidates = torch.cat(cells, 1)
    overlap = boxes.iou(*(boxes.about(0 * x, x) for x in (size[:, None], rows.priors[candidates, 4:])))
    best = overlap == overlap.amax(1, keepdim=True)
    objects, which = (best | (overlap > also_above)).nonzero(as_tuple=True)
    # No object loses its best row to one for which that is only an extra.
    rank = objects + len(size) * best[objects, which]
    keys, row = (targets.picture[objects] * start + candidates[objects, which]).unique(return_inverse=True)
    objects = torch.zeros_like(keys).scatter_reduce(0, row, rank, "amax") % max(len(size), 1)
    pixels = rows.grids[0][0] * rows.grids[0][1] * head.strides[0] ** 2
    area = (size[objects].prod(1) / pixels).clamp(1e-4, 1)
    return Matched((keys // start, keys % start), targets.xyxy[objects], targets.labels[objects], area)


@torch.no_grad()
def background(rows: Rows, targets: Targets, below: float) -> Tensor:
    """1 for each row whose box overlaps no object by more than `below`. The others are left alone."""
    empty = torch.ones_like(rows.box[..., 4])
    for picture in targets.picture.unique():
        found = decoded(rows.box[picture], rows.priors)
        overlap = boxes.iou(found, targets.xyxy[targets.picture == picture][:, None])
        empty[picture] = overlap.amax(0) <= below
    return empty


def averaged(sums: dict[str, Tensor], rows: Rows, matches: int) -> dict[str, Tensor]:
    """Divide each loss by the number of matches, or by the number of pictures if that is larger."""
    return {name: total / max(matches, len(rows.box)) for name, total in sums.items()}


class Yolo:
    """YOLOv3's loss, and with `iou_loss` and `iou_thresh` YOLOv4's. The finest level's options hold for all."""

    def __init__(self, section: Section, head: Head) -> None:
        self.head = head
        self.overlap = _OVERLAPS.get(section.choice("iou_loss", ("mse", *_OVERLAPS), "mse"))
        self.ignored = section.number("ignore_thresh", 0, 1, 0.5)
        self.also = section.number("iou_thresh", 0, 1, 1)
        self.gains = _gains(section, iou_normalizer=0.75, obj_normalizer=1, cls_normalizer=1)

    def __call__(self, rows: Rows, targets: Targets) -> dict[str, Tensor]:
        matched = match(self.head, rows, targets, self.also)
        box = rows.box[matched.at]
        priors = rows.priors[matched.at[1]]
        logits = rows.logits[matched.at]
        if self.overlap:
            # Darknet steps the logits by the gradient for a box measured in pictures, which grows as the box shrinks.
            misfit = (1 - self.overlap(decoded(box, priors), matched.xyxy)) * matched.area.rsqrt()
        else:
            centre, size = encoded(matched.xyxy, priors)
            errors = bce(box[:, :2], centre, reduction="none") + (box[:, 2:4] - size).square() / 2
            misfit = errors.sum(1) * (2 - matched.area)
        weight = background(rows, targets, self.ignored)
        present = torch.zeros_like(weight)
        present[matched.at] = weight[matched.at] = 1
        sums = {
            "box": self.gains[0] * misfit.sum(),
            "objectness": self.gains[1] * bce(rows.box[..., 4], present, weight, reduction="sum"),
            "class": self.gains[2] * bce(logits, one_hot(matched.labels, logits.shape[1]).float(), reduction="sum"),
        }
        return averaged(sums, rows, len(box))


class Region:
    """YOLOv2's loss: squared errors, and cross-entropy for the class. `chances` gives log probabilities."""

    def __init__(self, section: Section, head: Head, chances: Callable[[Tensor], Tensor]) -> None:
        self.head = head
        self.chances = chances
        self.ignored = section.number("thresh", 0, 1, 0.5)
        self.rescore = section.flag("rescore")
        self.gains = _gains(section, coord_scale=1, object_scale=1, noobject_scale=1, class_scale=1)

    def __call__(self, rows: Rows, targets: Targets) -> dict[str, Tensor]:
        matched = match(self.head, rows, targets)
        box = rows.box[matched.at]
        priors = rows.priors[matched.at[1]]
        centre, size = encoded(matched.xyxy, priors)
        errors = (box[:, :2].sigmoid() - centre).square() + (box[:, 2:4] - size).square()
        weight = background(rows, targets, self.ignored) * self.gains[2]
        wanted = torch.zeros_like(weight)
        weight[matched.at] = self.gains[1]
        wanted[matched.at] = boxes.iou(decoded(box.detach(), priors), matched.xyxy) if self.rescore else 1
        sums = {
            "box": self.gains[0] * (errors.sum(1) * (2 - matched.area)).sum() / 2,
            "objectness": (weight * (rows.box[..., 4].sigmoid() - wanted).square()).sum() / 2,
            "class": -self.gains[3] * self.chances(rows.logits[matched.at]).gather(1, matched.labels[:, None]).sum(),
        }
        return averaged(sums, rows, len(box))


class Detection:
    """YOLOv1's loss, all squared errors. A cell learns one object, with whichever of its boxes fits that best."""

    def __init__(self, section: Section, head: Head) -> None:
        self.head = head
        self.rescore = section.flag("rescore")
        self.gains = _gains(section, coord_scale=1, object_scale=1, noobject_scale=1, class_scale=1)

    def __call__(self, rows: Rows, targets: Targets) -> dict[str, Tensor]:
        # The anchors are all the whole picture, so an object matches every box of its cell.
        matched = match(self.head, rows, targets)
        count = self.head.per_cell(0)
        box = rows.box[matched.at]
        priors = rows.priors[matched.at[1]]
        centre, size = encoded(matched.xyxy, priors)
        errors = (box[:, :4] - torch.cat((centre, (size / 2).exp()), 1)).square().sum(1)
        with torch.no_grad():
            found = boxes.about(priors[:, :2] + box[:, :2] * priors[:, 2:4], box[:, 2:4].square() * priors[:, 4:])
            overlap = boxes.iou(found, matched.xyxy)
            merit = torch.where(overlap > 0, overlap, -errors).view(-1, count)
            best = merit.argmax(1) + count * torch.arange(len(merit), device=merit.device)
        at = (matched.at[0][best], matched.at[1][best])
        weight = torch.full_like(rows.box[..., 4], self.gains[2])
        wanted = torch.zeros_like(rows.box[..., 4])
        weight[at] = self.gains[1]
        wanted[at] = overlap[best] if self.rescore else 1
        sums = {
            "box": self.gains[0] * errors[best].sum(),
            "objectness": (weight * (rows.box[..., 4] - wanted).square()).sum(),
            "class": self.gains[3]
            * (rows.logits[at] - one_hot(matched.labels[best], rows.logits.shape[2])).square().sum(),
        }
        return averaged(sums, rows, len(best))


def _gains(section: Section, **defaults: float) -> Sequence[float]:
    return [section.number(key, 0, 1e4, default) for key, default in defaults.items()]
