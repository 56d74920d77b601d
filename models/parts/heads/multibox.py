"""What the SSD family shares: its anchors, its loss, and the original's layers."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.dense import Dense, Level, Rows
from edgewright.models.network import Design, Targets
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.limits import bounded
from edgewright.models.parts.losses.matching import match
from edgewright.models.parts.necks.pyramids import Extras
from edgewright.runtime.heads.ssd import SSD_CENTRE, SSD_SIZE
from edgewright.runtime.spec import Head, tuples

SCALES = (0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05)
"""Those that were published for COCO."""
_NEGATIVES = 3


def design(
    size: int, strides: Sequence[float], scales: Sequence[float], counts: Sequence[int], iou: float, clip: bool = True
) -> Design:
    """An SSD's anchors and loss, for a fixed input.

    `scales` are shares of the input, one more than there are levels. `counts` are anchors a cell: 4 or 6.
    """
    anchors = []
    for scale, following, count in zip(scales, scales[1:], counts):
        sides = [scale] * 2 + [math.sqrt(scale * following)] * 2
        for ratio in (math.sqrt(2), math.sqrt(3)):
            sides += [scale * ratio, scale / ratio, scale / ratio, scale * ratio]
        anchors.append(tuple(round((min(side, 1) if clip else side) * size, 3) for side in sides[: 2 * count]))
    return Design(Head("ssd", tuple(strides), tuple(anchors), 0.5), loss, iou, size, fixed=True)


def with_anchors(plan: Design, anchors: Sequence[Sequence[float]]) -> Design:
    """The design with a checkpoint's own anchors, if it has any. They are as a `Head` has them."""
    if not anchors:
        return plan
    bounded(64, anchors=max(map(len, anchors)) // 2)
    return replace(plan, head=replace(plan.head, anchors=tuples(anchors)))


def predictions(inputs: int, classes: int, anchors: int, kernel: int) -> tuple[nn.Module, nn.Module]:
    """One level's box layer and class layer."""
    return Prediction(inputs, [0.0] * 4 * anchors, kernel), Classifier(inputs, classes, anchors, kernel, True)


def extra(inputs: int, middle: int, outputs: int, kernel: int, stride: int, padding: int) -> nn.Sequential:
    """One of the blocks that make SSD's coarser maps."""
    layers = nn.Conv2d(inputs, middle, 1), nn.Conv2d(middle, outputs, kernel, stride, padding)
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layers[0], nn.ReLU(inplace=True), layers[1], nn.ReLU(inplace=True))


def original(backbone: Backbone, classes: int, plan: Design, extras: Sequence[tuple[int, int, int, int]]) -> Dense:
    """SSD as first published. `extras` are width, kernel, stride and padding of each map from stride 32 on."""
    channels = list(backbone.channels)
    blocks = []
    for width, *shape in extras[len(channels) - 2 :]:
        blocks.append(extra(channels[-1], width // 2, width, *shape))
        channels.append(width)
    levels = [Level(*predictions(count, classes, plan.head.per_cell(i), 3)) for i, count in enumerate(channels)]
    return Dense(backbone, Extras(range(len(backbone.channels)), blocks), levels, plan)


def loss(rows: Rows, targets: Targets) -> dict[str, Tensor]:
    """The MultiBox loss: smooth L1 on boxes, and a softmax on the positives and the hardest negatives."""
    matches = match(rows, targets)
    positive = matches.positive
    wanted = matches.deltas() / rows.box.new_tensor([SSD_CENTRE] * 2 + [SSD_SIZE] * 2)
    labels = torch.zeros_like(positive, dtype=torch.long).masked_scatter(positive, matches.labels + 1)
    logits = functional.pad(rows.logits, (1, 0))
    errors = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
    # A picture without objects still teaches its few worst mistakes.
    quota = _NEGATIVES * positive.sum(1, keepdim=True).clamp(min=1)
    worst = errors.masked_fill(positive, 0).topk(min(int(quota.max()), errors.shape[1])).values
    hard = worst * (torch.arange(worst.shape[1], device=worst.device) < quota)
    sums = {
        "box": functional.smooth_l1_loss(rows.box[positive], wanted, reduction="sum"),
        "class": errors[positive].sum() + hard.sum(),
    }
    return {name: total / max(len(wanted), 1) for name, total in sums.items()}
