"""Confidence bounds on the difference between two detectors, from a paired bootstrap over pictures."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from edgewright.verify.metrics.coco import Evaluation

RESAMPLES = 1000


class Estimate(NamedTuple):
    """A value with one-sided 95% bounds."""

    value: float
    low: float
    high: float

    def times(self, factor: float) -> Estimate:
        """The estimate with its value and bounds multiplied."""
        return Estimate(self.value * factor, self.low * factor, self.high * factor)

    def pooled(self, other: Estimate) -> Estimate:
        """The mean of two independent estimates of one value, each weighted by its precision."""
        mine, theirs = (self.high - self.value) ** 2, (other.high - other.value) ** 2
        weight = theirs / (mine + theirs) if mine + theirs else 0.5
        value = weight * self.value + (1 - weight) * other.value
        margin = math.sqrt(weight * mine)
        return Estimate(value, value - margin, value + margin)


class Bootstrap:
    """Resamples of a set of pictures. Those of one resampling group are drawn together."""

    def __init__(self, groups: Sequence[int]) -> None:
        self.group = np.unique(groups, return_inverse=True)[1]
        self.count = int(self.group.max()) + 1
        random = np.random.default_rng(0)
        # The first row is the sample itself.
        self._weights = np.ones((RESAMPLES + 1, len(self.group)), np.int32)
        for row, picks in zip(self._weights[1:], random.integers(self.count, size=(RESAMPLES, self.count), dtype="i4")):
            row[:] = np.bincount(picks, minlength=self.count)[self.group]

    def estimate(self, values: np.ndarray, widening: float = 1.0) -> Estimate:
        """Bounds from the sample's value, `values[0]`, and its resamples. Student's t matters on few pictures."""
        freedom = max(self.count - 1, 1)
        t = 1.645 + 1.524 / freedom + 1.42 / freedom**2
        margin = widening * t * math.sqrt(self.count / freedom) * float(values[1:].std(ddof=1))
        return Estimate(float(values[0]), float(values[0]) - margin, float(values[0]) + margin)

    def percent(self, part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        """For each resample, `part` as a percentage of `whole`. Both have a count for each picture."""
        return 100 * (self._weights @ part) / np.maximum(self._weights @ whole, 1)

    def totals(self, rows: np.ndarray) -> np.ndarray:
        """For each resample, the sum of an array that has a row for each picture."""
        return self._weights.astype(rows.dtype) @ rows

    def map_drop(self, first: Evaluation, second: Evaluation) -> tuple[float, float, Estimate]:
        """Each side's mAP, and the first less the second."""
        before, after = first.resampled_map(self._weights), second.resampled_map(self._weights)
        # A bootstrap shows only about three quarters of the spread that comes from classes with one or two pictures.
        scene = first.scene
        pairs = np.unique((scene.object_labels * self.count + self.group[scene.object_picture])[~scene.crowd])
        pictures = np.unique(pairs // self.count, return_counts=True)[1]
        widening = 1 + 0.3 * math.sqrt((pictures <= 2).sum() / max(len(pictures), 1))
        return float(before[0]), float(after[0]), self.estimate(before - after, widening)

    def recall_loss(self, first: Evaluation, second: Evaluation, score: float) -> Estimate:
        """How many percent fewer objects the second finds."""
        hits = first.hits(score)
        return self.estimate(self.percent(hits - second.hits(score), hits))
