"""The class that applications embed."""

from __future__ import annotations

import functools
import logging
import os
import threading
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterable, Iterator, overload

import numpy as np

from edgewright.runtime.bundle import watch as watching
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import ClosedError, InputError
from edgewright.runtime.forking import after_fork
from edgewright.runtime.inference.filtering import SCORE, BoxFilter, Classes, FilterOptions, Score
from edgewright.runtime.inference.pipeline import overlapped
from edgewright.runtime.inference.tiles import MIN_SIDE
from edgewright.runtime.io.frames import Frame, as_bgr, width_and_height
from edgewright.runtime.loaded import Loaded
from edgewright.runtime.spec import COLORS
from edgewright.runtime.streams import Sources, Stream, plan

_log = logging.getLogger("edgewright")


class _Origin:
    """The folder that a bundle came from. The watching thread holds this, so it keeps no `Detector` alive."""

    def __init__(self, folder: Path, watch: bool) -> None:
        self.folder = folder
        self.stamp = watching.stamp(folder) if watch else []
        """The state of the folder's files just before they were last loaded."""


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
        """Open the bundle in a folder. Raises a BundleError or an EngineError if nothing in it can run here.

        target: which of the bundle's targets to run. By default, the one that suits this device.
        score: the lowest score to keep: one number, or one for each class by name and `"*"` for the others.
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
        self._color = color
        self._tile = None if tile is None else width_and_height("tile", tile, MIN_SIDE)
        self._load = functools.partial(Loaded, target=target, threads=threads, verified=verified)
        self._watch = watch
        self._origin = _Origin(Path(bundle).absolute(), watch)
        loaded = watching.one_version(self._origin.folder, lambda: self._load(bundle))
        box_filter = loaded.rules(FilterOptions(score, iou, None, agnostic, soft).overridden(None, classes))
        # This is one attribute, read once for each frame, so that no frame mixes two bundles.
        self._state: tuple[Loaded, BoxFilter] | None = loaded, box_filter
        self._start()
        after_fork(self._start)

    def _start(self) -> None:
        """Make what belongs to one process: the locks, the set of streams and the watching thread."""
        self._changing = threading.RLock()
        self._closed = threading.Event()
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        if self._watch and self._state is not None:
            weakref.finalize(self, self._closed.set)
            origin = self._origin
            arguments = lambda: origin.folder, origin.stamp, weakref.WeakMethod(self.reload), self._closed
            threading.Thread(target=watching.watch, args=arguments, name="edgewright-watch", daemon=True).start()

    @property
    def names(self) -> list[str]:
        """The names of the bundle's classes, which labels index."""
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
        """The lowest score to keep. It may be set while other threads detect."""
        return self._open()[1].options.score

    @score.setter
    def score(self, score: Score) -> None:
        self._set_filter_options(score=score)

    @property
    def iou(self) -> float | None:
        """The NMS threshold, or None for the model's own. It may be set while other threads detect."""
        return self._open()[1].iou

    @iou.setter
    def iou(self, iou: float | None) -> None:
        self._set_filter_options(iou=iou)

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
        is_batch = frame.ndim == 4 if isinstance(frame, np.ndarray) else isinstance(frame, (list, tuple))
        if is_batch:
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
        """Detect in one frame. With `crowded` it shares the cores with other frames, for a higher total rate."""
        loaded, box_filter = self._state or self._open()
        if score is not None or classes is not None:
            box_filter = loaded.rules(box_filter.options.overridden(score, classes))
        return loaded.detect(as_bgr(frame, color or self._color), box_filter, self._tile, crowded)

    def map(
        self, frames: Iterable[Frame], *, score: Score | None = None, classes: Classes | None = None
    ) -> Iterator[Detections]:
        """Detect in many frames, in order, at the highest rate: reading, inference and NMS overlap.

        A few frames are read ahead, so an array may not be reused until its result has come.
        """
        wanted = FilterOptions().overridden(None, classes).classes
        return overlapped(lambda frame: self.detect(frame, score, wanted, crowded=True), frames, self.workers)

    def stream(self, source: Sources, *, wait: bool = False, timeout: float = 5.0) -> Stream:
        """Detect in a file, folder, camera, URL or GStreamer pipeline; or in a list of them, or a dict by name.

        A file loses no frame. A live source gives its newest frame, and is opened again when it ends or gives nothing
        for `timeout` seconds. If no source opens at the first try, that is an error, unless `wait` is set.
        """
        stream = Stream(plan(source), functools.partial(self.detect, color="bgr"), self.workers, wait, timeout)
        self._streams.add(stream)
        return stream

    def reload(self, bundle: str | os.PathLike[str] | None = None) -> None:
        """Change to another bundle, or to what the folder now holds, while other threads go on detecting.

        The new one is checked, built and run first. If that raises, the old one stays in use.
        """
        with self._changing:
            old, box_filter = self._open()
            folder = self._origin.folder if bundle is None else Path(bundle).absolute()
            stamp = watching.stamp(folder) if self._watch else []
            new = watching.one_version(folder, lambda: self._load(folder))
            box_filter = new.rules(box_filter.options)
            new.warm(old)
            self._state = new, box_filter
            self._origin.folder = folder
            self._origin.stamp = stamp
        _log.info("Loaded %s: %s %s, %s", folder, new.result.engine, new.result.precision, new.result.verdict)

    def warm(self) -> None:
        """Build and run the engine now, so that a fault shows at start-up and not at the first frame."""
        self._open()[0].warm()

    def close(self) -> None:
        """End this detector's streams, and free its engines. Frames in flight finish."""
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
            raise ClosedError(f"{self._origin.folder}: its Detector is closed")
        return state

    def _set_filter_options(self, **changes: Any) -> None:
        with self._changing:
            loaded, box_filter = self._open()
            self._state = loaded, loaded.rules(replace(box_filter.options, **changes))
