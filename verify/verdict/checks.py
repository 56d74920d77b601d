"""Whether a bundle is less accurate than its baseline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from edgewright.runtime.detections import Detections
from edgewright.verify.metrics import landmarks
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.verdict.agreement import CONFIDENT
from edgewright.verify.verdict.labels import label_fit
from edgewright.verify.verdict.losses import MIN_GROUPS, Loss, Sides, verdict_on


@dataclass
class Check:
    """One half of a comparison: accuracy or speed.

    `loss` is against the baseline: points of mAP, measured or expected, or percent of FPS.
    """

    verdict: str
    reason: str
    baseline: float | None = None
    value: float | None = None
    loss: float | None = None
    loss_interval: list[float] | None = None


@dataclass
class Comparison:
    """What `verify --baseline` finds. Its verdict is the worse of its two checks'."""

    bundle: str
    """The baseline's folder, without its parents."""
    verdict: str
    accuracy: Check
    speed: Check

    @property
    def checks(self) -> dict[str, Check]:
        """Both checks, by name."""
        return {"accuracy": self.accuracy, "speed": self.speed}


def accuracy_check(
    old: Sequence[Detections],
    new: Sequence[Detections],
    reference: Sequence[Detections],
    truths: Sequence[Truth] | None,
    groups: Sequence[int],
    names: Sequence[str],
    max_drop: float,
    same_model: bool = True,
) -> Check:
    """Judge whether the `new` bundle's detections are less accurate than the `old` one's.

    Unlike the verdict, this holds no difference against the new bundle unless it is for the worse. Labels that fit
    decide alone: the reference is the new bundle's, and shares a wrong spec with it.
    """
    sides = Sides(old, new, reference, truths, groups, max_drop)
    faults, unjudged = [], []
    if truths is None:
        main = sides.expected_drop()
        blind = not any((boxes.scores >= CONFIDENT).any() for boxes in reference)
    else:
        main = sides.map_drop()
        blind = not main.before
        faults += sides.fewer_right(sides.boxes) + sides.labelled_classes_lost(names)
    losses = [main]
    if truths is not None and not any(label_fit(side).good for side in sides.boxes):
        if same_model:
            losses.append(sides.expected_drop())
        else:
            unjudged.append("labels that fit them")
    if any(boxes.size for boxes in old):
        if not any(boxes.size for boxes in new):
            faults.append("the baseline has masks, and this bundle has none")
        elif drop := sides.mask_drop():
            losses.append(drop)
        elif same_model:
            losses.append(sides.mask_disagreement())
        else:
            unjudged.append("labelled masks")
    if points := landmarks.points_of(old):
        wanted: Sequence[Detections] | None = landmarks.as_reference(truths, points) if truths else None
        if not wanted and same_model:
            wanted = reference
        if landmarks.points_of(new) != points:
            faults.append(f"the baseline has {points} landmarks, and this bundle has {landmarks.points_of(new)}")
        elif wanted:
            losses.append(sides.landmark_error(wanted))
        else:
            unjudged.append("labelled landmarks")

    verdict = verdict_on(losses, faults)
    if verdict == "pass" and unjudged:
        verdict = "inconclusive"
    faults += [f"the bundles hold different models, and only {what} can tell which is better" for what in unjudged]
    if sides.bootstrap.count < MIN_GROUPS or blind:
        verdict = "inconclusive"
        faults = ["too few pictures or objects to decide"]
    value, low, high = main.estimate
    return Check(verdict, "; ".join([*map(_describe, losses), *faults]), main.before, main.after, value, [low, high])


def _describe(loss: Loss) -> str:
    value, low, high = loss.estimate
    if value < 0:
        change = f"a gain of {-value:.2f} ({-high:.2f} to {-low:.2f}), where a loss of"
    else:
        change = f"a loss of {value:.2f} ({low:.2f} to {high:.2f}), where"
    return f"{loss.measure.value} is {loss.after:.2f} against {loss.before:.2f}: {change} {loss.limit:g} is allowed"
