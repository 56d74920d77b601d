"""Running a graph that does everything itself, just as an application without edgewright would."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from time import perf_counter

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.pipeline import SETUP, Pipeline, Select, guarded
from edgewright.runtime.inference.rows import as_detections

NMS_INSIDE = "a standalone graph has its NMS inside; convert again, with --iou or for another target"


class Standalone(Pipeline):
    """The pipeline of a graph that has its preprocessing, decoding and NMS inside."""

    def timed(
        self, frame: np.ndarray, score: float, iou: float | None = None, select: Select | None = None
    ) -> tuple[Detections, tuple[float, ...]]:
        if iou is not None:
            raise InputError(NMS_INSIDE)
        engine = self.engine(0)
        start = perf_counter()
        # Only the first run needs the lock, since that is when the engine's bindings set up their types.
        with nullcontext() if self.sizes else SETUP:
            found = as_detections(guarded(lambda: engine.once(np.ascontiguousarray(frame[None]))), score)
            self.sizes[0] = frame.shape[0], frame.shape[1]
        found = replace(select(found, 1.0) if select else found, names=self.spec.names)
        return found, (0.0, perf_counter() - start, 0.0, 0.0)
