"""The class that applications embed."""

from __future__ import annotations

import functools
import logging
import os
import threading
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence, overload

import numpy as np

from edgewright.runtime.bundle import watch as watching
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import ClosedError, InputError
from edgewright.runtime.inference.filtering import SCORE, BoxFilter, Classes, FilterOptions, Score
from edgewright.runtime.inference.pipeline import overlapped
from edgewright.runtime.inference.tiles import MIN_SIDE
from edgewright.runtime.io.frames import Frame, as_bgr
from edgewright.runtime.loaded import Loaded
from edgewright.runtime.spec import COLORS
from edgewright.runtime.streams import Sources, Stream, plan

_log = logging.getLogger("edgewright")


class Detector:
    """Finds objects with the engine that this device chose for a bundle. Safe to share between threads."""

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        target: str | None = None,
        score: Score = SCORE,
        iou: float | None = None,
        *,
        classes: Classes | None = None,
        agnostic: bool = False,
        soft: bool = False,
        tile: int | tuple[int, int] | None = None,
        color: str = "bgr",
        threads: int = 0,
        verified: bool = False,
        watch: bool = False,
    ) -> None:
        """Boxes below `score` are dropped: one number, or one for each class by name and `"*"` for the others.

        iou: overrides the model's own NMS threshold.
        classes: the only classes to report, by name or label.
        agnostic: boxes of different classes suppress each other too.
        soft: lower the scores of overlapping boxes, where plain NMS drops them.
        tile: also search tiles of this many pixels a side, for small objects in large frames.
        color: the order of the channels in arrays, `"bgr"` or `"rgb"`.
        threads: for the engine. 0 is this device's own choice.
        verified: refuse a bundle that has not passed on this device.
        watch: `reload` whenever the bundle's folder changes.
        """
        if color not in COLORS:
            raise InputError(f"color must be bgr or rgb, not {color!r}")
        if not isinstance(threads, int) or threads < 0:
            raise InputError(f"threads must be 0 or more, not {threads!r}")
        self._color, self._tile, self._opening = color, _tile_size(tile), (target, threads, verified)
        # A list, so that the watcher can follow it without keeping this object alive.
        self._folder = folder = [Path(bundle).absolute()]
        stamp = watching.stamp(folder[0]) if watch else []
        loaded = watching.one_version(folder[0], lambda: Loaded(bundle, *self._opening))
        rules = loaded.rules(FilterOptions(score, iou, None, agnostic, soft).but(None, classes))
        # One attribute, read once for each frame, so that no frame mixes two bundles.
        self._state: tuple[Loaded, BoxFilter] | None = loaded, rules
        self._changing, self._closed = threading.RLock(), threading.Event()
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        if watch:
            weakref.finalize(self, self._closed.set)
            arguments = lambda: folder[0], stamp, weakref.WeakMethod(self.reload), self._closed
            threading.Thread(target=watching.watch, args=arguments, name="edgewright-watch", daemon=True).start()

    @property
    def names(self) -> list[str]:
        return self._open()[0].names

    @property
    def result(self) -> Result:
        """All that this device has measured of the engine: precision, mAP, FPS."""
        return self._open()[0].result

    @property
    def verdict(self) -> str:
        """`pass`, `inconclusive` or `unverified`, for this engine on this device. One that failed is never run."""
        return self.result.verdict

    @property
    def workers(self) -> int:
        """How many frames in flight keep this device busy."""
        return self._open()[0].workers

    @property
    def score(self) -> Score:
        return self._open()[1].options.score

    @score.setter
    def score(self, score: Score) -> None:
        self._wish(score=score)

    @property
    def iou(self) -> float | None:
        return self._open()[1].iou

    @iou.setter
    def iou(self, iou: float | None) -> None:
        self._wish(iou=iou)

    @overload
    def __call__(self, frame: Frame, *, score: Score | None = ..., classes: Classes | None = ...) -> Detections: ...

    @overload
    def __call__(
        self, frame: list[Any] | tuple[Frame, ...], *, score: Score | None = ..., classes: Classes | None = ...
    ) -> list[Detections]: ...

    def __call__(self, frame: Any, *, score: Score | None = None, classes: Classes | None = None) -> Any:
        """Detect in a `uint8` array as OpenCV gives, a path, a file's bytes or a PIL image.

        A list of them, or an array of [frames, height, width, 3], gives a list.
        """
        if frame.ndim == 4 if isinstance(frame, np.ndarray) else isinstance(frame, (list, tuple)):
            return list(self.map(frame, score=score, classes=classes))
        return self.detect(frame, score, classes)

    def detect(
        self,
        frame: Frame,
        score: Score | None = None,
        classes: Classes | None = None,
        crowded: bool = False,
        color: str | None = None,
    ) -> Detections:
        """One frame. With `crowded` it shares the cores with other threads' frames, for a higher total rate."""
        loaded, rules = self._state or self._open()
        if score is not None or classes is not None:
            rules = loaded.rules(rules.options.but(score, classes))
        return loaded.detect(as_bgr(frame, color or self._color), rules, self._tile, crowded)

    def map(
        self, frames: Iterable[Frame], *, score: Score | None = None, classes: Classes | None = None
    ) -> Iterator[Detections]:
        """Detect in many frames, in order, at the highest rate: reading, inference and NMS overlap.

        A few frames are read ahead, so an array may not be reused until its result has come.
        """
        wanted = FilterOptions().but(None, classes).classes
        return overlapped(lambda frame: self.detect(frame, score, wanted, crowded=True), frames, self.workers)

    def stream(self, source: Sources, *, wait: bool = False, timeout: float = 5.0) -> Stream:
        """Detect in a file, folder, camera, URL or GStreamer pipeline; or in a list of them, or a dict by name.

        A file loses no frame. A live source gives its newest frame, and is opened again when it ends or gives nothing
        for `timeout` seconds. If no source opens at the first try, that is an error, unless told to `wait`.
        """
        stream = Stream(plan(source), functools.partial(self.detect, color="bgr"), self.workers, wait, timeout)
        self._streams.add(stream)
        return stream

    def reload(self, bundle: str | os.PathLike[str] | None = None) -> None:
        """Change to another bundle, or to what the folder now holds, while other threads go on detecting.

        The new one is checked, built and run first. If that raises, the old one stays in use.
        """
        with self._changing:
            (old, rules), folder = self._open(), self._folder[0] if bundle is None else Path(bundle).absolute()
            new = watching.one_version(folder, lambda: Loaded(folder, *self._opening))
            rules = new.rules(rules.options)
            new.warm(old)
            self._state, self._folder[0] = (new, rules), folder
        _log.info("Loaded %s: %s %s, %s", folder, new.result.engine, new.result.precision, new.result.verdict)

    def warm(self) -> None:
        """Build and run the engine now, so that a fault shows at start-up and not at the first frame."""
        self._open()[0].warm()

    def close(self) -> None:
        """End this detector's streams, and let go of its engines. Frames in flight finish."""
        self._closed.set()
        for stream in list(self._streams):
            stream.close()
        with self._changing:
            self._state = None

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> tuple[Loaded, BoxFilter]:
        state = self._state
        if state is None:
            raise ClosedError(f"{self._folder[0]}: its Detector is closed")
        return state

    def _wish(self, **changes: Any) -> None:
        with self._changing:
            loaded, rules = self._open()
            self._state = loaded, loaded.rules(replace(rules.options, **changes))


def _tile_size(tile: int | Sequence[int] | None) -> tuple[int, int] | None:
    if tile is None:
        return None
    sides = np.ravel(tile)
    if sides.dtype.kind not in "iu" or len(sides) not in (1, 2) or sides.min() < MIN_SIDE:
        raise InputError(f"tile is a side, or a width and a height, of at least {MIN_SIDE} pixels, not {tile!r}")
    return int(sides[0]), int(sides[-1])
