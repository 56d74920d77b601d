"""How far two detectors' confident boxes or masks agree, which needs no labels."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.verify.metrics.coco import THRESHOLDS, iou
from edgewright.verify.metrics.masked import mask_iou

CONFIDENT = 0.35
"""The score from which a box counts as confident: a tenth above the working score."""

_SCORE_MARGIN = 0.2
_BOXES_A_PICTURE = 2


def best_overlap(these: Detections, those: Detections, masks: bool = False) -> np.ndarray:
    """For each of these, its IoU with the nearest of those that has its class and about its score."""
    alike = (these.labels[:, None] == those.labels) & (np.abs(these.scores[:, None] - those.scores) <= _SCORE_MARGIN)
    if masks:
        return mask_iou(these, those, alike).max(1, initial=0)
    return (box_iou(these.xyxy, those.xyxy) * alike).max(1, initial=0)


def box_iou(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """The IoU of each pair, as [these, those]. A box overlaps itself even if it has no area."""
    return iou(with_area(these), with_area(those))


def with_area(xyxy: np.ndarray) -> np.ndarray:
    """The boxes, at least a pixel wide and high. One in the padding has no area, and would differ even from itself."""
    return np.hstack([xyxy[:, :2], np.maximum(xyxy[:, 2:], xyxy[:, :2] + 1)])


def unmatched_boxes(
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
