"""A host program behind the interface of a pipeline."""

from __future__ import annotations

import functools
import importlib
from dataclasses import replace
from time import perf_counter
from typing import Callable, Mapping, Sequence

import cv2
import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.engines import Engine
from edgewright.runtime.errors import EngineError, gist
from edgewright.runtime.forking import keep_forever
from edgewright.runtime.hosts.base import Program, Stage, Threads
from edgewright.runtime.inference.pipeline import MISFITS, SETUP, Pipeline, Select, guarded
from edgewright.runtime.inference.preprocess import InputShape
from edgewright.runtime.spec import HOSTS, Spec


class HostPipeline(Pipeline):
    """Runs a host program on each frame. Every frame in flight gets a program instance of its own."""

    def __init__(
        self,
        spec: Spec,
        stages: Sequence[str],
        load: Callable[[int], Engine],
        tables: Mapping[str, np.ndarray],
        watch: Callable[[str, np.ndarray], object] | None = None,
        threads: int = 0,
    ) -> None:
        """`load` gives the engine of a stage, by index. `watch` is called with each stage's name and input.

        `threads` limits the program's own parallel work, and 0 is OpenCV's count.
        """
        assert spec.host
        super().__init__(spec, [InputShape(spec.input.width, spec.input.height)], load)
        self._kind = spec.host.kind
        self._stages = stages
        self._tables = tables
        self._watch = watch
        self._thread_limit = threads
        self._threads = Threads(threads)
        self._labels = np.array(spec.host.labels or range(len(spec.names)), np.int64)
        self._programs: list[Program] = []
        if not stages:
            # There is no engine to build, so wrong tables, or an OpenCV that lacks a part, can show at once.
            self(np.zeros((1, 1, 3), np.uint8), 1.0)

    def timed(
        self, frame: np.ndarray, score: float, iou: float | None = None, select: Select | None = None
    ) -> tuple[Detections, tuple[float, ...]]:
        """All of the program's own work counts as decoding, but for its last NMS."""
        start = perf_counter()
        if iou is None:
            iou = self.spec.iou
        try:
            program = self._program(*frame.shape[:2])
            found = program.find(frame, score)
            decoded = perf_counter()
            found = found[self._labels[found.labels] >= 0]
            if len(found):
                found = replace(found, labels=self._labels[found.labels])
                found = (select or program.suppress)(found, iou)
            suppressing = perf_counter() - decoded
            if len(found):
                model_labels = (found.labels[:, None] == self._labels).argmax(1)
                found = program.finish(replace(found, labels=model_labels))
                found = replace(found, labels=self._labels[found.labels])
        except (*MISFITS, cv2.error) as error:
            raise EngineError(
                f"the {self._kind} program's graphs, tables or options do not fit ({gist(error)})"
            ) from error
        running = sum(stage.seconds for stage in program.stages.values())
        for stage in program.stages.values():
            stage.seconds = 0.0
        self._programs.append(program)
        xyxy = np.clip(found.xyxy, 0, frame.shape[1::-1] * 2).astype(np.float32)
        found = replace(found, xyxy=xyxy, names=self.spec.names)
        return found, (0.0, running, perf_counter() - start - running - suppressing, suppressing)

    def _program(self, height: int, width: int) -> Program:
        try:
            return self._programs.pop()
        except IndexError:
            with SETUP:
                stages = {name: self._stage(index, name) for index, name in enumerate(self._stages)}
                self.sizes[0] = height, width
                # A program sees all of the model's classes, and by number only.
                spec = replace(self.spec, names=tuple(map(str, range(len(self._labels)))))
                module = importlib.import_module(f"{__package__}.{HOSTS[self._kind]}")
                program = module.PROGRAM(spec, stages, self._tables)
                program.threads = self._threads
                return program

    def _forget_engines(self) -> None:
        super()._forget_engines()
        keep_forever(self._programs)
        self._programs = []
        # A thread that is gone may have held a permit.
        self._threads = Threads(self._thread_limit)

    def _stage(self, index: int, name: str) -> Stage:
        session = self.engine(index).session()
        guarded(session.run)
        return Stage(session, functools.partial(self._watch, name) if self._watch else None)
