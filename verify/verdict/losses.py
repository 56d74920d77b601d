"""What one detector loses against another: the measures and limits that every comparison shares.

docs/verdict.md gives the reason for each limit.
"""

from __future__ import annotations

from enum import Enum
from functools import cached_property
from typing import Callable, NamedTuple, Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.verify.metrics import landmarks
from edgewright.verify.metrics.coco import WORKING_SCORE, Evaluation
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.verdict import expected, slices
from edgewright.verify.verdict.agreement import CONFIDENT, unmatched_boxes
from edgewright.verify.verdict.bounds import Bootstrap, Estimate

# With fewer resampling groups than the first, or a lower mAP than the second, nothing can be told.
MIN_GROUPS, MIN_MAP = 10, 2.0
# What counts as one point of mAP: percent of disagreement between masks, and of the distance between the eyes.
MASK_DISAGREEMENT_A_POINT, _LANDMARK_ERROR_A_POINT = 7.0, 6.0
# In percent, at the working score.
_MAX_RECALL_LOSS, _MAX_EXTRA_BOXES = 10.0, 25.0
# Counting places compares every pair of a class's boxes, so a larger set is sampled.
_MOST_PLACED_BOXES = 5000


class Measure(Enum):
    """Each value names its measure in a sentence."""

    MAP = "mAP"
    EXPECTED_DROP = "the expected drop in mAP"
    ALL_EVIDENCE = "mAP, by all the evidence,"
    MASK_MAP = "mask mAP"
    MASK_DISAGREEMENT = "masks' disagreement, in percent,"
    LANDMARK_ERROR = "landmark error, in percent,"


class Loss(NamedTuple):
    """A measure of the old detector and of the new, and how much worse the new is."""

    measure: Measure
    before: float
    after: float
    estimate: Estimate
    limit: float

    @property
    def past(self) -> bool:
        """Whether it is past its limit, with 95% confidence."""
        return self.estimate.low > self.limit

    @property
    def within(self) -> bool:
        """Whether it is within its limit, with 95% confidence."""
        return self.estimate.high <= self.limit


