"""Runs a program as machine code.

engine = Engine(program_bytes)
session = engine.session()
boxes = session.detect(frame, (x, y, width, height), score=0.25, floor=-1.1, iou=0.7)
"""

from __future__ import annotations

import ctypes
import math
import os
import time
from typing import Callable, NamedTuple, Sequence

import numpy as np

from edgewright.compiler import cpus
from edgewright.compiler.program import Boxes
from edgewright.compiler.running import cache, control, memory, schedule, workers
from edgewright.compiler.running.build import Build, Map, Results
from edgewright.compiler.running.frame import HEADER, MAX_FRAME_SIDE, MIN_FRAME_WIDTH, TAPS, resize_table

INTERPOLATIONS = tuple(TAPS)
"""Those that `Session.detect` does itself."""

_Word = ctypes.c_int64
_SIGNATURES = {"run": 1, "serve": 2, "stop": 1, "peak": 2}
_NO_FRAME = (0,) * 11
_UNMOVED = (0.0, 0.0, 1.0, 1.0, -math.inf, math.inf, math.inf)


class StageTime(NamedTuple):
    name: str
    seconds: float
    """Of the thread that took longest."""
    multiply_adds: int
    """If every cell is computed."""
    is_sparse: bool
    """Whether only the cells that can become boxes are."""


class Engine:
    """A program's machine code and weights. Threads may share it; each needs a `session` of its own."""

    def __init__(self, program: bytes, threads: int = 0, cpu: cpus.Cpu | None = None, use_cache: bool = True) -> None:
        """Compile the bytes of a program file, or load the result from the user's cache.

        A frame uses `threads` threads, but no more than the process has cores or CPU quota for. With 0 it uses those.
        Raises `ProgramError` for a bad program, and `RuntimeError` if this machine cannot run the code.
        """
        chosen = cpu or cpus.host()
        if chosen is None or chosen not in cpus.available():
            raise RuntimeError("the compiled engine needs an x86-64 CPU with AVX2, and llvmlite 0.50 or later")
        if threads < 0:
            raise ValueError(f"threads must not be negative, not {threads}")
        self.cpu = chosen
        cores = workers.usable_cores()
        self.threads = min(threads or cores, cores)
        self.build = _load(program, chosen, use_cache)
        self._code = memory.Executable(self.build.code)
        addresses = {name: self._code.address + offset for name, offset in self.build.functions.items()}
        self.functions = {
            name: ctypes.CFUNCTYPE(None, *[_Word] * count)(addresses[name]) for name, count in _SIGNATURES.items()
        }
        parts = [schedule.part(task, i, self.threads) for task in self.build.tasks for i in range(self.threads)]
        self.pieces = [(index % self.threads, piece) for index, part in enumerate(parts) for piece in part]
        base = self.build.constants.ctypes.data
        calls = [(addresses[call.function], base + call.constants, *rows) for _, (call, *rows) in self.pieces]
        self.calls, self.lists = np.array(calls, np.int64), np.cumsum([0, *map(len, parts)], dtype=np.int64)

    def session(self) -> Session:
        return Session(self)

    def peak(self) -> float:
        """The most multiply-adds of bytes a second that this engine's threads could do, from timing one of them."""
        from edgewright.compiler.kernels.runner import PEAK_SUMS

        room, rounds, best = memory.allocate(PEAK_SUMS * 4 * self.cpu.lanes), 100_000, math.inf
        for _ in range(50):
            start = time.perf_counter()
            self.functions["peak"](room.ctypes.data, rounds)
            best = min(best, time.perf_counter() - start)
        return self.threads * rounds * len(room) / best


def _load(program: bytes, cpu: cpus.Cpu, use_cache: bool) -> Build:
    path = cache.path_for(program, cpu)
    build = cache.fetch(path) if use_cache else None
    if build is None:
        # A process that finds its build in the cache never imports the code generators.
        from edgewright.compiler import building, files

        build = building.build(files.from_bytes(program), cpu)
        if use_cache:
            cache.store(path, build)
    return build


