"""COCO's measures, computed so that a bootstrap can weigh pictures without matching boxes again."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.verify.metrics import weighted_ap
from edgewright.verify.metrics.masked import MaskScene
from edgewright.verify.metrics.matching import HIT, IGNORED, MISS, Scene, claim, envelope, overlap, sampled
from edgewright.verify.metrics.truth import Truth

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
SCORE_FLOOR = 0.01
WORKING_SCORE = 0.25
"""The score at which applications usually run."""
MAX_BOXES = 100
_SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}


def iou(a: np.ndarray, b: np.ndarray, crowd: np.ndarray | None = None) -> np.ndarray:
    """The IoU of each pair of boxes, as [len(a), len(b)]. Against a crowd, the share of `a` that lies inside it."""
    return overlap(a.astype(np.float64)[:, None], b.astype(np.float64)[None], crowd)


class Evaluation:
    """One detector's boxes, or its `masks`, matched by COCO's rules to the labels of the same pictures."""

    def __init__(self, found: Sequence[Detections], truths: Sequence[Truth], masks: bool = False) -> None:
        scene = MaskScene(found, truths) if masks else Scene(found, truths)
        self.scene = scene
        self.pictures = scene.pictures
        self.objects = np.bincount(scene.object_picture[~scene.crowd], minlength=self.pictures)
        self.classes = np.unique(scene.object_labels[~scene.crowd])
        self._ranks = scene.ranks()
        self._pairs = scene.pairs(self._ranks < MAX_BOXES, np.ones_like(scene.crowd), THRESHOLDS[0])
        self.outcomes = self._match(~scene.crowd, self._ranks < MAX_BOXES)
        """`HIT`, `MISS` or `IGNORED`, as [threshold, detection of `scene`]."""

    def curves(self) -> np.ndarray:
        """Precision in percent, as [class of `classes`, threshold, recall of `RECALLS`]."""
        return self._curves(self.outcomes, ~self.scene.crowd)

    def precision(self) -> np.ndarray:
        """AP in points, as [class of `classes`, threshold]."""
        return self.curves().mean(2)

    def summary(self, by_size: bool = True) -> dict[str, float | None]:
        """COCO's twelve figures in points, and None for a size that has no object."""
        scene = self.scene
        precision = self.precision()
        figures = {"AP": precision, "AP50": precision[:, 0], "AP75": precision[:, 5]}
        recalls = {f"AR{n}": self._recalls(self.outcomes, ~scene.crowd, n) for n in (1, 10, MAX_BOXES)}
        areas = scene.areas()
        for name, (low, high) in _SIZES.items():
            wanted = ~scene.crowd & (low <= scene.object_area) & (scene.object_area <= high) & by_size
            outcomes = self._match(wanted, (self._ranks < MAX_BOXES) & (low <= areas) & (areas <= high))
            figures[f"AP{name}"] = self._curves(outcomes, wanted)
            recalls[f"AR{name}"] = self._recalls(outcomes, wanted, MAX_BOXES)
        return {name: float(values.mean()) if values.size else None for name, values in {**figures, **recalls}.items()}

    def resampled_map(self, weights: np.ndarray) -> np.ndarray:
        """mAP in points for each row of `weights`, which says how many times each picture counts."""
        scene = self.scene
        by_picture = np.ascontiguousarray(weights.T, np.int32)
        total, present = np.zeros(len(weights)), np.zeros(len(weights))
        for label in self.classes:
            rows = scene.rows(label)
            objects = by_picture[scene.object_picture[(scene.object_labels == label) & ~scene.crowd]].sum(0)
            total += weighted_ap.average_precision(
                self.outcomes[:, rows], scene.picture[rows], by_picture, objects, RECALLS
            )
            present += objects > 0
        return 100 * total / np.maximum(present, 1)

    def found(self, score: float) -> np.ndarray:
        """A mask of the detections that have at least this score, and an object at IoU 0.5."""
        return (self.outcomes[0] == HIT) & (self.scene.scores >= score)

    def hits(self, score: float) -> np.ndarray:
        """For each picture, the labelled objects found at IoU 0.5 with at least this score."""
        return np.bincount(self.scene.picture[self.found(score)], minlength=self.pictures)

    def _match(self, wanted: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Best score first, each box takes the free object that it overlaps most, and a `wanted` one if it can.

        A box that takes nothing is a miss only if it is `counted`.
        """
        box, other, shared = self._pairs
        # pycocotools gives a tie to the later object.
        pairs = self._pairs.select(np.lexsort((-other, -shared, ~wanted[other], box)))
        # Each pair gets one bit for every threshold that its overlap reaches.
        won = claim(pairs, (1 << np.searchsorted(THRESHOLDS, pairs.overlap, side="right")) - 1, self.scene.crowd)
        outcomes = np.tile(np.where(counted, MISS, IGNORED).astype(np.int8), (len(THRESHOLDS), 1))
        for index, row in enumerate(outcomes):
            joined = pairs.select(np.flatnonzero(won & (1 << index)))
            row[joined.box] = np.where(wanted[joined.object], HIT, IGNORED)
        return outcomes

    def _curves(self, outcomes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        counts = self.scene.count(wanted)
        curves = [
            sampled(envelope(row), counts[label], RECALLS)
            for label in np.flatnonzero(counts).tolist()
            for row in outcomes[:, self.scene.rows(label)]
        ]
        return 100 * np.reshape(curves, (-1, len(THRESHOLDS), len(RECALLS)))

    def _recalls(self, outcomes: np.ndarray, wanted: np.ndarray, limit: int) -> np.ndarray:
        counts = self.scene.count(wanted)
        thresholds = (outcomes == HIT).sum(0, dtype=np.int8) * (self._ranks < limit)
        hits = np.bincount(self.scene.labels, thresholds, len(counts)) / len(THRESHOLDS)
        return 100 * hits[counts > 0] / counts[counts > 0]
