"""The runtime's box formulas, with gradients. `priors` are those of `Rows`, and broadcast against the rows."""

from __future__ import annotations

import torch
from torch import Tensor

from edgewright.models.parts import boxes


def yolox(box: Tensor, priors: Tensor) -> Tensor:
    """Corners, from a centre's offset in cells and the logarithm of a size in cells."""
    stride = priors[..., 2:4]
    return boxes.about(priors[..., :2] + box[..., :2] * stride, box[..., 2:4].clamp(max=10).exp() * stride)


def gfl(box: Tensor, priors: Tensor) -> Tensor:
    """From four distances in cells, or from the logits of each distance's bins."""
    point = priors[..., :2]
    stride = priors[..., 2:4]
    if box.shape[-1] > 4:
        # A softmax is several times faster across rows than along a short last axis.
        odds = box.unflatten(-1, (4, -1)).movedim(-1, 0).softmax(0)
        box = torch.tensordot(torch.arange(len(odds), dtype=odds.dtype, device=odds.device), odds, 1)
    return torch.cat((point - box[..., :2] * stride, point + box[..., 2:] * stride), -1)


def distances(xyxy: Tensor, priors: Tensor) -> Tensor:
    """The four distances that `gfl` turns into this box."""
    point = priors[..., :2]
    stride = priors[..., 2:4]
    return torch.cat(((point - xyxy[..., :2]) / stride, (xyxy[..., 2:] - point) / stride), -1)
