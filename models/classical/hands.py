"""What the hand detector learns beside its two part models: the colours of skin, and the second classifier."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import gaussian_filter

from edgewright.models.classical.svm import Svm
from edgewright.models.training.training_data import TrainingData
from edgewright.runtime.detections import Detections
from edgewright.runtime.hosts.classical import skin
from edgewright.runtime.hosts.classical.hands import LAYOUT, Hands
from edgewright.runtime.hosts.margins import as_scores
from edgewright.runtime.inference.nms import nms
from edgewright.verify.metrics.coco import iou

# This share of a box's side is left out at each edge, since the middle is mostly hand.
_EDGE = 0.25
# A proposal is a positive from the first IoU, and a negative below the second.
_WELL = 0.6
_FOUND = 0.5
_LEAST_SLOPE = 0.05
_NO_SKIN = np.array([1, 1, 0, 0], np.float32)
EVEN = np.array([0.5, 0.5, 0, 0, 0], np.float32)
"""The combination that is used where there are no examples to learn one from."""


def skin_colours(data: TrainingData, pictures: np.ndarray) -> np.ndarray:
    """The chance that a colour is from the middle of a hand's box, and not from outside all boxes, at even odds."""
    counts = np.zeros((2, skin.BINS**3))
    for picture in pictures:
        frame, truth = data[picture]
        colours = skin.colours(frame)
        outside = np.ones(frame.shape[:2], bool)
        for box, crowd in zip(truth.xyxy.clip(0, frame.shape[1::-1] * 2), truth.crowd):
            outside[_slices(box)] = False
            middle = colours[_slices(box + np.outer((1, -1), box[2:] - box[:2]).ravel() * _EDGE)].ravel()
            if len(middle) and not crowd:
                # Each hand counts once, whatever its size.
                counts[0] += np.bincount(middle, minlength=skin.BINS**3) / len(middle)
        counts[1] += np.bincount(colours[outside], minlength=skin.BINS**3)
    hand, other = (gaussian_filter(row.reshape(LAYOUT["skin"]) / max(row.sum(), 1), 0.7) for row in counts)
    # A colour that was hardly ever seen is not skin.
    return hand / (hand + other + 0.1 / skin.BINS**3)


def _slices(box: np.ndarray) -> tuple[slice, slice]:
    left, top, right, bottom = box.round().astype(int)
    return slice(top, bottom), slice(left, right)


def combination(program: Hands, data: TrainingData, pictures: np.ndarray) -> np.ndarray:
    """The second classifier. Weights and bias of an SVM on the program's own proposals."""
    if not len(pictures):
        return EVEN
    views = []
    for picture in pictures:
        frame, truth = data[picture]
        boxes, _, evidence = program.propose(frame)
        overlaps = iou(boxes, truth.xyxy, truth.crowd)
        fits = overlaps[:, ~truth.crowd].max(1, initial=0)
        counted = (fits >= _FOUND) | (overlaps < _FOUND).all(1)
        # Each picture also counts with no skin seen, as with a glove, or a tone or a light that the pictures lack.
        views += [(boxes[counted], rows[counted], fits[counted]) for rows in (evidence, evidence * _NO_SKIN)]
    _, evidence, fits = map(np.concatenate, zip(*views))
    # No source may count against its own evidence.
    ranking = _fitted(evidence[fits >= _WELL], evidence[fits < _FOUND], [0, 0, 0, -np.inf])
    if ranking is None:
        return EVEN
    # Near misses set that boundary, yet NMS removes them. The threshold is for the boxes that stay.
    margins = evidence @ ranking[:-1] + ranking[-1]
    stay = np.zeros(len(fits), bool)
    for (boxes, _, _), end in zip(views, np.cumsum([len(view[0]) for view in views])):
        rows = np.arange(end - len(boxes), end)
        stay[rows[nms(Detections(boxes, as_scores(margins[rows]), np.zeros_like(rows)), data.spec.iou)]] = True
    line = _fitted(margins[stay & (fits >= _FOUND), None], margins[stay & (fits < _FOUND), None], [_LEAST_SLOPE])
    return ranking if line is None else ranking * line[0] + [0, 0, 0, 0, line[1]]


def _fitted(positives: np.ndarray, negatives: np.ndarray, lower: list[float]) -> np.ndarray | None:
    if not len(positives) or not len(negatives):
        return None
    svm = Svm(len(lower), cost=1.0, lower=np.array(lower))
    svm.fit(positives, negatives)
    return np.append(svm.weights, svm.bias)
