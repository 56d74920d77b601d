"""Pairing detections with labelled objects, for a whole set of pictures at once."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.verify.metrics.truth import Truth

MISS, HIT, IGNORED = 0, 1, 2
# Overlaps are worked out for about this many pairs at a time, so that memory stays flat.
_PAIRS = 2**16


def area(xyxy: np.ndarray, margin: float = 0) -> np.ndarray:
    """The area of each box. `margin` lengthens each side."""
    return (xyxy[..., 2] - xyxy[..., 0] + margin) * (xyxy[..., 3] - xyxy[..., 1] + margin)


def overlap(a: np.ndarray, b: np.ndarray, inside: np.ndarray | None = None, margin: float = 0) -> np.ndarray:
    """IoU of boxes that broadcast. Where `inside`, the share of `a` that lies in `b`. `margin` lengthens each side."""
    width, height = (np.minimum(a[..., i + 2], b[..., i + 2]) - np.maximum(a[..., i], b[..., i]) for i in (0, 1))
    shared = np.maximum(width + margin, 0) * np.maximum(height + margin, 0)
    union = area(a, margin) + area(b, margin) - shared
    if inside is not None:
        union = np.where(inside, area(a, margin), union)
    return shared / np.maximum(union, 1e-300)


class Pairs(NamedTuple):
    """Rows of `Scene`'s detections and of its objects."""

    box: np.ndarray
    object: np.ndarray
    overlap: np.ndarray

    def select(self, index: np.ndarray) -> Pairs:
        """The pairs of a mask or an index array."""
        return Pairs(self.box[index], self.object[index], self.overlap[index])


class Scene:
    """All pictures' boxes in flat arrays. Detections are sorted by class, then best score first, then by picture."""

    def __init__(self, found: Sequence[Detections], truths: Sequence[Truth]) -> None:
        self.pictures = len(truths)
        scores, labels = np.concatenate([f.scores for f in found]), np.concatenate([f.labels for f in found])
        self.order = order = np.lexsort((-scores, labels))
        self.scores, self.labels = scores[order], labels[order].astype(np.int64)
        self.picture = np.repeat(np.arange(self.pictures), [len(boxes) for boxes in found])[order]
        self.xyxy = np.concatenate([f.xyxy for f in found], dtype=np.float64).take(order, 0)

        self.object_picture = np.repeat(np.arange(self.pictures), [len(truth.labels) for truth in truths])
        self.object_xyxy = np.concatenate([truth.xyxy for truth in truths], dtype=np.float64)
        self.object_labels = np.concatenate([truth.labels for truth in truths]).astype(np.int64)
        self.crowd, self.difficult, self.group = (_column(truths, n, False) for n in ("crowd", "difficult", "group"))
        declared = _column(truths, "area", np.nan)
        self.object_area = np.where(np.isnan(declared), area(self.object_xyxy).round(6), declared)
        self.class_count = int(max(self.labels.max(initial=0), self.object_labels.max(initial=0))) + 1

    def areas(self) -> np.ndarray:
        """The area of each detection, which sorts it into small, medium or large."""
        return area(self.xyxy).round(6)

    def rows(self, label: int) -> slice:
        """One class's detections."""
        return slice(*np.searchsorted(self.labels, [label, label + 1]))

    def count(self, objects: np.ndarray) -> np.ndarray:
        """How many of a mask's objects each class has."""
        return np.bincount(self.object_labels[objects], minlength=self.class_count)

    def ranks(self) -> np.ndarray:
        """Each detection's place among those of its class in its picture, from 0."""
        order = np.argsort(self.picture, kind="stable")
        key = (self.picture * self.class_count + self.labels)[order]
        index, ranks = np.arange(len(key)), np.empty(len(key), np.int64)
        ranks[order] = index - np.maximum.accumulate(index * (np.diff(key, prepend=-1) != 0))
        return ranks

    def pairs(
        self, boxes: np.ndarray, objects: np.ndarray, least: float, *, any_class: bool = False, margin: float = 0
    ) -> Pairs:
        """Those of two masks that share a picture and a class and overlap by at least `least`, by box and by object."""
        box_rows, object_rows = self._box_rows(boxes), np.flatnonzero(objects)
        # A box and an object can pair only if they have the same key.
        keys = self.picture[box_rows] * self.class_count
        object_keys = self.object_picture[object_rows] * self.class_count
        if not any_class:
            keys += self.labels[box_rows]
            object_keys += self.object_labels[object_rows]
        object_rows = object_rows[np.argsort(object_keys, kind="stable")]
        object_keys = np.sort(object_keys)
        first = np.searchsorted(object_keys, keys)
        counts = np.searchsorted(object_keys, keys, side="right") - first
        cuts = np.searchsorted(counts.cumsum(), np.arange(_PAIRS, counts.sum(), _PAIRS))
        parts = []
        for rows, start, count in zip(*(np.split(column, cuts) for column in (box_rows, first, counts))):
            box = np.repeat(rows, count)
            other = object_rows[np.arange(len(box)) + np.repeat(start + count - count.cumsum(), count)]
            inside = self.crowd[other] & ~self.difficult[other] if margin else self.crowd[other]
            shared = self._overlaps(box, other, inside, margin)
            parts.append(Pairs(box, other, shared).select(shared >= least))
        return Pairs(*map(np.concatenate, zip(*parts)))

    def _box_rows(self, boxes: np.ndarray) -> np.ndarray:
        """The rows of a mask over the detections, in the order in which their overlaps are computed."""
        return np.flatnonzero(boxes)

    def _overlaps(self, box: np.ndarray, other: np.ndarray, inside: np.ndarray, margin: float) -> np.ndarray:
        return overlap(self.xyxy.take(box, 0), self.object_xyxy.take(other, 0), inside, margin)


def claim(pairs: Pairs, matchings: np.ndarray, endless: np.ndarray) -> np.ndarray:
    """Go through the pairs in order, and join each box and object that are both still free.

    Each bit of a pair's `matchings` is a matching of its own, such as one IoU threshold, so that one pass settles them
    all. Returns the bits that each pair won. An object of the mask `endless` is never used up.
    """
    boxes, objects = [0] * (int(pairs.box.max(initial=0)) + 1), [0] * len(endless)
    reusable = endless.tolist()
    won = []
    for box, other, bits in zip(pairs.box.tolist(), pairs.object.tolist(), matchings.tolist()):
        bits &= ~(boxes[box] | objects[other])
        won.append(bits)
        if bits:
            boxes[box] |= bits
            if not reusable[other]:
                objects[other] |= bits
    return np.array(won, np.int64)


def envelope(outcomes: np.ndarray) -> np.ndarray:
    """At each hit of one class's ranked outcomes, the best precision at that recall or a higher one."""
    judged = np.flatnonzero(outcomes[outcomes != IGNORED] == HIT) + 1
    return np.maximum.accumulate((np.arange(1, len(judged) + 1) / judged)[::-1])[::-1]


def sampled(precision: np.ndarray, objects: int, recalls: np.ndarray) -> np.ndarray:
    """An envelope at these recalls, and 0 at those that it never reaches."""
    return np.append(precision, 0)[np.searchsorted(np.arange(1, len(precision) + 1) / objects, recalls)]


def _column(truths: Sequence[Truth], name: str, default: float) -> np.ndarray:
    values = [getattr(truth, name) for truth in truths]
    if all(value is None for value in values):
        return np.full(sum(len(truth.labels) for truth in truths), default)
    filled = [np.full(len(truth.labels), default) if v is None else v for truth, v in zip(truths, values)]
    return np.concatenate(filled).astype(type(default))
