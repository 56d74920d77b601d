"""A weighted two-way pyramid and separable towers, scaled together with EfficientNet from d0 to d7."""

from __future__ import annotations

from typing import Any, Sequence

from torch import Tensor, nn
from torch.nn.functional import huber_loss

from edgewright.models.dense import Rows
from edgewright.models.network import Design, Network, Targets
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.heads import retina
from edgewright.models.parts.limits import bounded
from edgewright.models.parts.losses.matching import match
from edgewright.models.parts.necks import bifpn
from edgewright.models.parts.necks.pan import three_maps
from edgewright.runtime.spec import Head


def anchors_of(scale: float) -> list[float]:
    """Widths and heights, in strides."""
    return [scale * 2 ** (third / 3) * side for third in range(3) for side in (1, 1, 1.4, 0.7, 0.7, 1.4)]


def _form(backbone: str, size: int, width: int, cells: int, depth: int, **more: Any) -> dict[str, Any]:
    return {"backbone": backbone, "size": size, "width": width, "cells": cells, "depth": depth, **more}


BACKBONE = "d0"
FORMS = {
    "d0": _form("efficientnet_b0", 512, 64, 3, 3),
    "d1": _form("efficientnet_b1", 640, 88, 4, 3),
    "d2": _form("efficientnet_b2", 768, 112, 5, 3),
    "d3": _form("efficientnet_b3", 896, 160, 6, 4),
    "d4": _form("efficientnet_b4", 1024, 224, 7, 4),
    "d5": _form("efficientnet_b5", 1280, 288, 7, 4),
    # Only TensorFlow's form of these backbones has ImageNet weights.
    "d6": _form("tf_efficientnet_b6", 1280, 384, 8, 5, weighted=False),
    "d7": _form("tf_efficientnet_b6", 1536, 384, 8, 5, weighted=False, anchors=anchors_of(5)),
    "d7x": _form("tf_efficientnet_b7", 1536, 384, 8, 5, weighted=False, levels=6),
}


def build(
    backbone: Backbone,
    classes: int,
    size: int = 512,
    width: int = 64,
    cells: int = 3,
    depth: int = 3,
    levels: int = 5,
    weighted: bool = True,
    tensorflow: bool = False,
    anchors: Sequence[float] = tuple(anchors_of(4)),
) -> Network:
    bounded(1024, width=width)
    bounded(16, cells=cells, depth=depth)
    bounded(6, levels=levels)
    bounded(64, anchors=len(anchors) // 2)

    def tower(last: nn.Module) -> retina.Tower:
        convs = [bifpn.separable(width, tensorflow) for _ in range(depth)]
        norms = [[bifpn.norm(width) for _ in range(levels)] for _ in convs]
        return retina.Tower(convs, norms, nn.SiLU(), nn.Sequential(bifpn.depthwise(width), last))

    backbone = three_maps(backbone)
    strides = tuple(8 << level for level in range(levels))
    head = Head("retina", strides, tuple(tuple(round(x * stride, 3) for x in anchors) for stride in strides), 0.5)
    neck = bifpn.BiFPN(backbone.channels, width, levels, cells, weighted, tensorflow)
    return retina.Towered(backbone, neck, tower, Design(head, _loss, iou=0.5, size=size), width, classes, 1)


def _loss(rows: Rows, targets: Targets) -> dict[str, Tensor]:
    matches = match(rows, targets)
    count = len(matches.labels) + 1
    errors = huber_loss(rows.box[matches.positive], matches.deltas(), reduction="sum", delta=0.1)
    return {"box": 50 * errors / (4 * count), "class": retina.focal(rows, matches, gamma=1.5).sum() / count}