class Sides:
    """What an old and a new detector find in the same pictures.

    A measure that needs no labels holds each against `reference`. In a verdict, the old detector is the reference.
    """

    def __init__(
        self,
        old: Sequence[Detections],
        new: Sequence[Detections],
        reference: Sequence[Detections],
        truths: Sequence[Truth] | None,
        groups: Sequence[int],
        max_drop: float,
    ) -> None:
        self.old, self.new, self.reference, self.truths = old, new, reference, truths
        self.bootstrap = Bootstrap(groups)
        self.max_drop = max_drop

    @cached_property
    def boxes(self) -> tuple[Evaluation, Evaluation]:
        """Each side against the labels, of which there must be some."""
        assert self.truths is not None
        return Evaluation(self.old, self.truths), Evaluation(self.new, self.truths)

    @cached_property
    def masks(self) -> tuple[Evaluation, Evaluation] | None:
        """Each side's masks against the labels, if most objects have a labelled mask.

        Against labels that are boxes in a polygon's form, a mask that broke and fills its box would gain.
        """
        truths = self.truths or ()
        shaped = sum(int((truth.masks.shaped & ~truth.crowd).sum()) for truth in truths if truth.masks is not None)
        if 2 * shaped <= sum(int((~truth.crowd).sum()) for truth in truths):
            return None
        return Evaluation(self.old, truths, masks=True), Evaluation(self.new, truths, masks=True)

    @cached_property
    def pseudo_labels(self) -> expected.PseudoLabels:
        """The reference's boxes, as labels to score either side against."""
        return expected.PseudoLabels(self.reference, self.bootstrap)

    def map_drop(self) -> Loss:
        """The drop in the boxes' mAP, by the labels."""
        return Loss(Measure.MAP, *self.bootstrap.map_drop(*self.boxes), self.max_drop)

    def mask_drop(self) -> Loss | None:
        """The drop in the masks' mAP, if the labels can tell good masks from bad."""
        if not self.masks:
            return None
        loss = Loss(Measure.MASK_MAP, *self.bootstrap.map_drop(*self.masks), self.max_drop)
        return loss if max(loss.before, loss.after) >= MIN_MAP else None

    def expected_drop(self) -> Loss:
        """The drop in mAP that is to be expected from how the boxes differ. Its bounds allow for that fit's error."""
        loss = self._growth(Measure.EXPECTED_DROP, self.reference, self.pseudo_labels.drop, self.max_drop)
        return loss._replace(estimate=expected.with_fit_error(loss.estimate))

    def disagreement(self, side: Sequence[Detections], masks: bool = False) -> np.ndarray:
        """For each resample, the percentage of confident boxes or masks that a side or the reference lacks."""
        return self.bootstrap.percent(*unmatched_boxes(self.reference, side, masks))

    def mask_disagreement(self) -> Loss:
        """How much further the new side's masks are from the reference's."""
        limit = self.max_drop * MASK_DISAGREEMENT_A_POINT
        return self._growth(Measure.MASK_DISAGREEMENT, self.reference, lambda x: self.disagreement(x, True), limit)

    def landmark_error(self, wanted: Sequence[Detections]) -> Loss:
        """How much further the new side's landmarks are from those of `wanted`."""
        unit = 1 if landmarks.points_of(self.old) == landmarks.FACE else landmarks.EYES_A_BOX

        def error(side: Sequence[Detections]) -> np.ndarray:
            return self.bootstrap.percent(*landmarks.errors(wanted, side, CONFIDENT))

        return self._growth(Measure.LANDMARK_ERROR, wanted, error, self.max_drop * _LANDMARK_ERROR_A_POINT * unit)

    def _growth(
        self,
        measure: Measure,
        wanted: Sequence[Detections],
        distance: Callable[[Sequence[Detections]], np.ndarray],
        limit: float,
    ) -> Loss:
        """`distance` gives, for each resample, how far a side is from `wanted`."""
        after = distance(self.new)
        before = np.zeros_like(after) if self.old is wanted else distance(self.old)
        return Loss(measure, float(before[0]), float(after[0]), self.bootstrap.estimate(after - before), limit)

    def fewer_right(self, evaluations: tuple[Evaluation, Evaluation], what: str = "objects are found") -> list[str]:
        """The reason to fail, if the new side finds clearly fewer labelled objects at the working score."""
        return _fewer(self.bootstrap.recall_loss(*evaluations, WORKING_SCORE), what)

    def fewer_boxes(self) -> list[str]:
        """The reason to fail, if clearly fewer of the new side's boxes reach the working score."""
        before, after = self._counts
        loss = self.bootstrap.estimate(self.bootstrap.percent(before - after, before))
        reasons = _fewer(loss, "objects are found")
        return reasons if reasons and self._growth_in_places < -_MAX_RECALL_LOSS / 2 else []

    def more_boxes(self) -> list[str]:
        """The reason to fail, if far more of the new side's boxes reach the working score."""
        before, after = self._counts
        extra = self.bootstrap.estimate(self.bootstrap.percent(after - before, before))
        if extra.low > _MAX_EXTRA_BOXES and self._growth_in_places > _MAX_EXTRA_BOXES / 2:
            return [f"{extra.value:.0f}% more boxes reach score {WORKING_SCORE}"]
        return []

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.array([[(found.scores >= WORKING_SCORE).sum() for found in side] for side in (self.old, self.new)])

    @cached_property
    def _growth_in_places(self) -> float:
        """The change, in percent, in the count of boxes at the working score if those in one place count once.

        A still object in a video is in every frame, and its score may happen to lie right at the working score.
        """
        step = max(1, int(self._counts.sum(1).max()) // _MOST_PLACED_BOXES)
        before, after = (
            slices.count_places([found[found.scores >= WORKING_SCORE] for found in side[::step]])
            for side in (self.old, self.new)
        )
        # Among a few dozen places, some doubtful ones always come and go.
        if (after - before) ** 2 < before:
            return 0.0
        return 100 * (after - before) / max(before, 1)

    def classes_lost(self, names: Sequence[str], masks: bool = False) -> list[str]:
        """The reason to fail, if the new side lacks the old side's confident boxes or masks of some classes."""
        seen, kept = slices.classes_kept(self.old, self.new, self.bootstrap.group, len(names), masks)
        lost = slices.lost_classes(seen, kept, names)
        return _listed("the masks of classes" if masks else "classes", lost)

    def labelled_classes_lost(self, names: Sequence[str]) -> list[str]:
        """The same by the labelled objects that each side finds, which suits two different models."""
        seen, kept = np.zeros((2, self.bootstrap.count, len(names)), bool)
        for mask, side, score in zip((seen, kept), self.boxes, (CONFIDENT, WORKING_SCORE)):
            hits = side.found(score)
            mask[self.bootstrap.group[side.scene.picture[hits]], side.scene.labels[hits]] = True
        return _listed("classes", slices.lost_classes(seen, kept, names))


def verdict_on(losses: Sequence[Loss], faults: Sequence[str]) -> str:
    """A fail if anything is clearly lost, and a pass if every loss is within its limit."""
    if faults or any(loss.past for loss in losses):
        return "fail"
    return "pass" if all(loss.within for loss in losses) else "inconclusive"


def _fewer(loss: Estimate, what: str) -> list[str]:
    return [f"{loss.value:.0f}% fewer {what} at score {WORKING_SCORE}"] if loss.low > _MAX_RECALL_LOSS else []


def _listed(what: str, lost: list[str]) -> list[str]:
    shown = lost if len(lost) <= 5 else [*lost[:5], "..."]
    return [f"{what} are lost: {', '.join(shown)}"] if lost else []
