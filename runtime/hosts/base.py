"""What a host program is, and the graphs as it sees them."""

from __future__ import annotations

import threading
from time import perf_counter
from typing import Callable, Iterable, Iterator, Mapping, TypeVar

import cv2
import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.engines import Session
from edgewright.runtime.inference.nms import nms
from edgewright.runtime.inference.pipeline import guarded, overlapped
from edgewright.runtime.spec import Input, Spec

Item = TypeVar("Item")
Result = TypeVar("Result")


class Threads:
    """Runs a program's parallel work. All the frames in flight share one limit.

    OpenCV's own thread count belongs to the application, so it is only read, as the default for a limit of 0.
    """

    def __init__(self, limit: int = 0) -> None:
        self._limit = limit
        self._permits = threading.Semaphore(limit)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like the built-in `map`, on as many threads as the limit allows."""

        def limited(item: Item) -> Result:
            with self._permits:
                return work(item)

        job = limited if self._limit else work
        count = self._limit or cv2.getNumThreads()
        return overlapped(job, items, count) if count > 1 else map(job, items)


class Stage:
    """One graph of fixed shape. Its input is [rows, height, width, channels], as are its outputs' first axes."""

    def __init__(self, session: Session, watch: Callable[[np.ndarray], object] | None = None) -> None:
        """`watch` is called with the input rows of each run, for calibration."""
        self.input = session.input
        self.outputs = session.outputs
        self._run = session.run
        self._watch = watch
        self.seconds = 0.0

    def run(self, rows: int | None = None) -> Mapping[str, np.ndarray]:
        """Run the graph on `input`, whose first `rows` rows are in use. The next run overwrites the outputs."""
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
    """A detector that is more than one graph: NumPy code that runs several stages in turn, or none.

    An instance serves one frame at a time, so it may keep buffers, and what `finish` needs from `find`. Its options and
    tables come from a file, so its constructor checks them and raises a ValueError.
    """

    def __init__(self, spec: Spec, stages: Mapping[str, Stage], tables: Mapping[str, np.ndarray]) -> None:
        assert spec.host
        self.spec = spec
        self.options = spec.host.options
        self.stages = stages
        self.tables = tables
        self.threads = Threads()
        """For work that can be split. A pipeline replaces it with the one that all its programs share."""

    def find(self, frame: np.ndarray, score: float) -> Detections:
        """The boxes with at least this score, before the last NMS, in the pixels of a BGR frame of any size."""
        raise NotImplementedError

    def suppress(self, found: Detections, iou: float) -> Detections:
        """Apply the last NMS. Returns the boxes that stay, best first."""
        return found[nms(found, iou)]

    def finish(self, found: Detections) -> Detections:
        """Add what is worth computing only for the boxes that stay, such as masks. There is at least one box."""
        return found


def within(frame: np.ndarray, given: Input) -> tuple[np.ndarray, np.ndarray]:
    """Shrink a frame if it is larger than the input. Also returns the factors that map x and y back to the frame."""
    height, width = frame.shape[:2]
    scale = min(given.width / width, given.height / height)
    if scale >= 1:
        return frame, np.ones(2, np.float32)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(frame, size), np.array([width / size[0], height / size[1]], np.float32)
