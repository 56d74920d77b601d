"""A feature pyramid at strides 8 to 128, shared towers, nine anchors a cell, and the focal loss."""

from __future__ import annotations

from functools import partial
from typing import Sequence

from torch import Tensor, nn

from edgewright.models.dense import Rows
from edgewright.models.network import Design, Network, Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.heads import retina
from edgewright.models.parts.limits import bounded
from edgewright.models.parts.losses.matching import match
from edgewright.models.parts.necks.pan import three_maps
from edgewright.models.parts.necks.pyramids import Pyramid
from edgewright.models.region import rpn
from edgewright.runtime.spec import Head, tuples

BACKBONE = "resnet50"
FORMS = {"v2": {"backbone": "resnet50", "v2": True, "raw": True}}
_STRIDES = (8, 16, 32, 64, 128)


def build(
    backbone: Backbone,
    classes: int,
    v2: bool = False,
    raw: bool = False,
    width: int = 256,
    depth: int = 4,
    anchors: Sequence[Sequence[float]] = (),
    frozen_norms: bool = False,
) -> Network:
    """torchvision's `v2` has group norm in its towers and a GIoU loss. For `raw`, see `Pyramid`."""
    bounded(1024, width=width)
    bounded(8, depth=depth)

    def tower(last: nn.Module) -> retina.Tower:
        convs = [nn.Conv2d(width, width, 3, padding=1, bias=not v2) for _ in range(depth)]
        for conv in convs:
            nn.init.kaiming_normal_(conv.weight)
        return retina.Tower(convs, [[nn.GroupNorm(32, width) if v2 else nn.Identity()] for _ in convs], nn.ReLU(), last)

    backbone = three_maps(backbone)
    head = Head("retina", _STRIDES, tuples(anchors) or tuple(map(_anchors, _STRIDES)))
    bounded(64, anchors=head.per_cell(0))
    # It is published at 800 for the shorter side. This is the nearest size at which every stride is whole.
    design = Design(head, partial(_loss, by_giou=v2), iou=0.5, size=1024)
    network = retina.Towered(backbone, Pyramid(backbone.channels, width, raw), tower, design, width, classes, 3)
    network.frozen_norms = frozen_norms
    return network


def _anchors(stride: int) -> tuple[float, ...]:
    """One level's nine anchors: three sizes in three shapes."""
    sides = [int(4 * stride * 2 ** (third / 3)) for third in range(3)]
    return rpn.anchors(sides)[0]


def _loss(rows: Rows, targets: Targets, by_giou: bool) -> dict[str, Tensor]:
    matches = match(rows, targets, low=0.4, ties=True)
    box = rows.box[matches.positive]
    anchor = matches.priors[:, 4:]
    if by_giou:
        found = boxes.about(matches.priors[:, :2] + box[:, :2] * anchor, box[:, 2:].clamp(max=10).exp() * anchor)
        errors = 1 - boxes.giou(found, matches.xyxy)
    else:
        errors = (box - matches.deltas()).abs().sum(1)
    # Each picture counts the same, however many objects it has.
    share = 1 / (matches.positive.sum(1).clamp(min=1) * len(rows.box))
    return {
        "box": (errors * share[matches.positive.nonzero()[:, 0]]).sum(),
        "class": (retina.focal(rows, matches, gamma=2) * share).sum(),
    }
