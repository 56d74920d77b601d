"""How far two detectors' confident boxes or masks agree, which needs no labels."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.verify.masked import mask_iou
from edgewright.verify.metrics import THRESHOLDS, iou

CONFIDENT = 0.35
"""A tenth above the working score."""

_SCORE_MARGIN = 0.2
_BOXES_A_PICTURE = 2
# A sound engine loses a class from a picture far less often than this. The alarm is shared among all classes.
_CLASS_LOSS_RATE, _FALSE_ALARM = 0.2, 0.01


def best_overlap(these: Detections, those: Detections, masks: bool = False) -> np.ndarray:
    """For each of these, its IoU with the nearest of those that has its class and about its score."""
    alike = (these.labels[:, None] == those.labels) & (np.abs(these.scores[:, None] - those.scores) <= _SCORE_MARGIN)
    if masks:
        return mask_iou(these, those, alike).max(1, initial=0)
    # A box in the padding is clipped to no area, and would then differ even from itself.
    a, b = (np.hstack([x[:, :2], np.maximum(x[:, 2:], x[:, :2] + 1)]) for x in (these.xyxy, those.xyxy))
    return (iou(a, b) * alike).max(1, initial=0)


def astray(
    reference: Sequence[Detections], candidate: Sequence[Detections], masks: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """For each picture: the confident boxes lost or gained, averaged over COCO's thresholds; and how many it has.

    Only the surest boxes of the set count. Some models give high scores to clutter, which flickers without harm.
    """
    ranked = np.sort(np.concatenate([found.scores for found in reference]))[::-1]
    rank = _BOXES_A_PICTURE * len(reference)
    floor = max(CONFIDENT, ranked[rank]) if len(ranked) > rank else CONFIDENT
    lost, boxes = [], []
    for pair in zip(reference, candidate):
        overlaps = np.concatenate([best_overlap(a[a.scores >= floor], b, masks) for a, b in (pair, pair[::-1])])
        lost.append((overlaps[:, None] < THRESHOLDS).sum() / len(THRESHOLDS))
        boxes.append(len(overlaps))
    return np.array(lost), np.array(boxes)


def classes_gone(
    reference: Sequence[Detections],
    candidate: Sequence[Detections],
    unit: np.ndarray,
    names: Sequence[str],
    masks: bool = False,
) -> list[str]:
    """Classes that are gone from most of the pictures where the reference is sure of them, beyond chance."""
    seen, kept = (np.zeros((unit.max() + 1, len(names)), bool) for _ in range(2))
    for index, sure, other in zip(unit, (found[found.scores >= CONFIDENT] for found in reference), candidate):
        seen[index, sure.labels] = True
        kept[index, sure.labels[best_overlap(sure, other, masks) >= 0.5]] = True
    return ["the masks of " * masks + reason for reason in lost_classes(seen, kept, names)]


def lost_classes(seen: np.ndarray, kept: np.ndarray, names: Sequence[str]) -> list[str]:
    """The reason to fail, if any. The masks are [unit, class]: what one side finds, and what the other does."""
    totals, losses = seen.sum(0), (seen & ~kept).sum(0)
    lost = [
        f"{names[label]} ({losses[label]} of {totals[label]} pictures)"
        for label in np.flatnonzero(2 * losses > totals).tolist()
        if _tail(int(losses[label]), int(totals[label])) < _FALSE_ALARM / np.count_nonzero(totals)
    ]
    return [f"classes are lost: {', '.join(lost[:5])}{', ...' * (len(lost) > 5)}"] if lost else []


def _tail(least: int, trials: int) -> float:
    """The binomial chance of at least so many losses."""
    return sum(
        math.exp(
            math.lgamma(trials + 1) - math.lgamma(k + 1) - math.lgamma(trials - k + 1)
            + k * math.log(_CLASS_LOSS_RATE) + (trials - k) * math.log(1 - _CLASS_LOSS_RATE)
        )
        for k in range(least, trials + 1)
    )  # fmt: skip
