"""The drop in mAP that is to be expected of a candidate, with the reference's boxes as soft pseudo-labels.

Each of the reference's boxes is taken for an object, with a chance that grows with its score. A candidate loses by
lacking such boxes, by moving them, and by ranking doubtful ones above sure ones. The constants are fitted to the
engines of `benchmarks/loss_limit.py`, and docs/verdict.md tells how well they hold.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple, Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.verify.metrics.coco import SCORE_FLOOR
from edgewright.verify.metrics.matching import Pairs, Scene, claim
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.verdict.agreement import with_area
from edgewright.verify.verdict.bounds import Bootstrap, Estimate

FIT_ERROR = 0.45
"""The margin that the upper bound leaves for the error of the fit, as a share of the expected drop."""
# The lower bound leaves more. Rounding often swaps a box for another that is just as good, which only labels can tell.
_FIT_ERROR_BELOW = 0.6

_LEAST_OVERLAP = 0.4
# Even a right box is off by about this much in IoU, so a smaller move changes little.
_OWN_ERROR = 0.2
# A box whose score is within this factor of the reference's lowest may have been cut off there.
_NEAR_THE_FLOOR, _HIGHEST_FLOOR = 1.4, 0.25
# Scores that stop at a floor seem sharper than they are, by about this share for each unit of the floor.
_SHARPENED_BY_A_FLOOR = 1.4
# Faint boxes come and go without harm, so their net loss counts once more, at this weight.
_FAINT, _NET_LOSS_WEIGHT = 0.3, 0.5
# An engine loses about this share of the mAP that its loss among the sure boxes suggests.
_BORNE_OUT = 0.8
# Scores are ranked in bins of equal width in logits, so that a resample needs no sorting.
_SCORE_EDGES = 1 / (1 + np.exp(np.linspace(-3.5, 4.7, 48)))


class _View(NamedTuple):
    """One way to weigh boxes. Families of detectors differ in what a score means, so no single way suits them all."""

    slope: float
    offset: float
    """The log-odds that a box is an object are `slope` times those of its score, less this."""
    cost_of_a_move: float
    """The share of its worth that a box loses for each unit of IoU, beyond its own error."""
    trust_in_scores: float
    """The share of a change in a box's score that counts. Among sure boxes, the order matters less than it seems."""
    points: float
    """The mAP at stake in a detector of sharpness 0.5."""
    power: float
    """It grows with this power of the sharpness."""
    sharpness: tuple[float, float]
    """The range over which that was fitted."""

    def chance(self, scores: np.ndarray) -> np.ndarray:
        odds_against = 1 / np.clip(scores.astype(np.float64), 1e-6, 1 - 1e-6) - 1
        return 1 / (1 + math.exp(self.offset) * odds_against**self.slope)

    def at_stake(self, sharpness: float) -> float:
        return self.points * (float(np.clip(sharpness, *self.sharpness)) / 0.5) ** self.power


_SURE_BOXES = _View(
    slope=2.4, offset=2.9, cost_of_a_move=2.45, trust_in_scores=0.65, points=27, power=4.7, sharpness=(0.48, 0.6)
)
_ALL_BOXES = _View(
    slope=1, offset=0, cost_of_a_move=1.5, trust_in_scores=1, points=11.2, power=2.5, sharpness=(0.3, 0.6)
)


