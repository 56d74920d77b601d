"""Proposals by OpenCV's selective search, in bounded time and in an order that depends only on the frame."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from edgewright.runtime.hosts.base import Threads
from edgewright.runtime.hosts.opencv import contrib
from edgewright.runtime.inference.nms import areas

MAX_SIDE, MAX_PROPOSALS = 512, 5000
_SPACES = (cv2.COLOR_BGR2HSV, cv2.COLOR_BGR2Lab)
# Texture is left out: it takes half as long again, and finds no more.
_SIMILARITIES = (("Color", "Size", "Fill"), ("Size", "Fill"))
_BLUR, _SCALE = 0.5, 50
_ALIKE, _BLOCK = 0.7, 64


def segmentation() -> Any:
    """OpenCV's segmentation module. Raises a MissingExtraError if this build has none."""
    return contrib("ximgproc.segmentation")


def regions(frame: np.ndarray, side: int, threads: Threads | None = None) -> np.ndarray:
    """The box of every region, in whole pixels, from a search of the frame shrunk to `side`. Least area first."""
    size = np.array(frame.shape[1::-1])
    shrunk = np.maximum(1, (size * min(1, side / size.max())).round().astype(int))
    small = cv2.resize(frame, tuple(shrunk.tolist()), interpolation=cv2.INTER_AREA)
    # The colour spaces are independent, and OpenCV would search them one after the other.
    found = (threads or Threads()).map(lambda space: _searched(cv2.cvtColor(small, space), side), _SPACES)
    corners = np.concatenate(list(found)).cumsum(1) * size / shrunk
    # OpenCV shuffles them with C's rand(). Only the set can be relied on.
    xyxy = np.unique(corners.round().reshape(-1, 4).astype(np.float32), axis=0)
    return xyxy[np.argsort(areas(xyxy), kind="stable")]


def _searched(picture: np.ndarray, side: int) -> np.ndarray:
    """[box, 2, 2]: a corner and a size."""
    cv = segmentation()
    search = cv.createSelectiveSearchSegmentation()
    search.addImage(picture)
    # The least size of a segment bounds their number, whose square is the cost of grouping them.
    search.addGraphSegmentation(cv.createGraphSegmentation(_BLUR, _SCALE, side // 10))
    for names in _SIMILARITIES:
        blend = cv.createSelectiveSearchSegmentationStrategyMultiple()
        for name in names:
            blend.addStrategy(getattr(cv, f"createSelectiveSearchSegmentationStrategy{name}")(), 1.0)
        search.addStrategy(blend)
    return np.reshape(search.process(), (-1, 2, 2))


def likeliest(xyxy: np.ndarray, count: int) -> np.ndarray:
    """Indexes of up to `count` of the `regions`, best first, no two much alike.

    An object stands out in both colour spaces and through several merges, so its box has many near twins.
    """
    xywh = np.concatenate((xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]), 1)
    kept = cv2.dnn.NMSBoxes(xywh.tolist(), _support(xyxy).tolist(), 0.0, _ALIKE)
    return np.asarray(kept, np.intp).reshape(-1)[:count]


def _support(xyxy: np.ndarray) -> np.ndarray:
    """Each box's sum of IoU to the fourth with all others. Those of under half or over twice its area hardly count."""
    sizes = areas(xyxy)
    support = np.empty(len(xyxy), np.float32)
    left, top, right, bottom = np.ascontiguousarray(xyxy.T)
    for start in range(0, len(xyxy), _BLOCK):
        own = slice(start, start + _BLOCK)
        near = slice(*np.searchsorted(sizes, (sizes[start] / 2, sizes[own][-1] * 2)))
        across, down = (
            np.maximum(np.minimum(high[own, None], high[near]) - np.maximum(low[own, None], low[near]), 0)
            for low, high in ((left, right), (top, bottom))
        )
        shared = across * down
        support[own] = np.square(np.square(shared / (sizes[own, None] + sizes[near] - shared))).sum(1)
    return support
