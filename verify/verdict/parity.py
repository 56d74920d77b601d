"""The verdict: does a candidate find what the reference finds? docs/verdict.md gives the reasons for each rule."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from edgewright.runtime.bundle.parity import BLIND_REFERENCE, FEW_PICTURES, LOSS, Parity
from edgewright.runtime.detections import Detections
from edgewright.verify.metrics import landmarks
from edgewright.verify.metrics.coco import WORKING_SCORE
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.verdict import expected, slices
from edgewright.verify.verdict.agreement import CONFIDENT
from edgewright.verify.verdict.bounds import Estimate
from edgewright.verify.verdict.labels import LabelFit, label_fit
from edgewright.verify.verdict.losses import MIN_GROUPS, MIN_MAP, Loss, Measure, Sides, verdict_on

__all__ = ["CONFIDENT", "WORKING_SCORE", "judge", "lost"]

_MIN_BOXES = 15
# No one is advised to gather more pictures than this, or than so many times as they have.
_MOST_PICTURES, _MOST_GROWTH = 2000, 5


def lost(parity: Parity) -> bool:
    """Whether accuracy is what kept it from passing, and not too few pictures or a blind reference."""
    return parity.verdict == "fail" or parity.cause == LOSS


def judge(
    reference: Sequence[Detections],
    candidate: Sequence[Detections],
    truths: Sequence[Truth] | None,
    groups: Sequence[int],
    names: Sequence[str],
    max_drop: float,
    second_try: bool = False,
    *,
    sizes: Sequence[tuple[int, int]] | None = None,
) -> Parity:
    """The verdict on a candidate, from what it and the reference find in each picture, and any labels.

    `groups` has each picture's resampling group. A `second_try` on them needs 99% confidence to pass. `sizes` has
    the width and height of each picture as it was judged; without it, the frame is as large as the boxes reach.
    """
    sides = Sides(reference, candidate, reference, truths, groups, max_drop)
    parity = Parity()
    # The ratio of Student's t at 99% to that at 95%.
    caution = 1.414 + 1.15 / max(sides.bootstrap.count - 1, 1) if second_try else 1.0
    fit = None if truths is None else label_fit(sides.boxes[0], sides.pseudo_labels.assumed_map)
    losses = [_boxes(parity, sides, fit, caution)]
    faults = sides.fewer_right(sides.boxes) if fit else []
    if not (faults or (fit and fit.good)):
        faults = sides.fewer_boxes()
    faults += sides.more_boxes()
    faults += slices.local_faults(reference, candidate, sides.bootstrap.group, sizes or _extents(reference))
    gone = sides.classes_lost(names)
    if any(found.size for found in reference):
        losses.append(_masks(parity, sides))
        if sides.masks and losses[-1].measure is Measure.MASK_MAP:
            faults += sides.fewer_right(sides.masks, "masks are right")
        gone = gone or sides.classes_lost(names, masks=True)
    if landmarks.points_of(reference):
        losses.append(_landmarks(parity, sides))

    _conclude(parity, sides, losses, faults + gone, caution)
    if fit and not fit.good and parity.cause in (None, LOSS):
        parity.reasons.append(f"the labels fit the reference poorly, so they count towards no pass: {fit}")
    return parity


def _conclude(parity: Parity, sides: Sides, losses: list[Loss], faults: list[str], caution: float) -> None:
    """Fill in the verdict, its cause and its reasons."""
    confident = sum(int((found.scores >= CONFIDENT).sum()) for found in sides.reference)
    count = sides.bootstrap.count
    unconfirmed = parity.reference_map is not None and parity.reference_map < MIN_MAP
    parity.verdict = verdict_on([_cautious(loss, caution) for loss in losses], faults)
    if count < MIN_GROUPS:
        parity.verdict, parity.cause = "inconclusive", FEW_PICTURES
        parity.reasons = [
            f"a verdict needs at least {MIN_GROUPS} different pictures or blocks of video, and has {count}"
        ]
    elif confident < _MIN_BOXES or (unconfirmed and parity.verdict != "fail"):
        parity.verdict, parity.cause = "inconclusive", BLIND_REFERENCE
        if parity.reference_map is None:
            found, suspects = f"{confident} confident boxes", "the spec and the pictures"
        else:
            found, suspects = f"{confident} confident boxes, mAP {parity.reference_map:.1f}", "the spec and the labels"
        parity.reasons = [f"the reference itself finds almost nothing ({found}): check {suspects}"]
    elif parity.verdict == "fail":
        parity.cause = LOSS
        parity.reasons = [*(_describe(loss, sides) for loss in losses if loss.past), *faults]
    elif parity.verdict == "inconclusive":
        doubtful = [loss for loss in losses if not _cautious(loss, caution).within]
        parity.cause = LOSS
        parity.reasons = [_doubt(loss, sides, caution) for loss in doubtful]


def _boxes(parity: Parity, sides: Sides, fit: LabelFit | None, caution: float) -> Loss:
    """Fill in the figures on boxes, and return the loss that decides."""
    disagreement = sides.bootstrap.estimate(sides.disagreement(sides.new))
    parity.disagreement, parity.disagreement_interval = disagreement.value, _never_negative(disagreement)
    loss = sides.expected_drop()
    if fit:
        labelled = sides.map_drop()
        parity.labels_fit = bool(fit.good)
        parity.reference_map, parity.map = labelled.before, labelled.after
        parity.drop, *parity.drop_interval = labelled.estimate
        loss = _weighed(loss, labelled, fit, caution)
    parity.loss, *parity.loss_interval = loss.estimate
    return loss


def _weighed(unlabelled: Loss, labelled: Loss, fit: LabelFit, caution: float) -> Loss:
    """The loss by both kinds of evidence. Labels take a pass away only if they give good reason to doubt it."""
    unlabelled = unlabelled._replace(estimate=unlabelled.estimate.times(fit.surprise))
    drop, limit = labelled.estimate, labelled.limit
    choices = [unlabelled]
    if labelled.past:
        return labelled
    if fit.good:
        alone = labelled._replace(estimate=drop.times(fit.understatement))
        both = labelled._replace(measure=Measure.ALL_EVIDENCE, estimate=alone.estimate.pooled(unlabelled.estimate))
        # The expected drop errs on the high side, so a fail needs one kind of evidence that is clear by itself.
        choices = [alone] if both.past and not unlabelled.past else [both, unlabelled, alone]
    passing = next((loss for loss in choices if _cautious(loss, caution).within), None)
    if passing and drop.value > limit and drop.low > limit / 2:
        return labelled
    return passing or choices[0]


def _masks(parity: Parity, sides: Sides) -> Loss:
    """Fill in the figures on masks, and return the loss that decides: by labels if they fit, or by the reference."""
    drop = sides.mask_drop()
    if sides.masks and drop and (drop.past or label_fit(sides.masks[0]).good):
        parity.reference_mask_map, parity.mask_map = drop.before, drop.after
        parity.mask_drop, *parity.mask_drop_interval = drop.estimate
        return drop
    loss = sides.mask_disagreement()
    parity.mask_disagreement, parity.mask_disagreement_interval = loss.estimate.value, _never_negative(loss.estimate)
    parity.mask_disagreement_limit = loss.limit
    return loss


def _landmarks(parity: Parity, sides: Sides) -> Loss:
    """Fill in the figures on landmarks, and return their loss."""
    loss = sides.landmark_error(sides.reference)
    parity.landmark_error, parity.landmark_error_interval = loss.estimate.value, _never_negative(loss.estimate)
    parity.landmark_limit = loss.limit
    return loss


def _never_negative(estimate: Estimate) -> list[float]:
    return [max(estimate.low, 0.0), estimate.high]


def _cautious(loss: Loss, caution: float) -> Loss:
    """With its upper bound so many times as far out."""
    value, low, high = loss.estimate
    return loss._replace(estimate=Estimate(value, low, value + (high - value) * caution))


def _extents(reference: Sequence[Detections]) -> list[tuple[int, int]]:
    width, height = np.concatenate([found.xyxy[:, 2:] for found in reference]).max(0, initial=1)
    return [(math.ceil(width), math.ceil(height))] * len(reference)


def _describe(loss: Loss, sides: Sides) -> str:
    value, low, high = loss.estimate
    limit = f"against a limit of {loss.limit:g}"
    if value < 0:
        return f"{loss.measure.value} shows no loss, but its bounds allow one of {high:.2f}, {limit}"
    unit = landmarks.unit_of(landmarks.points_of(sides.reference))
    sentence = {
        Measure.MAP: f"mAP drops by {value:.2f} points",
        Measure.EXPECTED_DROP: f"the boxes disagree with the reference's, at an expected cost of {value:.2f} mAP",
        Measure.ALL_EVIDENCE: f"by the labels and the reference's boxes together, mAP drops by {value:.2f} points",
        Measure.MASK_MAP: f"mask mAP drops by {value:.2f} points",
        Measure.MASK_DISAGREEMENT: f"confident masks disagree by {value:.1f}%",
        Measure.LANDMARK_ERROR: f"landmarks move by {value:.2f}% of {unit}",
    }[loss.measure]
    return f"{sentence} ({low:.2f} to {high:.2f}), {limit}"


def _doubt(loss: Loss, sides: Sides, caution: float) -> str:
    """Why a loss is undecided, and what would decide it."""
    sentence = _describe(loss, sides)
    value, _, high = _cautious(loss, caution).estimate
    if caution > 1:
        sentence += f", which as a second try its 99% bound of {high:.2f} has to meet"
    # Only the part of the margin that comes from sampling shrinks with more pictures.
    fixed = caution * expected.FIT_ERROR * value if loss.measure is Measure.EXPECTED_DROP else 0.0
    sampling = (high - value) ** 2 - fixed**2
    room = (loss.limit - value) ** 2 - fixed**2
    pictures = len(sides.reference)
    needed = 1.2 * pictures * sampling / room if room > 0 else math.inf
    if needed <= max(_MOST_PICTURES, _MOST_GROWTH * pictures):
        return f"{sentence}; about {float(f'{needed:.2g}'):,.0f} pictures would decide"
    if loss.measure is Measure.EXPECTED_DROP:
        return f"{sentence}; it is so near the limit that only well labelled pictures can decide"
    return f"{sentence}; it is too near the limit to decide"
