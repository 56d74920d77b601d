"""The whole path from a frame to boxes. Calibration, verification and applications all go through it."""

from __future__ import annotations

import functools
import os
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from typing import Callable, Iterable, Iterator, Mapping, NamedTuple, Sequence, TypeVar

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.engines import Engine
from edgewright.runtime.errors import EngineError, gist
from edgewright.runtime.forking import after_fork, keep_forever
from edgewright.runtime.inference.nms import nms
from edgewright.runtime.inference.preprocess import Canvas, InputShape, Placement, choose, to_frame
from edgewright.runtime.inference.rows import decoder
from edgewright.runtime.spec import Spec

STAGES = ("fit", "engine", "decode", "nms")

# One for the process. Bindings set up their types on first use, and OpenVINO's deadlock if two threads do so at once.
SETUP = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit a half-built engine, or this lock held by a thread that is gone.
    os.register_at_fork(before=SETUP.acquire, after_in_parent=SETUP.release, after_in_child=SETUP.release)
MISFITS = (LookupError, ValueError, TypeError, ArithmeticError, MemoryError)
"""The errors that arise when a bundle's graphs, arrays and spec do not match each other."""

Item = TypeVar("Item")
Result = TypeVar("Result")
Select = Callable[[Detections, float], Detections]
"""Takes the place of plain NMS: from all of a frame's boxes and the NMS threshold to those that stay, best first."""


class Slot(NamedTuple):
    """All that one frame in flight writes to."""

    canvas: Canvas
    run: Callable[[], object]
    decode: Callable[[float], Detections]


class Pipeline:
    """Runs one graph from a frame to boxes. Threads may share it, since each call borrows buffers of its own."""

    def __init__(
        self,
        spec: Spec,
        input_shapes: Sequence[InputShape],
        load: Callable[[int], Engine],
        sparse: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """`load` gives the engine for an input shape, by index. It is called when a frame first needs that one."""
        self.spec = spec
        self.input_shapes = input_shapes
        self._choose = functools.lru_cache(64)(functools.partial(choose, spec, input_shapes))
        self._load = load
        self._sparse = sparse or {}
        self._nothing = Detections.empty(spec.names)
        self._engines: dict[int, Engine] = {}
        self._idle: list[list[Slot]] = [[] for _ in input_shapes]
        self.sizes: dict[int, tuple[int, int]] = {}
        """For each input shape in use, the height and width of a frame that needed it."""
        after_fork(self._forget_engines)

    def _forget_engines(self) -> None:
        """A forked child lacks the threads of the engines that it inherits, so it loads its own when it needs them."""
        keep_forever((self._engines, self._idle))
        self._engines = {}
        self._idle = [[] for _ in self._idle]

    def engine(self, index: int) -> Engine:
        """The engine of one graph, which is built on first use."""
        # Looked at first without the lock, which another bundle's build may hold for minutes.
        if index not in self._engines:
            with SETUP:
                if index not in self._engines:
                    self._engines[index] = self._load(index)
        return self._engines[index]

    def __call__(
        self, frame: np.ndarray, score: float, iou: float | None = None, select: Select | None = None
    ) -> Detections:
        """The boxes in a BGR frame with at least this score, best first. `iou` overrides the spec's NMS threshold."""
        return self.timed(frame, score, iou, select)[0]

    def timed(
        self, frame: np.ndarray, score: float, iou: float | None = None, select: Select | None = None
    ) -> tuple[Detections, tuple[float, ...]]:
        """The detections in a BGR frame, and the seconds that each of `STAGES` took."""
        start = perf_counter()
        height, width = frame.shape[:2]
        index, placement = self._choose(width, height)
        try:
            slot = self._borrow(index, height, width)
            slot.canvas.draw(frame, placement)
            drawn = perf_counter()
            guarded(slot.run)
            ran = perf_counter()
            found = slot.decode(score)
        except MISFITS as error:
            raise EngineError(f"the graph is not what its spec describes ({gist(error)})") from error
        self._idle[index].append(slot)
        decoded = perf_counter()
        found = self._suppressed(found, self.spec.iou if iou is None else iou, select, placement, width, height)
        return found, (drawn - start, ran - drawn, decoded - ran, perf_counter() - decoded)

    def _suppressed(
        self, found: Detections, iou: float, select: Select | None, placement: Placement, width: int, height: int
    ) -> Detections:
        """From all boxes in the input's pixels to those that stay, in the frame's."""
        if not len(found):
            return self._nothing
        if select:
            found = select(found, iou)
        keep = np.arange(len(found)) if select else nms(found, iou)
        xyxy = to_frame(found.xyxy.take(keep, 0), placement, width, height)
        return Detections(xyxy, found.scores[keep], found.labels[keep], self.spec.names)

    def _borrow(self, index: int, height: int, width: int) -> Slot:
        try:
            return self._idle[index].pop()
        except IndexError:
            with SETUP:
                slot = self.slot(index)
                guarded(slot.run)
                self.sizes[index] = height, width
            return slot

    def slot(self, index: int) -> Slot:
        """New buffers for one graph."""
        session = self.engine(index).session()
        return Slot(Canvas(self.spec, session.input), session.run, decoder(self.spec, session, self._sparse))


def guarded(run: Callable[[], Result]) -> Result:
    """Call an engine, and turn whatever it raises into an EngineError."""
    try:
        return run()
    except Exception as error:  # The engines' own error types share no narrower base.
        raise EngineError(f"the engine failed on a frame: {gist(error)}") from error


def overlapped(work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """`map` on threads, in order, reading only a few items ahead so that memory stays flat."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
