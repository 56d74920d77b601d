"""Losses on logits, one value for each. A `target` of None means 0 everywhere, which is cheaper."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor
from torch.nn import functional

ClassLoss = Callable[[Tensor, "Tensor | None"], Tensor]


def binary(logits: Tensor, target: Tensor | None) -> Tensor:
    """Cross-entropy."""
    errors = functional.softplus(logits)
    return errors if target is None else errors - logits * target


def focal(logits: Tensor, target: Tensor | None, alpha: float = 0.25, gamma: float = 2.0) -> Tensor:
    """RetinaNet's, for targets of 0 or 1."""
    if target is None:
        return (1 - alpha) * quality_focal(logits, None, gamma)
    return (alpha * target + (1 - alpha) * (1 - target)) * quality_focal(logits, target, gamma)


def quality_focal(logits: Tensor, target: Tensor | None, gamma: float = 2.0) -> Tensor:
    """Cross-entropy, scaled by how far the score is from its target."""
    miss = logits.sigmoid() if target is None else (logits.sigmoid() - target).abs()
    return binary(logits, target) * miss**gamma


def varifocal(logits: Tensor, target: Tensor | None, alpha: float = 0.75, gamma: float = 2.0) -> Tensor:
    """Focal on the background only. A positive weighs as much as its target."""
    background = alpha * quality_focal(logits, None, gamma)
    return background if target is None else torch.where(target > 0, target * binary(logits, target), background)


def summed(loss: ClassLoss, logits: Tensor, where: tuple[Tensor, ...], target: Tensor) -> Tensor:
    """The total over all logits, where those indexed, each once, have a target and the rest are background."""
    chosen = logits[where]
    return loss(logits, None).sum() + (loss(chosen, target) - loss(chosen, None)).sum()


def distribution(box: Tensor, distances: Tensor) -> Tensor:
    """For each of [row, 4 x bins]: the mean cross-entropy with the two bins beside each true distance."""
    logs = box.unflatten(-1, (4, -1)).log_softmax(-1)
    steps = torch.arange(logs.shape[-1], device=box.device)
    shares = (1 - (distances.clamp(0, len(steps) - 1.01)[..., None] - steps).abs()).clamp(min=0)
    return -(shares * logs).sum(-1).mean(-1)
