"""A label-free measure of how far one model's detections have moved from another's.

It compares boxes before NMS, whose choices flip on tiny changes. That makes it smooth enough to rank single layers on
a few pictures, and its squares add up across independent causes.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.inference.pipeline import Pipeline, overlapped
from edgewright.verify.metrics.coco import iou
from edgewright.verify.reference.detections import throughput_mode

_SCORE, _BOXES = 0.15, 60
# A box that has moved this far is simply lost.
_WORST, _WORST_IF_SMOOTH = 0.3, 0.1


class Sensitivity:
    def __init__(self, baseline: Pipeline, frames: Sequence[np.ndarray], smooth: bool = False) -> None:
        """`smooth` is for ranking small causes, which one box that flips on a near tie would otherwise decide.

        It ignores labels, and limits what any one box can add.
        """
        self._frames, self._smooth = frames, smooth
        self._expected = [found[:_BOXES] for found in self._run(baseline, _SCORE)]

    def __call__(self, candidate: Pipeline) -> float:
        """The root mean square, in percent, of each box's loss of IoU and change of score. Sure boxes weigh more."""
        squares = weights = 0.0
        worst = _WORST_IF_SMOOTH if self._smooth else _WORST
        for expected, found in zip(self._expected, self._run(candidate, _SCORE / 2)):
            found = found[: 4 * _BOXES]
            errors = (1 - iou(expected.xyxy, found.xyxy)) ** 2 + (expected.scores[:, None] - found.scores) ** 2
            if not self._smooth:
                errors[expected.labels[:, None] != found.labels] = worst**2
            squares += expected.scores**2 @ errors.min(1, initial=worst**2)
            weights += (expected.scores**2).sum()
        return 100 * float(np.sqrt(squares / max(weights, 1e-9)))

    def _run(self, pipeline: Pipeline, score: float) -> list[Detections]:
        return list(overlapped(lambda frame: pipeline(frame, score, 1.0), self._frames, throughput_mode().streams))