class Session:
    """The buffers and worker threads of one frame in flight. Only one thread at a time may use it."""

    def __init__(self, engine: Engine) -> None:
        self._engine, build = engine, engine.build
        self._arena = memory.allocate(build.arena_size + engine.threads * build.scratch_size)
        start, length, colour = build.image_border
        self._arena[start : start + length // 3 * 3].reshape(-1, 3)[:] = colour
        image = build.image
        shape, strides = (image.height, image.width, 3), (image.row, 3, 1)
        self.input: np.ndarray = np.ndarray(shape, np.uint8, self._arena, image.origin, strides)
        """The program's input, [height, width, 3]. Draw into it before `run`, or before `detect` with no frame."""
        self._header = self._arena.data
        self._painted: tuple[int, ...] | None = None
        self._run = engine.functions["run"]
        self._stamps, self._elapsed = np.zeros(len(build.tasks) + 1, np.int64), 0.0
        self._team = self._new_team()
        self._boxes = self._box_arrays(build.results) if build.results else None

    def run(self) -> None:
        """Compute the outputs for `input`."""
        self._painted = None
        self._call(_NO_FRAME, math.inf, math.inf, 1.0, _UNMOVED)

    def outputs(self) -> dict[str, np.ndarray]:
        """Copies of the last frame's outputs, each float32 [height, width, channels]."""
        return {name: self._read(place) for name, place in self._engine.build.outputs.items()}

    def detect(
        self,
        frame: np.ndarray | None,
        placement: Sequence[int] | None,
        score: float,
        floor: float,
        iou: float,
        fill: int = 0,
        interpolation: str = "linear",
        in_frame: bool = True,
    ) -> Boxes:
        """Resize a frame of [height, width, 3] bytes, run the network, decode and suppress, all without the GIL.

        The frame is resized to `placement`, which is (x, y, width, height) within the input, and `fill` surrounds it.
        Boxes are in the frame's pixels and clipped to it, or with `in_frame=False` in the input's. With no frame,
        `input` is used as it is. Only cells whose gate reaches `floor` are decoded. An `iou` of 1 keeps every box.
        """
        if self._boxes is None:
            raise ValueError("the program has no decoder")
        if frame is None or placement is None:
            self._painted = None
            self._call(_NO_FRAME, score, floor, iou, _UNMOVED)
        else:
            x, y, width, height = placement
            pixels = _packed(frame)
            rows, columns = frame.shape[:2]
            self._paint(x, y, width, height, fill)
            # The tables and the pixels must outlive the call, so they keep their names until it returns.
            across, down = resize_table(columns, width, interpolation), resize_table(rows, height, interpolation)
            source = pixels.ctypes.data, pixels.strides[0], 3 * pixels.shape[1]
            moved = (x, y, columns / width, rows / height, 0.0, columns, rows) if in_frame else _UNMOVED
            taps = 1 if (width, height) == (columns, rows) and pixels is frame else TAPS[interpolation]
            self._call((*source, *placement, taps, across.address, down.address, across.span), score, floor, iou, moved)
        total, (xyxy, scores, labels, numbers, extra) = self._boxes
        count = total.item()
        return Boxes(
            xyxy[:count].copy(),
            scores[:count].copy(),
            labels[:count].copy(),
            numbers[:count].copy(),
            extra[:count].copy(),
        )

    @property
    def seconds(self) -> tuple[float, ...]:
        """What the last `detect` spent on resizing, the network, decoding and NMS."""
        start, resized, *_, computed, decoded, end = self._stamps.tolist()
        spans, tick = (resized - start, computed - resized, decoded - computed, end - decoded), self._tick()
        return tuple(span * tick for span in spans)

    def profile(self, work: Callable[[], object], repeats: int = 50) -> list[StageTime]:
        """The median time of each stage, in order, over calls of `work`, which must run one frame on this session."""
        pieces, team = self._engine.pieces, self._own_team()
        ticks, scales = np.zeros((repeats, len(pieces)), np.int64), []
        try:
            for row in ticks:
                team.words[control.TICKS] = row.ctypes.data
                work()
                scales.append(self._tick())
        finally:
            team.words[control.TICKS] = 0
        seconds = np.median(ticks, 0) * min(scales)

        calls = [call for task in self._engine.build.tasks for call in task]
        by_thread = {call.stage: np.zeros(self._engine.threads) for call in calls}
        for (thread, piece), spent in zip(pieces, seconds):
            by_thread[piece.call.stage][thread] += spent
        stages = []
        for name, totals in by_thread.items():
            own = [call for call in calls if call.stage == name]
            work_done, is_sparse = sum(call.multiply_adds for call in own), any(call.is_sparse for call in own)
            stages.append(StageTime(name, float(totals.max()), work_done, is_sparse))
        return stages

    def _call(self, frame: Sequence[int], score: float, floor: float, iou: float, moved: Sequence[float]) -> None:
        HEADER.pack_into(self._header, 0, *frame, score, floor, iou, *moved)
        address, start = self._own_team().address, time.perf_counter()
        self._run(address)
        self._elapsed = time.perf_counter() - start

    def _tick(self) -> float:
        """The seconds in a tick of the compiled code's clock, going by the last frame."""
        return self._elapsed / max(1, self._stamps.item(-1) - self._stamps.item(0))

    def _own_team(self) -> workers.Team:
        """Threads do not survive a fork, so a child starts its own."""
        if self._team.process != os.getpid():
            self._team = self._new_team()
        return self._team

    def _new_team(self) -> workers.Team:
        engine, arena = self._engine, self._arena.ctypes.data
        settings = {
            control.ARENA: arena,
            control.SCRATCH: arena + engine.build.arena_size,
            control.SCRATCH_SIZE: engine.build.scratch_size,
            control.TASKS: len(engine.build.tasks),
            control.STAMPS: self._stamps.ctypes.data,
            control.LISTS: engine.lists.ctypes.data,
            control.CALLS: engine.calls.ctypes.data,
        }
        return workers.Team(engine.functions, engine.threads, settings, (engine, self._arena))

    def _paint(self, x: int, y: int, width: int, height: int, fill: int) -> None:
        """Fill the input around a placement, unless that is how the last frame left it."""
        if (x, y, width, height, fill) == self._painted:
            return
        rows, columns = self.input.shape[:2]
        if min(x, y) < 0 or min(width, height) < 1 or x + width > columns or y + height > rows:
            raise ValueError(f"the placement {(x, y, width, height)} does not lie within {columns}x{rows}")
        self.input[:y] = self.input[y + height :] = self.input[:, :x] = self.input[:, x + width :] = fill
        self._painted = x, y, width, height, fill

    def _read(self, place: Map) -> np.ndarray:
        lanes = self._engine.cpu.lanes
        shape = (place.height, place.width, -(-place.channels // lanes), lanes)
        blocks = np.ndarray(shape, np.float32, self._arena, place.origin, (place.row, place.cell, place.plane, 4))
        return np.ascontiguousarray(blocks.copy().reshape(*shape[:2], -1)[..., : place.channels])

    def _box_arrays(self, at: Results) -> tuple[np.ndarray, list[np.ndarray]]:
        forms = (
            (at.xyxy, np.float32, (4,)),
            (at.scores, np.float32, ()),
            (at.labels, np.int64, ()),
            (at.rows, np.int64, ()),
            (at.extra, np.float32, (at.extra_width,)),
        )
        arrays = [np.ndarray((at.capacity, *shape), dtype, self._arena, offset) for offset, dtype, shape in forms]
        return self._arena[at.total : at.total + 8].view(np.int64), arrays


def _packed(frame: np.ndarray) -> np.ndarray:
    """The frame as the resize kernel reads it: pixels side by side in each row, and enough of them."""
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
        raise ValueError(f"a frame must be [height, width, 3] of uint8, not {frame.shape} of {frame.dtype}")
    rows, columns, _ = frame.shape
    if not (0 < rows <= MAX_FRAME_SIDE and 0 < columns <= MAX_FRAME_SIDE):
        raise ValueError(f"a frame's sides must be from 1 to {MAX_FRAME_SIDE} pixels, not {columns}x{rows}")
    if rows < 4 or columns < MIN_FRAME_WIDTH:
        frame = np.pad(frame, ((0, 4), (0, MIN_FRAME_WIDTH), (0, 0)))
    return frame if frame.strides[1:] == (3, 1) else np.ascontiguousarray(frame)
