"""From a graph's logits to boxes. Only the cells that can reach the score are ever converted.

A graph gives, for each level, maps of [1, rows, columns, channels]:

    box{level}     for each anchor, the box's channels and then objectness, if the head has it
    class{level}   for each anchor, the class logits; or, in a sparse head, the features that they are computed from
    best{level}    the highest class logit, for heads without objectness
"""

from __future__ import annotations

import functools
import math
from typing import Mapping, NamedTuple

import cv2
import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.spec import Spec

# FastestDet's score is objectness ** 0.6 * class probability ** 0.4.
_OBJECTNESS_POWER = 0.6
# NMS compares every pair, so past this many boxes it pays to take one class at a time.
_NMS_AT_ONCE = 300


class _Level(NamedTuple):
    """Views of an engine's buffers, with one row for each anchor of each cell."""

    gate: np.ndarray
    box: np.ndarray
    classes: np.ndarray
    priors: np.ndarray
    """x and y of the cell in pixels, its stride twice, and the anchor's width and height."""
    weight: np.ndarray | None
    bias: np.ndarray | None


class Decoder:
    """Reads the output buffers of one session."""

    def __init__(self, spec: Spec, outputs: Mapping[str, np.ndarray], sparse: Mapping[str, np.ndarray]) -> None:
        self._spec = spec
        self._kind = spec.head.kind
        self._per_cell = spec.head.per_cell
        self._levels = []
        for index in range(len(spec.head.strides)):
            _, rows, columns, _ = outputs[f"box{index}"].shape
            count = rows * columns * self._per_cell
            box = outputs[f"box{index}"].reshape(count, -1)
            gate = outputs[f"best{index}"].reshape(-1) if self._kind == "gfl" else box[:, 4]
            weight, bias = sparse.get(f"weight{index}"), sparse.get(f"bias{index}")
            classes = outputs[f"class{index}"].reshape(count if weight is None else rows * columns, -1)
            self._levels.append(_Level(gate, box, classes, _priors(spec, index, rows, columns), weight, bias))

    def __call__(self, score: float) -> Detections:
        """Each cell's box and best class, where its score is at least `score`. Unsorted, in the window's pixels."""
        floor = _logit(score ** (1 / _OBJECTNESS_POWER) if self._kind == "fastestdet" else score)
        found = []
        for level in self._levels:
            rows = (level.gate >= floor).nonzero()[0]
            if len(rows):
                found.append((level.box.take(rows, 0), self._logits(level, rows), level.priors.take(rows, 0)))
        if not found:
            return Detections.empty()
        box, logits, priors = found[0] if len(found) == 1 else (np.concatenate(part) for part in zip(*found))
        labels = logits[:, : len(self._spec.names)].argmax(1)
        scores = self._scores(box, logits, logits[np.arange(len(labels)), labels])
        keep = (scores >= score).nonzero()[0]
        return Detections(self._boxes(box.take(keep, 0), priors.take(keep, 0)), scores[keep], labels[keep])

    def _logits(self, level: _Level, rows: np.ndarray) -> np.ndarray:
        if level.weight is None:
            return level.classes.take(rows, 0)
        cells, anchors = np.divmod(rows, self._per_cell)
        # One small product for each row: a single large one would wake BLAS threads, which then fight the engine's.
        logits = level.classes.take(cells, 0)[:, None].astype(np.float32, copy=False) @ level.weight + level.bias
        return logits.reshape(len(rows), self._per_cell, -1)[np.arange(len(rows)), anchors]

    def _scores(self, box: np.ndarray, logits: np.ndarray, best: np.ndarray) -> np.ndarray:
        if self._kind == "gfl":
            return _sigmoid(best)
        if self._kind == "fastestdet":
            inverse = np.exp(np.minimum(logits - best[:, None], 60)).sum(1)
            return _sigmoid(box[:, 4]) ** _OBJECTNESS_POWER * inverse ** (_OBJECTNESS_POWER - 1)
        return _sigmoid(box[:, 4]) * _sigmoid(best)

    def _boxes(self, box: np.ndarray, priors: np.ndarray) -> np.ndarray:
        point, stride, anchor = priors[:, :2], priors[:, 2:4], priors[:, 4:]
        if self._kind == "gfl":
            bins = box.reshape(len(box), 4, box.shape[1] // 4)
            odds = np.exp(bins - bins.max(2, keepdims=True))
            sides = odds @ np.arange(bins.shape[2], dtype=np.float32) / odds.sum(2)
            return np.concatenate((point - sides[:, :2] * stride, point + sides[:, 2:] * stride), 1)
        if self._kind == "yolox":
            offset, size = box[:, :2], np.exp(np.minimum(box[:, 2:4], 20))
        elif self._kind == "yolov5":
            twice = np.tanh(box[:, :4] * 0.5) + 1
            offset, size = twice[:, :2] - 0.5, twice[:, 2:] ** 2
        else:
            offset, size = np.tanh(box[:, :2]), _sigmoid(box[:, 2:4])
        centre, half = point + offset * stride, size * anchor * 0.5
        return np.concatenate((centre - half, centre + half), 1)


def nms(found: Detections, iou: float) -> np.ndarray:
    """Indexes, best first, of the boxes that no better box of their class overlaps by more than `iou`."""
    if len(found) < 2 or iou >= 1:
        return np.argsort(-found.scores, kind="stable")
    boxes = found.xyxy.astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    if len(found) <= _NMS_AT_ONCE:
        # Classes are moved far apart, so that one pass serves all.
        boxes[:, 0] += found.labels * 1e6
        return _greedy(boxes, found.scores, iou)
    order = np.argsort(found.labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(found.labels[order])) + 1)
    keep = np.sort(np.concatenate([rows[_greedy(boxes[rows], found.scores[rows], iou)] for rows in groups]))
    return keep[np.argsort(-found.scores[keep], kind="stable")]


def _greedy(xywh: np.ndarray, scores: np.ndarray, iou: float) -> np.ndarray:
    return np.asarray(cv2.dnn.NMSBoxes(xywh.tolist(), scores.tolist(), 0.0, iou), np.intp).reshape(-1)


@functools.lru_cache(maxsize=64)
def _priors(spec: Spec, level: int, rows: int, columns: int) -> np.ndarray:
    head = spec.head
    stride = head.strides[level]
    priors = np.full((rows, columns, head.per_cell, 6), stride, np.float32)
    priors[..., 0] = (np.arange(columns)[:, None] + head.offset) * stride
    priors[..., 1] = (np.arange(rows)[:, None, None] + head.offset) * stride
    if head.anchors:
        priors[..., 4:] = np.reshape(head.anchors[level], (-1, 2))
    return priors.reshape(-1, 6)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-x, 80)))


def _logit(probability: float) -> float:
    """A little low, so that rounding never hides a cell."""
    probability = min(max(probability, 1e-30), 1 - 1e-6)
    return math.log(probability / (1 - probability)) - 1e-3
