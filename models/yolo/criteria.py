"""The published assignments and losses that came after YOLOv5's."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from edgewright.models.dense import Rows
from edgewright.models.network import Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.losses import assign, elementwise, ratios
from edgewright.models.parts.losses.distances import DistanceLoss

YOLOV8 = DistanceLoss(
    partial(assign.task_aligned, most=10, alpha=0.5, overlap=boxes.ciou, least=16),
    elementwise.binary,
    boxes.ciou,
    box_weight=7.5,
    class_weight=0.5,
    bins_weight=1.5,
)
YOLOV6 = {
    fit.__name__: DistanceLoss(assign.task_aligned, elementwise.varifocal, fit) for fit in (boxes.giou, boxes.siou)
}


@torch.no_grad()
def refined(rows: Rows, targets: Targets) -> tuple[Tensor, Tensor]:
    """YOLOv7's: the rows that YOLOv5 would match in a picture are split among its objects by dynamic k."""
    objects, cells = ratios.match(rows, targets)
    places = (targets.picture[objects] * len(rows.priors) + cells).unique()
    picture = places // len(rows.priors)
    cells = places % len(rows.priors)
    box = rows.box[picture, cells]
    scores = (rows.logits[picture, cells].sigmoid() * box[:, 4:].sigmoid()).sqrt().logit(1e-7)
    found = ratios.decoded(box, rows.priors[cells])
    pairs = [
        torch.cartesian_prod(*((side == index).nonzero()[:, 0] for side in (targets.picture, picture)))
        for index in range(len(rows.box))
    ]
    objects, which = torch.cat(pairs).unbind(1)
    overlap = boxes.iou(found[which], targets.xyxy[objects])
    objects, which, overlap = (values[overlap > 0] for values in (objects, which, overlap))
    wrong = elementwise.binary(scores, None).sum(1)[which] - scores[which, targets.labels[objects]]
    return assign.dynamic_k(targets, objects, cells[which], overlap, wrong - 3 * overlap.log())[:2]
