"""The drop in mAP that is to be expected of a candidate, with the reference's boxes as soft pseudo-labels.

Each of the reference's boxes is taken for an object, with a chance that grows with its score. A candidate loses by
lacking such boxes, by moving them, and by ranking doubtful ones above sure ones. As in true mAP, small changes cost
next to nothing. `benchmarks/loss_limit.py` fits the constants, and docs/verdict.md tells how well they hold.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.verify.metrics.matching import Scene, claim
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.verdict.agreement import with_area
from edgewright.verify.verdict.bounds import Bootstrap, Estimate

FIT_ERROR = 0.45
"""The margin that the upper bound leaves for the error of the fit, as a share of the expected drop."""
# The lower bound leaves more. Rounding often swaps a box for another that is just as good, which only labels can tell.
_FIT_ERROR_BELOW = 0.6

# The log-odds that a box is an object are so many times those of its score, less an offset.
_SLOPE, _OFFSET = 1.2, 1.9
# Even a right box is off by about this much in IoU, so a smaller move changes little. A larger one costs the box this
# share of its worth for each unit of IoU.
_OWN_ERROR, _COST_OF_A_MOVE = 0.15, 1.8
_LEAST_OVERLAP = 0.4
# A detector is assumed to score this mAP times a power of its sharpness, which is held within bounds.
_MAP_AT_FULL_SHARPNESS, _SHARPNESS_POWER, _SHARPNESS_BOUNDS = 160.0, 2.4, (0.33, 0.6)
# Under this many points, most of the difference is boxes that flicker without harm.
_FLICKER = 0.46
# A box whose score is within this factor of the reference's lowest may have been cut off there.
_NEAR_THE_FLOOR, _HIGHEST_FLOOR = 1.4, 0.25
# Scores are ranked in bins of equal width in logits, so that a resample needs no sorting.
_SCORE_EDGES = 1 / (1 + np.exp(np.linspace(-3.5, 4.7, 48)))


class PseudoLabels:
    """A reference's boxes, ready to score candidates on the same pictures."""

    def __init__(self, reference: Sequence[Detections], draws: Bootstrap) -> None:
        self._draws, self._scores = draws, np.concatenate([found.scores for found in reference], dtype=np.float64)
        self._truths = [Truth(with_area(found.xyxy), found.labels, np.zeros(len(found), bool)) for found in reference]
        picture = np.repeat(np.arange(len(reference)), [len(found) for found in reference])
        self._chance = _chance(self._scores)
        self._own = self._average_precision(picture, self._scores, self._chance)
        # A strong detector is sure of its boxes. The cubes show that even if it gives many faint ones too.
        sharpness = np.maximum(self._sharpness(picture, self._scores), self._sharpness(picture, self._scores**3))
        self.assumed_map = _MAP_AT_FULL_SHARPNESS * sharpness.clip(*_SHARPNESS_BOUNDS) ** _SHARPNESS_POWER
        """For each draw, the mAP that the reference is taken to have."""

    def drop(self, candidate: Sequence[Detections]) -> np.ndarray:
        """For each draw, the points of mAP that the candidate is expected to lose."""
        scene = Scene([replace(found, xyxy=with_area(found.xyxy)) for found in candidate], self._truths)
        pairs = scene.pairs(np.ones(len(scene.scores), bool), ~scene.crowd, _LEAST_OVERLAP)
        likeness = pairs.overlap**2 * np.minimum(scene.scores[pairs.box], self._scores[pairs.object])
        pairs = pairs.select(np.argsort(-likeness, kind="stable"))
        pairs = pairs.select(claim(pairs, np.ones(len(likeness), np.int64), scene.crowd) > 0)
        moved = np.hypot(_OWN_ERROR, 1 - pairs.overlap) - _OWN_ERROR
        worth = np.where(
            scene.scores < _NEAR_THE_FLOOR * self._scores.min(initial=_HIGHEST_FLOOR), _chance(scene.scores), 0
        )
        worth[pairs.box] = self._chance[pairs.object] * np.maximum(1 - _COST_OF_A_MOVE * moved, 0)
        lost = self._own - self._average_precision(scene.picture, scene.scores, worth)
        points = self.assumed_map * np.maximum(lost, 0) / np.maximum(self._own, 1e-9)
        return points**2 / (points + _FLICKER)

    def _sharpness(self, picture: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each draw, the mean of the boxes' values, each weighted by itself."""
        total, squares = (self._draws.totals(np.bincount(picture, x, len(self._truths))) for x in (values, values**2))
        return squares / np.maximum(total, 1e-9)

    def _average_precision(self, picture: np.ndarray, scores: np.ndarray, worth: np.ndarray) -> np.ndarray:
        """For each draw, AP over all classes times the count of objects. A box is a hit with the chance `worth`."""
        shape = len(self._truths), len(_SCORE_EDGES) + 1
        cell = picture * shape[1] + np.digitize(scores, _SCORE_EDGES)
        boxes, hits = (
            self._draws.totals(np.bincount(cell, weights, math.prod(shape)).reshape(shape).astype(np.float64))
            for weights in (None, worth)
        )
        precision = (hits.cumsum(1) - hits / 2) / np.maximum(boxes.cumsum(1) - boxes / 2, 1e-9)
        return (hits * precision).sum(1)


def with_fit_error(estimate: Estimate) -> Estimate:
    """With bounds that allow for the error of the fit as well as that of sampling."""
    value, sampling = estimate.value, estimate.high - estimate.value
    below, above = (math.hypot(sampling, share * value) for share in (_FIT_ERROR_BELOW, FIT_ERROR))
    return Estimate(value, value - below, value + above)


def _chance(scores: np.ndarray) -> np.ndarray:
    """That a box with each score is an object."""
    scores = np.clip(scores.astype(np.float64), 1e-6, 1 - 1e-6)
    return 1 / (1 + np.exp(_OFFSET) * (1 / scores - 1) ** _SLOPE)