class PseudoLabels:
    """A reference's boxes, ready to score candidates on the same pictures."""

    def __init__(self, reference: Sequence[Detections], bootstrap: Bootstrap) -> None:
        self._bootstrap = bootstrap
        self._scores = np.concatenate([found.scores for found in reference], dtype=np.float64)
        self._truths = [Truth(with_area(found.xyxy), found.labels, np.zeros(len(found), bool)) for found in reference]
        self._picture = np.repeat(np.arange(len(reference)), [len(found) for found in reference])
        self._own = {
            view: self._average_precision(self._picture, self._scores, view.chance(self._scores))
            for view in (_SURE_BOXES, _ALL_BOXES)
        }
        self._floor = float(self._scores.min(initial=_HIGHEST_FLOOR))
        cut_off = _SHARPENED_BY_A_FLOOR * max(self._floor - SCORE_FLOOR, 0)
        self._sharpness = _self_weighted_mean(self._scores) * (1 - cut_off)
        # A strong detector is sure of its boxes. The cubes show that even if it gives many faint ones too.
        self.assumed_map = _SURE_BOXES.at_stake(max(self._sharpness, _self_weighted_mean(self._scores**3)))
        """The mAP that the reference's scores suggest."""

    def drop(self, candidate: Sequence[Detections]) -> np.ndarray:
        """For each resample, the points of mAP that the candidate is expected to lose."""
        scene = Scene([replace(found, xyxy=with_area(found.xyxy)) for found in candidate], self._truths)
        pairs = scene.pairs(np.ones(len(scene.scores), bool), ~scene.crowd, _LEAST_OVERLAP)
        similarity = pairs.overlap**2 * np.minimum(scene.scores[pairs.box], self._scores[pairs.object])
        pairs = pairs.select(np.argsort(-similarity, kind="stable"))
        pairs = pairs.select(claim(pairs, np.ones(len(similarity), np.int64), scene.crowd) > 0)
        sure = self._share_lost(_SURE_BOXES, scene, pairs)
        overall = self._share_lost(_ALL_BOXES, scene, pairs) + _NET_LOSS_WEIGHT * self._faint_share_lost(scene, pairs)
        return np.maximum(sure * _BORNE_OUT * self.assumed_map, overall * _ALL_BOXES.at_stake(self._sharpness))

    def _share_lost(self, view: _View, scene: Scene, pairs: Pairs) -> np.ndarray:
        """For each resample, the share of the reference's AP that the candidate lacks."""
        worth = np.where(scene.scores < _NEAR_THE_FLOOR * self._floor, view.chance(scene.scores), 0)
        moved = np.hypot(_OWN_ERROR, 1 - pairs.overlap) - _OWN_ERROR
        worth[pairs.box] = view.chance(self._scores[pairs.object]) * np.maximum(1 - view.cost_of_a_move * moved, 0)
        scores, before = scene.scores.astype(np.float64), self._scores[pairs.object]
        scores[pairs.box] = before + view.trust_in_scores * (scores[pairs.box] - before)
        lost = self._own[view] - self._average_precision(scene.picture, scores, worth)
        return np.maximum(lost, 0) / np.maximum(self._own[view], 1e-9)

    def _faint_share_lost(self, scene: Scene, pairs: Pairs) -> np.ndarray:
        """For each resample, the scores of the faint boxes that went, less those that came, as a share of all."""

        def unmatched(picture: np.ndarray, scores: np.ndarray, matched: np.ndarray) -> np.ndarray:
            faint = np.where(scores < _FAINT, scores, 0)
            faint[matched] = 0
            return self._total(picture, faint)

        net = unmatched(self._picture, self._scores, pairs.object) - unmatched(scene.picture, scene.scores, pairs.box)
        return np.maximum(net, 0) / np.maximum(self._total(self._picture, self._scores), 1e-9)

    def _total(self, picture: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._bootstrap.totals(np.bincount(picture, values, len(self._truths)))

    def _average_precision(self, picture: np.ndarray, scores: np.ndarray, worth: np.ndarray) -> np.ndarray:
        """For each resample, AP over all classes times the count of objects. A box is a hit with the chance `worth`."""
        shape = len(self._truths), len(_SCORE_EDGES) + 1
        cell = picture * shape[1] + np.digitize(scores, _SCORE_EDGES)
        boxes, hits = (
            self._bootstrap.totals(np.bincount(cell, weights, math.prod(shape)).reshape(shape).astype(np.float64))
            for weights in (None, worth)
        )
        precision = (hits.cumsum(1) - hits / 2) / np.maximum(boxes.cumsum(1) - boxes / 2, 1e-9)
        return (hits * precision).sum(1)


def with_fit_error(estimate: Estimate) -> Estimate:
    """With bounds that allow for the error of the fit as well as that of sampling."""
    value, sampling = estimate.value, estimate.high - estimate.value
    below, above = (math.hypot(sampling, share * value) for share in (_FIT_ERROR_BELOW, FIT_ERROR))
    return Estimate(value, value - below, value + above)


def _self_weighted_mean(values: np.ndarray) -> float:
    """That of a detector's scores is its sharpness."""
    return float((values**2).sum() / max(values.sum(), 1e-9))
