"""How well labels fit a detector, which says how far a loss that they show can be believed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgewright.verify.metrics.coco import Evaluation
from edgewright.verify.metrics.matching import HIT, IGNORED

# One box for so many labelled objects counts among the surest. Even a weak model is seldom wrong about those.
_OBJECTS_A_BOX, _FEWEST_BOXES = 8, 15
# The share of the surest boxes that right labels confirm, and the share below which labels fit poorly.
_USUALLY_CONFIRMED, _LEAST_CONFIRMED = 0.85, 0.65
_LEAST_TIGHT = 0.55
# The same two for `LabelFit.strength`, and the most that the fit of the expected drop allows for.
_USUAL_STRENGTH, _LEAST_STRENGTH, _MOST_STRENGTH = 0.55, 0.25, 1.8


class LabelFit(NamedTuple):
    """What the labels say of a detector's surest boxes."""

    confirmed: float
    """The share that have a labelled object of their class, at IoU 0.5."""
    tight: float
    """The share of COCO's IoU thresholds that those boxes meet."""
    strength: float = 1.0
    """The detector's mAP over that which its scores suggest."""

    @property
    def good(self) -> bool:
        """Whether the labels fit well enough to count towards a pass."""
        return self.confirmed >= _LEAST_CONFIRMED and self.tight >= _LEAST_TIGHT and self.strength >= _LEAST_STRENGTH

    @property
    def understatement(self) -> float:
        """Of good labels: a drop in mAP may be so many times what they show, since a wrong label shows none."""
        return max(_USUALLY_CONFIRMED / self.confirmed, _USUAL_STRENGTH / self.strength, 1.0)

    @property
    def surprise(self) -> float:
        """An expected drop is so many times too small, since the detector has more points to lose than was assumed."""
        return max(self.strength / _MOST_STRENGTH, 1.0)

    def __str__(self) -> str:
        if self.confirmed < _LEAST_CONFIRMED:
            return f"they confirm only {self.confirmed:.0%} of its surest boxes; check their classes and the spec"
        if self.tight < _LEAST_TIGHT:
            return "they lie loosely on its surest boxes; check how they were drawn, and the spec"
        return "it finds few of their objects; check that they belong to these pictures, and the spec"


def label_fit(evaluation: Evaluation, assumed_map: float | None = None) -> LabelFit:
    """The fit of an evaluation's labels to its detector, whose scores alone suggest `assumed_map`."""
    scene = evaluation.scene
    judged = np.flatnonzero(evaluation.outcomes[0] != IGNORED)
    objects = int(evaluation.objects.sum())
    count = max(objects // _OBJECTS_A_BOX, min(_FEWEST_BOXES, objects // 2))
    surest = judged[np.argsort(-scene.scores[judged], kind="stable")[:count]]
    hits = evaluation.outcomes[:, surest] == HIT
    labels = scene.labels[surest]
    if not hits.any():
        return LabelFit(0.0, 0.0)
    # mAP weighs classes alike, so the right labels of one common class must not hide the wrong ones of the others.
    boxes = np.bincount(labels)
    by_class = np.bincount(labels, hits[0])[boxes > 0] / boxes[boxes > 0]
    strength = float(evaluation.precision().mean()) / assumed_map if assumed_map else 1.0
    return LabelFit(float(min(hits[0].mean(), by_class.mean())), float(hits[:, hits[0]].mean()), strength)
