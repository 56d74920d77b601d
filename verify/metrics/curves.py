"""Precision, recall and confusions at each score threshold. Boxes count as right at IoU 0.5."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np

from edgewright.verify.metrics.coco import THRESHOLDS, Evaluation
from edgewright.verify.metrics.matching import HIT, IGNORED, Scene, claim

BACKGROUND = "(background)"


@dataclass
class Point:
    """Keeping the boxes that have at least `score`. Precision, recall and F1 are in percent, and 0 with no box."""

    score: float
    precision: float
    recall: float
    f1: float
    false_per_picture: float


@dataclass
class Confusion:
    """How many objects of each class were found as each class."""

    names: list[str]
    """The classes that occur, and last the background."""
    counts: list[list[int]]
    """[labelled as][found as]"""


class Sweep:
    """The boxes of one class, or of all that have labelled objects, best score first."""

    def __init__(self, evaluation: Evaluation, label: int | None = None) -> None:
        scene = evaluation.scene
        if label is None:
            rows = np.flatnonzero(np.isin(scene.labels, evaluation.classes))
            rows = rows[np.argsort(-scene.scores[rows], kind="stable")]
            self.objects = int(evaluation.objects.sum())
        else:
            rows = np.r_[scene.rows(label)]
            self.objects = int((~scene.crowd[scene.object_labels == label]).sum())
        rows = rows[evaluation.outcomes[0, rows] != IGNORED]
        self._scores = scene.scores[rows].astype(np.float64)
        self._pictures = scene.pictures
        self._true = np.append(0, (evaluation.outcomes[0, rows] == HIT).cumsum())

    def at(self, scores: Sequence[float]) -> list[Point]:
        """The point at each of these score thresholds."""
        points = []
        for score, kept in zip(scores, np.searchsorted(-self._scores, np.negative(scores), side="right").tolist()):
            true = int(self._true[kept])
            precision, f1 = true / max(kept, 1), 2 * true / (kept + self.objects)
            false = (kept - true) / self._pictures
            points.append(Point(float(score), 100 * precision, 100 * true / self.objects, 100 * f1, false))
        return points

    def best(self) -> Point | None:
        """The threshold with the highest F1, or None if nothing is ever found."""
        if not self._true[-1]:
            return None
        # A threshold cannot part boxes of equal score.
        kept = np.flatnonzero(np.diff(self._scores, append=-np.inf)) + 1
        return self.at([self._scores[kept[np.argmax(self._true[kept] / (kept + self.objects))] - 1]])[0]

    def curve(self) -> list[Point]:
        """The points in steps of 0.01, or in 100 steps where scores leave the range from 0 to 1."""
        return self.at(np.linspace(self._scores.min(initial=0), self._scores.max(initial=1), 101).round(6).tolist())


def confusion(scene: Scene, names: Sequence[str], score: float) -> Confusion:
    """The confusion matrix of the boxes that have at least this score.

    Boxes take objects of their own class first, so that the diagonal agrees with recall, and then any other.
    """
    kept = scene.scores >= score
    pairs = scene.pairs(kept, np.ones_like(scene.crowd), THRESHOLDS[0], any_class=True)
    other_class = scene.labels[pairs.box] != scene.object_labels[pairs.object]
    crowd = scene.crowd[pairs.object]
    order = np.lexsort((-pairs.object, -pairs.overlap, crowd, pairs.box, -scene.scores[pairs.box], other_class))
    pairs = pairs.select(order[~(other_class & crowd)[order]])
    joined = pairs.select(claim(pairs, np.ones_like(pairs.box), scene.crowd) > 0)
    kept[joined.box] = False
    missed = ~scene.crowd
    joined = joined.select(missed[joined.object])
    missed[joined.object] = False
    # The background is the last class. One more entry of it, which is not counted, makes sure that it has a row.
    last = len(names)
    labelled = np.r_[scene.object_labels[joined.object], scene.object_labels[missed], np.full(kept.sum(), last), last]
    found = np.r_[scene.labels[joined.box], np.full(missed.sum(), last), scene.labels[kept], last]
    used, index = np.unique(np.r_[labelled, found], return_inverse=True)
    counts = np.zeros((len(used), len(used)), np.int64)
    np.add.at(counts, tuple(index.reshape(2, -1)[:, :-1]), 1)
    return Confusion([*(names[label] for label in used[:-1]), BACKGROUND], counts.tolist())
