"""The loss of a head that gives four distances, or their bins, and class scores that stand for the box's quality."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from edgewright.models.dense import Rows
from edgewright.models.network import Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.losses import decoding, elementwise
from edgewright.models.parts.losses.assign import Assigner, Matches, Overlap


@dataclass(frozen=True)
class DistanceLoss:
    """A `Design.loss` for the `gfl` head. Give an assigner other settings with `functools.partial`."""

    assign: Assigner
    classes: elementwise.ClassLoss
    overlap: Overlap = boxes.giou
    box_weight: float = 2.5
    class_weight: float = 1.0
    bins_weight: float = 0.5
    by_score: bool = False
    """As in GFL: weigh each box by its row's best score, not by its target, and average the class loss over rows."""

    def __call__(self, rows: Rows, targets: Targets, matches: Matches | None = None) -> dict[str, Tensor]:
        """`matches` may come from another head's rows."""
        objects, cells, quality = matches or self.assign(rows, targets)
        picture = targets.picture[objects]
        wanted = targets.xyxy[objects]
        box = rows.box[picture, cells]
        priors = rows.priors[cells]
        weight = rows.logits.detach()[picture, cells].amax(1).sigmoid() if self.by_score else quality
        # Scores start near 0, so in a small batch a floor of 1 would hold the boxes back.
        total = weight.sum().clamp(min=1e-6 if self.by_score else 1)
        classes = elementwise.summed(self.classes, rows.logits, (picture, cells, targets.labels[objects]), quality)
        parts = {
            "box": self.box_weight * ((1 - self.overlap(decoding.gfl(box, priors), wanted)) * weight).sum() / total,
            "class": self.class_weight * classes / (max(len(cells), 1) if self.by_score else total),
        }
        if box.shape[1] > 4:
            errors = elementwise.distribution(box, decoding.distances(wanted, priors))
            parts["bins"] = self.bins_weight * (errors * weight).sum() / total
        return parts
