"""YOLOX: anchor-free, with a decoupled head and SimOTA. Forms nano, tiny, s, m, l and x."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from edgewright.models.dense import Dense, Level, Rows
from edgewright.models.network import Design, Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.layers import csp
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.limits import bounded
from edgewright.models.parts.losses import assign, decoding, elementwise
from edgewright.models.parts.necks.pan import Paths, separable
from edgewright.runtime.spec import Head, Input

BACKBONE = "s"
# `width` is the stem's, and `depth` the number of bottlenecks in a block of the neck.
FORMS: dict[str, dict[str, Any]] = {
    "nano": {"width": 16, "depth": 1, "depthwise": True, "size": 416},
    "tiny": {"width": 24, "depth": 1, "size": 416},
    "s": {"width": 32, "depth": 1},
    "m": {"width": 48, "depth": 2},
    "l": {"width": 64, "depth": 3},
    "x": {"width": 80, "depth": 4},
}
_START = [0.0] * 4 + [-math.log(99)]


def build(
    backbone: Backbone | None, classes: int, width: int = 32, depth: int = 1, depthwise: bool = False, size: int = 640
) -> Dense:
    bounded(128, width=width)
    bounded(8, depth=depth)
    wide: csp.Maker = separable if depthwise else csp.Conv
    fine, middle, coarse = channels = (4 * width, 8 * width, 16 * width)

    def blend(inputs: int, outputs: int) -> nn.Module:
        return csp.c3(inputs, outputs, depth, False, wide)

    def tower(last: nn.Module) -> nn.Module:
        return nn.Sequential(wide(fine, fine, 3), wide(fine, fine, 3), last)

    neck = Paths(
        [csp.Conv(coarse, middle), csp.Conv(middle, fine)],
        [blend(coarse, middle), blend(middle, fine)],
        [wide(fine, fine, 3, 2), wide(middle, middle, 3, 2)],
        [blend(middle, middle), blend(coarse, coarse)],
    )
    levels = [
        Level(tower(Prediction(fine, _START)), tower(Classifier(fine, classes).rare()), csp.Conv(count, fine))
        for count in channels
    ]
    pixels = None if backbone else Input(0, 0, fit="letterbox-top-left")
    backbone = backbone.widened(channels, nn.SiLU) if backbone else _darknet(width, depth, wide)
    return Dense(backbone, neck, levels, Design(Head("yolox", STRIDES), loss, 0.65, size, pixels=pixels))


def _darknet(width: int, depth: int, wide: csp.Maker) -> Backbone:
    stages = []
    for repeats in (depth, 3 * depth, 3 * depth):
        stages.append(nn.Sequential(wide(width, 2 * width, 3, 2), csp.c3(2 * width, 2 * width, repeats, wide=wide)))
        width *= 2
    last = (
        wide(width, 2 * width, 3, 2),
        csp.spp(2 * width, 2 * width),
        csp.c3(2 * width, 2 * width, depth, False, wide),
    )
    first = nn.Sequential(csp.focus(width // 8), *stages[:2])
    return Backbone([first, stages[2], nn.Sequential(*last)], (width // 2, width, 2 * width), published=False)


def loss(rows: Rows, targets: Targets) -> dict[str, Tensor]:
    """YOLOX's losses for boxes, objectness and classes, on the rows that SimOTA assigns."""
    objects, cells, quality = simota(rows, targets)
    picture = targets.picture[objects]
    count = len(cells)
    overlap = boxes.iou(decoding.yolox(rows.box[picture, cells], rows.priors[cells]), targets.xyxy[objects])
    own = (torch.arange(count, device=cells.device), targets.labels[objects])
    sums = {
        "box": 5 * (1 - overlap.square()).sum(),
        "objectness": elementwise.summed(
            elementwise.binary, rows.box[..., 4], (picture, cells), torch.ones_like(quality)
        ),
        "class": elementwise.summed(elementwise.binary, rows.logits[picture, cells], own, quality),
    }
    return {name: total / max(count, 1) for name, total in sums.items()}


@torch.no_grad()
def simota(rows: Rows, targets: Targets) -> assign.Matches:
    """Dynamic k among the nine cells around an object's centre on each level."""
    objects, cells = assign.around(rows, targets.xyxy, 1)
    picture = targets.picture[objects]
    box = rows.box[picture, cells]
    overlap = boxes.iou(decoding.yolox(box, rows.priors[cells]), targets.xyxy[objects])
    # The class cost is the cross-entropy of the geometric mean of objectness and each class's score.
    logs = (logsigmoid(box[:, 4:]) + logsigmoid(rows.logits[picture, cells])) / 2
    labels = targets.labels[objects, None]
    errors = (1e-12 - logs.expm1()).log().scatter(1, labels, logs.gather(1, labels))
    return assign.dynamic_k(targets, objects, cells, overlap, -errors.sum(1) - 3 * (overlap + 1e-8).log())
