"""A cascade in OpenCV's `CascadeClassifier`. A box's score rises with the number of windows that agree on it."""

from __future__ import annotations

from typing import Mapping

import cv2
import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import EngineError
from edgewright.runtime.hosts.base import Program, Stage, within
from edgewright.runtime.hosts.classical.cascade import Cascade
from edgewright.runtime.spec import Spec

# OpenCV's defaults. It keeps a box of four windows, which here scores 4 / (4 + 12).
_STEP, _ALIKE, _HALF_SCORE = 1.1, 0.2, 12
# Grouping compares every pair.
_MAX_WINDOWS = 50_000


class ViolaJones(Program):
    """Runs a cascade. OpenCV scans on its own threads, whose number only the application may change."""

    def __init__(self, spec: Spec, stages: Mapping[str, Stage], tables: Mapping[str, np.ndarray]) -> None:
        super().__init__(spec, stages, tables)
        cascade = Cascade(**tables)
        self._classifier = cascade.classifier()
        self._sizes = np.rint((_STEP ** np.arange(100)).astype(np.float32)[:, None] * cascade.window.astype(np.float32))

    def find(self, frame: np.ndarray, score: float) -> Detections:
        frame, back = within(frame, self.spec.input)
        windows = self._classifier.detectMultiScale(frame, _STEP, 0)
        if len(windows) > _MAX_WINDOWS:
            raise EngineError(
                f"the cascade accepts {len(windows):,} windows of this frame, and the limit is {_MAX_WINDOWS:,}; "
                "it needs more stages, or a smaller --size"
            )
        if not len(windows):
            return Detections.empty()
        # OpenCV has clipped them to the frame, but its own groups are of whole ones.
        levels = [np.searchsorted(sizes, clipped) for sizes, clipped in zip(self._sizes.T, windows.T[2:])]
        windows[:, 2:] = self._sizes[np.maximum(*levels)]
        # Its threads list them in any order. Smaller groups never displace those of four, so one call serves any score.
        groups, counts = cv2.groupRectangles(sorted(windows.tolist()), 1, _ALIKE)
        xywh, counts = np.reshape(groups, (-1, 4)), np.ravel(counts)
        xyxy = np.hstack((xywh[:, :2], xywh[:, :2] + xywh[:, 2:])).astype(np.float32) * np.tile(back, 2)
        found = Detections(xyxy, (counts / (counts + _HALF_SCORE)).astype(np.float32), np.zeros(len(xyxy), np.int64))
        return found[found.scores >= score]


PROGRAM = ViolaJones
