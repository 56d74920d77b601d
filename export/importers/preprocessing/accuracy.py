"""How well a spec suits a network, by labelled pictures."""

from __future__ import annotations

from collections import defaultdict
from typing import Sequence

import numpy as np

from edgewright.export.importers.preprocessing.probing import Probe
from edgewright.runtime.detections import Detections
from edgewright.runtime.spec import Spec
from edgewright.verify.metrics.coco import MAX_BOXES, Evaluation, iou
from edgewright.verify.metrics.truth import Truth

# Below this mAP, in points, either the spec or the labels do not fit the model.
_WORKING_MAP = 8.0
# A network is saturated if a picture has this many sure boxes more than twice its objects.
_SURE = 0.9
_SURPLUS = 15


class Accuracy:
    """Evidence from BGR frames and their labels, which index the model's classes. It has `Behaviour`'s methods."""

    def __init__(self, probe: Probe, frames: Sequence[np.ndarray], truths: Sequence[Truth]) -> None:
        self._probe, self._frames, self._truths = probe, frames, truths
        self._labelled = np.unique(np.concatenate([truth.labels for truth in truths]))
        self._seen: dict[Spec, list[Detections]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._frames)

    def merits(self, spec: Spec, count: int) -> np.ndarray:
        """For each of the first `count` frames, how surely and closely its objects are found.

        This tells two specs apart on far fewer pictures than mAP does, in which a rare class counts as much as any.
        """
        return np.array([_merit(*pair) for pair in zip(self._found(spec, count), self._truths)])

    def saturated(self, spec: Spec, count: int) -> bool:
        """Whether the network is sure of far more boxes than there are objects."""
        pairs = zip(self._found(spec, count), self._truths)
        surplus = [(found.scores > _SURE).sum() - 2 * len(truth.labels) for found, truth in pairs]
        return bool(np.mean(surplus) > _SURPLUS)

    def works(self, spec: Spec, count: int) -> bool:
        """Whether the model finds the labelled objects."""
        return not self.saturated(spec, count) and self._map(spec, count) >= _WORKING_MAP

    def confirms(self, alternative: Spec, current: Spec, count: int, margin: float) -> bool:
        """Whether an alternative of higher merit may replace the current spec: mAP has to rise by `margin` of it."""
        return self.works(alternative, count) and self._map(alternative, count) > self._map(current, count) * (
            1 + margin
        )

    def _map(self, spec: Spec, count: int) -> float:
        precision = Evaluation(self._found(spec, count), self._truths[:count]).precision()
        return float(precision.mean()) if precision.size else 0.0

    def _found(self, spec: Spec, count: int) -> list[Detections]:
        seen = self._seen[spec]
        for frame in self._frames[len(seen) : count]:
            found = self._probe(spec, frame).boxes
            seen.append(found[np.isin(found.labels, self._labelled)][:MAX_BOXES])
        return seen[:count]


def _merit(found: Detections, truth: Truth) -> float:
    objects = truth.select(~truth.crowd)
    overlap = iou(found.xyxy, objects.xyxy) * (found.labels[:, None] == objects.labels)
    # About the share of COCO's ten thresholds at which a box is right.
    right = np.clip((overlap - 0.45) / 0.5, 0, 1)
    weights = found.scores**2
    return float((right * weights[:, None]).max(0, initial=0).sum() / np.sqrt(max(weights.sum(), 1e-9)))
