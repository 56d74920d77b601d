"""What the readers of anchor detectors share."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor

from edgewright.models.parts.backbone import Backbone
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Input


def imagenet(width: int, height: int, fit: str) -> Input:
    """An RGB input with ImageNet's normalisation."""
    return Input(width, height, "rgb", Backbone.mean, Backbone.std, fit)


def per_anchor(weights: dict[str, Tensor], layer: str, anchors: int) -> int:
    """How many outputs a layer has for each anchor."""
    count = len(weights[f"{layer}.bias"])
    if count % anchors:
        raise InputError(f"{layer} has {count} outputs, which {anchors} anchors a cell cannot share")
    return count // anchors


def reorder(weights: dict[str, Tensor], layer: str, groups: int, axis: int, order: Sequence[int]) -> None:
    """With a layer's outputs as [groups, rest], put one of those two axes in another order."""
    for name in (f"{layer}.weight", f"{layer}.bias"):
        weights[name] = weights[name].unflatten(0, (groups, -1)).index_select(axis, torch.tensor(order)).flatten(0, 1)
