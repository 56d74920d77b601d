"""HOG with a linear SVM for each class. OpenCV computes the features, once for all classes.

Its own `detectMultiScale` is not called: under threads, that can give one window the margin of another.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Mapping

import cv2
import numpy as np

from edgewright.runtime.bundle.fields import checked
from edgewright.runtime.detections import Detections
from edgewright.runtime.hosts.base import Program, Stage, within
from edgewright.runtime.hosts.classical.gradients import CELL, DEPTH, MAX_BLOCKS, Level, Shape, levels, margins
from edgewright.runtime.hosts.margins import as_margin, as_scores
from edgewright.runtime.hosts.opencv import contrib
from edgewright.runtime.inference.nms import nms
from edgewright.runtime.spec import Spec

FINEST, STEP, IOU = 0.5, 2 ** (1 / 6), 0.3
PYRAMID = FINEST, STEP, 2 * CELL
# The defaults of OpenCV's `detectMultiScale`.
_STOCK_PYRAMID, _ALIKE, _LEAST_GROUP = (1.0, 1.05, 0), 0.2, 3
# A window that OpenCV would not report keeps this share of its score, which puts it under the default threshold.
_LONE = 0.249
# The best of a frame. Grouping and NMS compare every pair.
_MAX_WINDOWS = 5000


@dataclass(frozen=True)
class Options:
    """The settings of a HOG detector, as its spec stores them."""

    stock: bool = False
    """Search and group as OpenCV does."""


class Hog(Program):
    """Slides each class's window over a pyramid, whose levels are searched in parallel."""

    def __init__(self, spec: Spec, stages: Mapping[str, Stage], tables: Mapping[str, np.ndarray]) -> None:
        super().__init__(spec, stages, tables)
        contrib("HOGDescriptor")
        self._stock = checked(Options(**self.options)).stock
        count = len(spec.names)
        for name, size in (("weights", (count, MAX_BLOCKS * DEPTH)), ("bias", (count,)), ("shapes", (count, 5))):
            if tables[name].shape != size or tables[name].dtype != np.float32 or not (abs(tables[name]) < 1e6).all():
                raise ValueError(f"its {name} have the wrong shape, or are out of range")
        assert spec.host
        self._shapes: dict[int, Shape] = {}
        for label, (rows, columns, *rest) in enumerate(tables["shapes"].tolist()):
            shape = Shape(int(rows), int(columns), *rest)
            # A class that had no examples has no window.
            if not any(shape) or (spec.host.labels and spec.host.labels[label] < 0):
                continue
            if min(shape[:4]) < 1 or shape.rows * shape.columns > MAX_BLOCKS or shape.finest < FINEST:
                raise ValueError(f"the window of class {label} is out of range")
            self._shapes[label] = shape
        if self._stock and count > 1:
            raise ValueError("OpenCV's grouping is for one class")

    def find(self, frame: np.ndarray, score: float) -> Detections:
        frame, back = within(frame, self.spec.input)
        search = partial(self._search, frame, self._least_margin(score))
        pyramid = levels(frame, list(self._shapes.values()), *(_STOCK_PYRAMID if self._stock else PYRAMID))
        parts = self.threads.map(search, pyramid)
        # Until here, scores are margins.
        found = Detections.join([part for level in parts for part in level])[:_MAX_WINDOWS]
        found = _as_opencv(found) if self._stock else replace(found, scores=as_scores(found.scores))
        return replace(found, xyxy=found.xyxy * np.tile(back, 2))[found.scores >= score]

    def _least_margin(self, score: float) -> float:
        """The lowest margin of a window that can contribute to a box of this score."""
        if not self._stock:
            return as_margin(score)
        # OpenCV groups all the windows with a margin of 0 or more.
        return min(0, as_margin(score / _LONE)) if score < _LONE else 0

    def _search(self, frame: np.ndarray, least: float, level: Level) -> list[Detections]:
        grid = level.blocks(frame)
        parts = []
        for label, shape in self._shapes.items():
            if level.scale < shape.finest:
                continue
            values = margins(grid, shape, self.tables["weights"][label], self.tables["bias"][label])
            hits = values >= least
            if not hits.any():
                continue
            if self._stock:
                x, y = np.nonzero(hits)
                corners = np.rint(np.column_stack((x, y)) * CELL * level.scale)
                xyxy = np.hstack((corners, corners + np.rint(shape.window * level.scale)))
            else:
                # NMS would drop a window whose neighbour is better.
                x, y = np.nonzero(hits & (values >= cv2.dilate(values, None)))
                xyxy = level.boxes(shape, x, y)
            parts.append(Detections(xyxy.astype(np.float32), values[x, y], np.full(len(x), label, np.int64)))
        return parts


def _as_opencv(windows: Detections) -> Detections:
    """OpenCV's boxes, and below them the best of the windows that lie elsewhere."""
    groups = _grouped(windows[windows.scores >= 0])
    lone = replace(windows, scores=as_scores(windows.scores) * np.float32(_LONE))
    both = Detections.join([replace(groups, scores=as_scores(groups.scores)), lone])
    return both[np.union1d(np.arange(len(groups)), nms(both, IOU))]


def _grouped(windows: Detections) -> Detections:
    """The mean of each chain of like windows, with the margin of its best. They come best first."""
    if len(windows) < _LEAST_GROUP:
        return windows[:0]
    corners = windows.xyxy.astype(np.int16)
    sides = corners[:, 2:] - corners[:, :2]
    # The tenth is half of `_ALIKE`, in whole numbers.
    reach = (np.minimum.outer(sides[:, 0], sides[:, 0]) + np.minimum.outer(sides[:, 1], sides[:, 1])) // 10
    ones, others = np.nonzero(np.all([abs(np.subtract.outer(edge, edge)) <= reach for edge in corners.T], 0))
    heads, starts = np.arange(len(windows)), np.searchsorted(ones, np.arange(len(windows)))
    while ((lower := np.minimum.reduceat(heads[others], starts)) < heads).any():
        heads = lower[lower]
    best, members, counts = np.unique(heads, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(members, values) for values in (*corners.T[:2], *sides.T)])
    means = np.rint(sums * (1 / counts[:, None]))
    large = counts >= _LEAST_GROUP
    xywh, best, counts = means[large], best[large], counts[large]
    xyxy = np.hstack((xywh[:, :2], xywh[:, :2] + xywh[:, 2:]))
    slack = np.rint(xywh[:, 2:] * _ALIKE)
    # A group that lies inside one of more windows is dropped.
    inside = ((xyxy[:, None, :2] >= xyxy[:, :2] - slack) & (xyxy[:, None, 2:] <= xyxy[:, 2:] + slack)).all(2)
    return replace(windows[best], xyxy=xyxy.astype(np.float32))[~(inside & (counts > counts[:, None])).any(1)]


PROGRAM = Hog
