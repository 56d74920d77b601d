"""Whether a bundle is less accurate than its baseline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.verify import agreement, landmarks, parity
from edgewright.verify.draws import Draws, Estimate
from edgewright.verify.metrics import Evaluation, Truth


@dataclass
class Check:
    """`loss` is against the baseline: points of mAP, percent of disagreement, or percent of FPS."""

    verdict: str
    reason: str
    baseline: float | None = None
    value: float | None = None
    loss: float | None = None
    loss_interval: list[float] | None = None


def accuracy_check(
    old: Sequence[Detections],
    new: Sequence[Detections],
    reference: Sequence[Detections],
    truths: Sequence[Truth] | None,
    units: Sequence[int],
    names: Sequence[str],
    max_drop: float,
    same_model: bool = True,
) -> Check:
    """Unlike the verdict, this holds no difference against the new bundle unless it is for the worse."""
    draws, faults = Draws(units), []
    if truths is None:
        before, after, loss = _growth(draws, [agreement.astray(reference, side) for side in (old, new)])
        limit, told = max_drop * parity.DISAGREEMENT_A_POINT, "disagreement with the reference, in percent, is"
        blind = not any((boxes.scores >= agreement.CONFIDENT).any() for boxes in reference)
    else:
        first, second = Evaluation(old, truths), Evaluation(new, truths)
        before, after, loss = draws.map_drop(first, second)
        limit, told, blind = max_drop, "mAP is", not before
        recall = draws.recall_loss(first, second, parity.WORKING_SCORE)
        if recall.low > parity.MAX_RECALL_LOSS:
            faults.append(f"{recall.value:.0f}% fewer objects are found at score {parity.WORKING_SCORE}")
        seen, kept = np.zeros((2, draws.count, len(names)), bool)
        for mask, side, score in ((seen, first, agreement.CONFIDENT), (kept, second, parity.WORKING_SCORE)):
            hits = side.found(score)
            mask[draws.unit[side.scene.picture[hits]], side.scene.labels[hits]] = True
        faults += agreement.lost_classes(seen, kept, names)
    changes, unjudged = [_Change(told, before, after, loss, limit)], []
    if any(boxes.size for boxes in old):
        drop = None
        if truths and parity.mostly_masked(truths):
            drop = draws.map_drop(*(Evaluation(side, truths, masks=True) for side in (old, new)))
        if not any(boxes.size for boxes in new):
            faults.append("the baseline has masks, and this bundle has none")
        elif drop and max(drop[:2]) >= parity.MIN_MAP:
            changes.append(_Change("mask mAP is", *drop, max_drop))
        elif same_model:
            growth = _growth(draws, [agreement.astray(reference, side, masks=True) for side in (old, new)])
            changes.append(
                _Change("masks' disagreement, in percent, is", *growth, max_drop * parity.DISAGREEMENT_A_POINT)
            )
        else:
            unjudged.append("masks")
    if points := landmarks.points_of(old):
        wanted = (truths and landmarks.as_reference(truths, points)) or (reference if same_model else None)
        if landmarks.points_of(new) != points:
            faults.append(f"the baseline has {points} landmarks, and this bundle has {landmarks.points_of(new)}")
        elif wanted:
            growth = _growth(draws, [landmarks.errors(wanted, side, agreement.CONFIDENT) for side in (old, new)])
            changes.append(_Change("landmark error, in percent, is", *growth, parity.landmark_limit(points, max_drop)))
        else:
            unjudged.append("landmarks")
    verdict = "inconclusive" if unjudged or any(one.loss.high > one.limit for one in changes) else "pass"
    if faults or any(one.loss.low > one.limit for one in changes):
        verdict = "fail"
    faults += [
        f"the bundles hold different models, and only labelled {what} can tell whose are better" for what in unjudged
    ]
    if draws.count < parity.MIN_UNITS or blind:
        verdict, faults = "inconclusive", ["too few pictures or objects to decide"]
    return Check(verdict, "; ".join([*map(str, changes), *faults]), before, after, loss.value, [loss.low, loss.high])


class _Change(NamedTuple):
    told: str
    before: float
    after: float
    loss: Estimate
    limit: float

    def __str__(self) -> str:
        loss = f"a loss of {self.loss.value:.2f} ({self.loss.low:.2f} to {self.loss.high:.2f})"
        return f"{self.told} {self.after:.2f} against {self.before:.2f}: {loss}, where {self.limit:g} is allowed"


def _growth(draws: Draws, counts: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float, Estimate]:
    """Two percentages, from parts and wholes for each picture, and the second less the first."""
    before, after = (draws.percent(*side) for side in counts)
    return float(before[0]), float(after[0]), draws.estimate(after - before)
