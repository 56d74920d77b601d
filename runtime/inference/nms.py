"""Non-maximum suppression."""

from __future__ import annotations

import functools

import cv2
import numpy as np

from edgewright.runtime.detections import Detections

# NMS compares every pair, so past this many boxes it pays to take one class at a time.
_NMS_AT_ONCE = 300
# Soft-NMS's Gaussian, as in its paper (Bodla et al., 2017).
_SIGMA = 0.5


def nms(found: Detections, iou: float) -> np.ndarray:
    """Indexes, best first, of the boxes that no better box of their class overlaps by more than `iou`."""
    if len(found) < 2 or iou >= 1:
        return np.argsort(-found.scores, kind="stable")
    boxes = found.xyxy.astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    if len(found) <= _NMS_AT_ONCE and not _rounds():
        # Classes are moved far apart, so that one pass serves all.
        boxes[:, 0] += found.labels * 1e6
        return _greedy(boxes, found.scores, iou)
    order = np.argsort(found.labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(found.labels[order])) + 1)
    keep = np.sort(np.concatenate([rows[_greedy(boxes[rows], found.scores[rows], iou)] for rows in groups]))
    return keep[np.argsort(-found.scores[keep], kind="stable")]


def _greedy(xywh: np.ndarray, scores: np.ndarray, iou: float) -> np.ndarray:
    if _rounds():
        # Boxes are enlarged as far as 32 bits still hold a corner, and the sum of two areas.
        largest = (np.abs(xywh) * (1e-4, 1e-4, 1, 1)).max(initial=1e-9, where=np.isfinite(xywh))
        xywh = xywh * max(30_000 / largest, 1)
    return np.asarray(cv2.dnn.NMSBoxes(xywh.tolist(), scores.tolist(), 0.0, iou), np.intp).reshape(-1)


@functools.lru_cache(None)
def _rounds() -> bool:
    """Whether OpenCV's NMS rounds boxes to whole numbers, as 4.2's does."""
    return len(cv2.dnn.NMSBoxes([[0.0, 0.0, 10.4, 10.0], [0.0, 0.0, 5.0, 10.0]], [0.9, 0.8], 0.0, 0.49)) == 1


def soft_nms(found: Detections, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lower each score by its overlap with better boxes of its class, and drop a box that falls below its floor.

    Returns the indexes that stay, best first, and their new scores.
    """
    scores = found.scores.copy()
    sizes = areas(found.xyxy)
    keep = []
    for label in np.unique(found.labels):
        rows = np.flatnonzero(found.labels == label)
        while len(rows):
            best = rows[scores[rows].argmax()]
            keep.append(best)
            rows = rows[rows != best]
            shared = intersections(found.xyxy[best], found.xyxy[rows])
            scores[rows] *= np.exp(-((shared / (sizes[best] + sizes[rows] - shared)) ** 2) / _SIGMA)
            rows = rows[scores[rows] >= floors[rows]]
    order = np.array(keep, np.intp)[np.argsort(-scores[keep], kind="stable")]
    return order, scores[order]


def areas(xyxy: np.ndarray) -> np.ndarray:
    """The area of each box. It is never 0, so that it can divide."""
    return np.maximum((xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1]), 1e-9)


def intersections(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The area that one box shares with each of the others."""
    sides = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0)
    return sides[:, 0] * sides[:, 1]
