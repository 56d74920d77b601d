"""The verdict: does a candidate find what the reference finds? docs/verdict.md gives the reasons for each limit."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.parity import BLIND_REFERENCE, FEW_PICTURES, LOSS, Parity
from edgewright.verify import landmarks
from edgewright.verify.agreement import CONFIDENT, astray, classes_gone
from edgewright.verify.draws import Draws, Estimate
from edgewright.verify.metrics import Evaluation, Truth

WORKING_SCORE = 0.25
# Without labels, this many percent of disagreement count as one point of mAP.
DISAGREEMENT_A_POINT = 7.0
# In percent of the distance between the eyes.
_LANDMARK_ERROR_A_POINT = 6.0
MIN_UNITS, MAX_RECALL_LOSS = 10, 10.0

_MIN_BOXES, MIN_MAP = 15, 2.0
_MAX_EXTRA_BOXES = 25.0


class _Held(NamedTuple):
    """A loss that is held to a limit. A pass needs them all."""

    told: str
    loss: Estimate
    limit: float

    def __str__(self) -> str:
        return f"{self.told} ({self.loss.low:.2f} to {self.loss.high:.2f}), against a limit of {self.limit:g}"


def lost(parity: Parity) -> bool:
    """Whether accuracy is what kept it from passing, and not too few pictures or a blind reference."""
    return parity.verdict == "fail" or parity.cause == LOSS


def judge(
    reference: Sequence[Detections],
    candidate: Sequence[Detections],
    truths: Sequence[Truth] | None,
    units: Sequence[int],
    names: Sequence[str],
    max_drop: float,
    second_try: bool = False,
    *,
    sizes: Sequence[tuple[int, int]] | None = None,
) -> Parity:
    """Pictures that share a unit are resampled together. A `second_try` on them needs 99% confidence to pass.

    `sizes` has the width and height of each picture as it was judged.
    """
    draws = Draws(units)
    unit, count = draws.unit, draws.count
    parity = Parity("pass")
    before, after = (np.array([(f.scores >= WORKING_SCORE).sum() for f in side]) for side in (reference, candidate))
    if truths is None:
        loss = draws.estimate(draws.percent(*astray(reference, candidate)))
        parity.disagreement, parity.disagreement_interval = loss.value, [max(loss.low, 0.0), loss.high]
        limit, told = max_drop * DISAGREEMENT_A_POINT, f"confident boxes disagree by {loss.value:.1f}%"
        parity.disagreement_limit = limit
        recall_loss = draws.estimate(draws.percent(before - after, before))
    else:
        first, second = Evaluation(reference, truths), Evaluation(candidate, truths)
        parity.reference_map, parity.map, loss = draws.map_drop(first, second)
        parity.drop, parity.drop_interval = loss.value, [loss.low, loss.high]
        limit, told = max_drop, f"mAP drops by {loss.value:.2f} points"
        recall_loss = draws.recall_loss(first, second, WORKING_SCORE)

    held = [_Held(told, loss, limit)]
    masks = any(found.size for found in reference)
    if masks:
        held.append(_masks(parity, draws, reference, candidate, truths, max_drop))
    if points := landmarks.points_of(reference):
        error = draws.estimate(draws.percent(*landmarks.errors(reference, candidate, CONFIDENT)))
        parity.landmark_error, parity.landmark_error_interval = error.value, [max(error.low, 0.0), error.high]
        parity.landmark_limit = landmark_limit(points, max_drop)
        told = f"landmarks move by {error.value:.2f}% of {landmarks.unit_of(points)}"
        held.append(_Held(told, error, parity.landmark_limit))

    confident = sum(int((found.scores >= CONFIDENT).sum()) for found in reference)
    parity.reasons += [str(one) for one in held if one.loss.low > one.limit]
    if recall_loss.low > MAX_RECALL_LOSS:
        parity.reasons.append(f"{recall_loss.value:.0f}% fewer objects are found at score {WORKING_SCORE}")
    flood = draws.estimate(draws.percent(after - before, before))
    if flood.low > _MAX_EXTRA_BOXES:
        parity.reasons.append(f"{flood.value:.0f}% more boxes reach score {WORKING_SCORE}")
    gone = classes_gone(reference, candidate, unit, names)
    parity.reasons += classes_gone(reference, candidate, unit, names, masks) if masks and not gone else gone
    if count < MIN_UNITS:
        parity.verdict, parity.cause = "inconclusive", FEW_PICTURES
        parity.reasons = [
            f"a verdict needs at least {MIN_UNITS} different pictures or blocks of video, and has {count}"
        ]
    elif confident < _MIN_BOXES or (parity.reference_map is not None and parity.reference_map < MIN_MAP):
        parity.verdict, parity.cause = "inconclusive", BLIND_REFERENCE
        found = f"{confident} confident boxes" + ("" if truths is None else f", mAP {parity.reference_map:.1f}")
        parity.reasons = [f"the reference itself finds almost nothing ({found}): check the spec and the pictures"]
    elif parity.reasons:
        parity.verdict, parity.cause = "fail", LOSS
    elif doubts := [doubt for one in held for doubt in _doubt(one, draws, second_try)]:
        parity.verdict, parity.cause, parity.reasons = "inconclusive", LOSS, doubts
    return parity


def _doubt(held: _Held, draws: Draws, second_try: bool) -> list[str]:
    _, loss, limit = held
    # The ratio of Student's t at 99% to that at 95%.
    high = loss.value + (loss.high - loss.value) * (1.414 + 1.15 / max(draws.count - 1, 1)) if second_try else loss.high
    if high <= limit:
        return []
    told = str(held) + f", which as a second try its 99% bound of {high:.2f} has to meet" * second_try
    shrink = ((high - loss.value) / max(abs(limit - loss.value), 1e-9)) ** 2
    needed = float(f"{len(draws.unit) * min(shrink, 1e9) * 1.2:.2g}")
    advice = f"about {needed:,.0f} pictures would decide" if needed < 1e6 else "it is too near to decide"
    return [f"{told}; {advice}"]


def _masks(
    parity: Parity,
    draws: Draws,
    reference: Sequence[Detections],
    candidate: Sequence[Detections],
    truths: Sequence[Truth] | None,
    max_drop: float,
) -> _Held:
    """By labelled masks where they can tell good ones from bad, and otherwise by the reference's."""
    if truths and mostly_masked(truths):
        first, second = (Evaluation(side, truths, masks=True) for side in (reference, candidate))
        before, after, loss = draws.map_drop(first, second)
        if before >= MIN_MAP:
            parity.reference_mask_map, parity.mask_map = before, after
            parity.mask_drop, parity.mask_drop_interval = loss.value, [loss.low, loss.high]
            recall_loss = draws.recall_loss(first, second, WORKING_SCORE)
            if recall_loss.low > MAX_RECALL_LOSS:
                parity.reasons.append(f"{recall_loss.value:.0f}% fewer masks are right at score {WORKING_SCORE}")
            return _Held(f"mask mAP drops by {loss.value:.2f} points", loss, max_drop)
    loss = draws.estimate(draws.percent(*astray(reference, candidate, masks=True)))
    parity.mask_disagreement, parity.mask_disagreement_interval = loss.value, [max(loss.low, 0.0), loss.high]
    parity.mask_disagreement_limit = max_drop * DISAGREEMENT_A_POINT
    return _Held(f"confident masks disagree by {loss.value:.1f}%", loss, parity.mask_disagreement_limit)


def mostly_masked(truths: Sequence[Truth]) -> bool:
    """Against labels that are boxes in a polygon's form, a mask that broke and fills its box would gain."""
    shaped = sum(int((truth.masks.shaped & ~truth.crowd).sum()) for truth in truths if truth.masks is not None)
    return 2 * shaped > sum(int((~truth.crowd).sum()) for truth in truths)


def landmark_limit(points: int, max_drop: float) -> float:
    return max_drop * _LANDMARK_ERROR_A_POINT * (1 if points == landmarks.FACE else landmarks.EYES_A_BOX)
