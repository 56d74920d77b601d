"""What a host program is, and the graphs as it sees them."""

from __future__ import annotations

from time import perf_counter
from typing import Callable, Mapping

import cv2
import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.engines import Session
from edgewright.runtime.inference.nms import nms
from edgewright.runtime.inference.pipeline import guarded
from edgewright.runtime.spec import Input, Spec


class Stage:
    """One graph of fixed shape. Its input is [rows, height, width, channels], as are its outputs' first axes."""

    def __init__(self, session: Session, watch: Callable[[np.ndarray], object] | None = None) -> None:
        """`watch` is shown the rows of each run, for calibration."""
        self.input, self.outputs, self._run, self._watch = session.input, session.outputs, session.run, watch
        self.seconds = 0.0

    def run(self, rows: int | None = None) -> Mapping[str, np.ndarray]:
        """Run on `input`, of which so many rows matter. The next run overwrites the outputs."""
        if self._watch:
            self._watch(self.input[:rows])
        start = perf_counter()
        guarded(self._run)
        self.seconds += perf_counter() - start
        return self.outputs

    def batched(self, count: int, fill: Callable[[np.ndarray, slice], object]) -> dict[str, np.ndarray]:
        """The outputs for any number of rows. `fill` writes a slice of those rows into a buffer of just that length."""
        results = {name: np.empty((count, *x.shape[1:]), x.dtype) for name, x in self.outputs.items()}
        for start in range(0, count, len(self.input)):
            rows = min(len(self.input), count - start)
            fill(self.input[:rows], slice(start, start + rows))
            for name, value in self.run(rows).items():
                results[name][start : start + rows] = value[:rows]
        return results


class Program:
    """Serves one frame at a time, so it may keep buffers, and what `finish` needs of `find`.

    Its options and tables come from a file, so it checks them as it is made, and raises a ValueError.
    """

    def __init__(self, spec: Spec, stages: Mapping[str, Stage], tables: Mapping[str, np.ndarray]) -> None:
        assert spec.host
        self.spec, self.options, self.stages, self.tables = spec, spec.host.options, stages, tables

    def find(self, frame: np.ndarray, score: float) -> Detections:
        """The boxes with at least this score, before the last NMS, in the pixels of a BGR frame of any size."""
        raise NotImplementedError

    def suppress(self, found: Detections, iou: float) -> Detections:
        """Those that stay, best first."""
        return found[nms(found, iou)]

    def finish(self, found: Detections) -> Detections:
        """Work that is worth doing only for the boxes that stay. There is at least one."""
        return found


def within(frame: np.ndarray, given: Input) -> tuple[np.ndarray, np.ndarray]:
    """The frame, shrunk only if it is larger than the input; and what its x and y are multiplied by on the way back."""
    height, width = frame.shape[:2]
    scale = min(given.width / width, given.height / height)
    if scale >= 1:
        return frame, np.ones(2, np.float32)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(frame, size), np.array([width / size[0], height / size[1]], np.float32)
