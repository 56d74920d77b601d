"""The pipeline of the compiled engine, whose code resizes, runs the network, decodes and suppresses in one call."""

from __future__ import annotations

from time import perf_counter
from typing import TYPE_CHECKING, Callable, Sequence, cast

import numpy as np

from edgewright.runtime import heads
from edgewright.runtime.detections import Detections
from edgewright.runtime.engines import Engine
from edgewright.runtime.errors import EngineError, gist
from edgewright.runtime.inference.pipeline import MISFITS, Pipeline, Select
from edgewright.runtime.inference.preprocess import Canvas, InputShape, Placement, to_frame
from edgewright.runtime.spec import Spec

if TYPE_CHECKING:
    from edgewright.compiler.engine import Engine as Compiled
    from edgewright.compiler.engine import Session, StageTime
    from edgewright.runtime.engines.native import Adapter

# The compiled code has no area resize, and takes no frame with a longer side. OpenCV then does the resizing.
_OPENCV_ONLY, _LONGEST_SIDE = "area", 32768


class Native(Pipeline):
    def __init__(self, spec: Spec, input_shapes: Sequence[InputShape], load: Callable[[int], Engine]) -> None:
        super().__init__(spec, input_shapes, load)
        self._sessions: list[list[Session]] = [[] for _ in input_shapes]

    def __call__(
        self, frame: np.ndarray, score: float, iou: float | None = None, select: Select | None = None
    ) -> Detections:
        index, placement = self._choose(frame.shape[1], frame.shape[0])
        session = self._session(index, frame)
        found = self._detect(session, frame, placement, score, iou, select)
        self._sessions[index].append(session)
        return found

    def timed(
        self, frame: np.ndarray, score: float, iou: float | None = None, select: Select | None = None
    ) -> tuple[Detections, tuple[float, ...]]:
        """What Python does around the call counts as preprocessing."""
        start = perf_counter()
        index, placement = self._choose(frame.shape[1], frame.shape[0])
        session = self._session(index, frame)
        found = self._detect(session, frame, placement, score, iou, select)
        total, later_stages = perf_counter() - start, session.seconds[1:]
        self._sessions[index].append(session)
        return found, (total - sum(later_stages), *later_stages)

    def profile(self, frame: np.ndarray, score: float) -> tuple[list[StageTime], float]:
        """The time of each stage for this frame, and the most multiply-adds a second that its threads could do."""
        index, placement = self._choose(frame.shape[1], frame.shape[0])
        session = self._session(index, frame)
        stages = session.profile(lambda: self._detect(session, frame, placement, score, None, None))
        self._sessions[index].append(session)
        return stages, self._compiled(index).peak()

    def _forget_engines(self) -> None:
        """The compiled engine starts new threads in a forked child by itself."""

    def _compiled(self, index: int) -> Compiled:
        return cast("Adapter", self.engine(index)).compiled

    def _session(self, index: int, frame: np.ndarray) -> Session:
        try:
            return self._sessions[index].pop()
        except IndexError:
            try:
                session = self._compiled(index).session()
            except MemoryError as error:
                raise EngineError(f"there is not enough memory for the program ({gist(error)})") from None
        if session.input.shape[1::-1] != self.input_shapes[index]:
            raise EngineError("the program is not what its spec describes (its input has another size)")
        self.sizes[index] = frame.shape[0], frame.shape[1]
        return session

    def _detect(
        self,
        session: Session,
        frame: np.ndarray,
        placement: Placement,
        score: float,
        iou: float | None,
        select: Select | None,
    ) -> Detections:
        spec, (height, width) = self.spec, frame.shape[:2]
        iou = spec.iou if iou is None else iou
        # A selection takes the place of NMS, and needs all the boxes as they are before clipping.
        limits = score, heads.gate_floor(spec.head, score), 1.0 if select else iou
        drawn = spec.input.interpolation == _OPENCV_ONLY or max(height, width) > _LONGEST_SIDE
        try:
            if drawn:
                Canvas(spec, session.input[None]).draw(frame, placement)
                boxes = session.detect(None, None, *limits)
            else:
                boxes = session.detect(frame, placement, *limits, spec.input.fill, spec.input.interpolation, not select)
        except MISFITS as error:
            raise EngineError(f"the program is not what its spec describes ({gist(error)})") from error
        xyxy = to_frame(boxes.xyxy, placement, width, height) if drawn and not select else boxes.xyxy
        found = Detections(xyxy, boxes.scores, boxes.labels, spec.names)
        return self._suppressed(found, iou, select, placement, width, height) if select else found
