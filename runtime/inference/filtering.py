"""Which of a frame's boxes an application wants."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Iterable, Mapping, Sequence, Union

import numpy as np

from edgewright.runtime.detections import Detections, labels_of
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.nms import nms, soft_nms

SCORE = 0.25
OTHERS = "*"

Score = Union[float, Mapping[str, float], Mapping[int, float]]
Classes = Union[str, Iterable[Union[str, int]]]


@dataclass(frozen=True)
class FilterOptions:
    """The application's options for scores, classes and NMS. Classes stay named, so they outlast a reload."""

    score: Score = SCORE
    iou: float | None = None
    classes: tuple[str | int, ...] | None = None
    agnostic: bool = False
    soft: bool = False

    def overridden(self, score: Score | None, classes: Classes | None) -> FilterOptions:
        """A copy with another score and other classes. None keeps the present value."""
        options = self if score is None else replace(self, score=score)
        if classes is None:
            return options
        return replace(options, classes=(classes,) if isinstance(classes, (str, int)) else tuple(classes))


class BoxFilter:
    """Applies `FilterOptions` to boxes. The options are checked against one bundle's classes."""

    def __init__(self, options: FilterOptions, names: Sequence[str]) -> None:
        self.options = options
        self.iou = None if options.iou is None else _fraction("iou", options.iou)
        scores: dict = dict(options.score) if isinstance(options.score, Mapping) else {OTHERS: options.score}
        self._floors = np.full(len(names), _fraction("score", scores.pop(OTHERS, SCORE)))
        for key, score in scores.items():
            self._floors[labels_of(key, names)] = _fraction("score", score)
        if options.classes is not None:
            wanted = [label for key in options.classes for label in labels_of(key, names)]
            if not wanted:
                raise InputError("classes is empty, so nothing would be found; leave it out to keep all")
            self._floors[np.isin(np.arange(len(names)), wanted, invert=True)] = np.inf
        self.floor = float(self._floors.min())
        """The lowest score that any class keeps."""
        across_classes = options.agnostic and len(names) > 1
        self.plain = not (across_classes or options.soft) and self.floor == self._floors.max()
        """Whether this is one score and ordinary NMS, which a pipeline applies by itself."""
        self._floors = self._floors.astype(np.float32)

    def select(self, found: Detections, iou: float) -> Detections:
        """The boxes that stay, best first. Unwanted ones are dropped before NMS, so that they suppress nothing."""
        found = found[found.scores >= self._floors[found.labels]]
        rivals = self.rivals(found)
        if not self.options.soft:
            return found[nms(rivals, iou)]
        keep, scores = soft_nms(rivals, self._floors[found.labels])
        return replace(found[keep], scores=scores)

    def rivals(self, found: Detections) -> Detections:
        """The same boxes, labelled so that those which may suppress each other share a label."""
        return replace(found, labels=np.zeros_like(found.labels)) if self.options.agnostic else found


def _fraction(name: str, value: object) -> float:
    if not isinstance(value, (int, float, np.number)) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {value!r}")
    return float(value)
