"""Overlaps of boxes given as left, top, right and bottom. The two sides broadcast."""

from __future__ import annotations

import math

import torch
from torch import Tensor

_TINY = 1e-7


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union."""
    shared, union = _overlap(a, b)
    return shared / union


def giou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less the share of the enclosing box that neither covers."""
    shared, union = _overlap(a, b)
    return shared / union - 1 + union / _area(_hull(a, b))


def diou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less the squared distance between the centres over that of the enclosing box's diagonal."""
    return iou(a, b) - _apart(a, b)


def ciou(a: Tensor, b: Tensor) -> Tensor:
    """DIoU, less a cost for unlike shapes. Unlike torchvision's, it is finite for a box of no size."""
    first, second = (torch.atan(size[..., 0] / (size[..., 1] + _TINY)) for _, size in map(centre_and_size, (a, b)))
    overlap = iou(a, b)
    shape = ((first - second) * (2 / math.pi)).square()
    return overlap - _apart(a, b) - shape * (shape / (1 - overlap + shape + _TINY)).detach()


def siou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less costs for unlike sides and for distance, which is dearer along an axis than along a diagonal."""
    centre, size = centre_and_size(a)
    other_centre, other_size = centre_and_size(b)
    shift = centre - other_centre
    # The sine of twice the shift's angle, with no arcsine, whose slope is infinite on the axes.
    slant = 2 * _area(shift).abs() / (shift.square().sum(-1) + _TINY)
    distance = 1 - ((slant[..., None] - 2) * (shift / (_hull(a, b) + _TINY)).square()).exp()
    shape = 1 - (-(size - other_size).abs() / (torch.maximum(size, other_size) + _TINY)).exp()
    return iou(a, b) - (distance + shape**4).sum(-1) / 2


def about(centre: Tensor, size: Tensor) -> Tensor:
    """Corners, from centres and sizes."""
    return torch.cat((centre - size / 2, centre + size / 2), -1)


def centre_and_size(xyxy: Tensor) -> tuple[Tensor, Tensor]:
    """Centres and sizes, from corners."""
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2, xyxy[..., 2:] - xyxy[..., :2]


def _overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    shared = _area((torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0))
    return shared, _area(a[..., 2:] - a[..., :2]) + _area(b[..., 2:] - b[..., :2]) - shared + 1e-9


def _hull(a: Tensor, b: Tensor) -> Tensor:
    return torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])


def _apart(a: Tensor, b: Tensor) -> Tensor:
    shift = centre_and_size(a)[0] - centre_and_size(b)[0]
    return shift.square().sum(-1) / (_hull(a, b).square().sum(-1) + _TINY)


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]
