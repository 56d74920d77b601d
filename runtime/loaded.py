"""One version of a bundle, ready to run whatever then happens to its folder."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterable

import numpy as np

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.bundle.trust import trusted
from edgewright.runtime.detections import Detections
from edgewright.runtime.device import cores
from edgewright.runtime.engines import ON_CPU, Settings
from edgewright.runtime.errors import BundleError, InputError
from edgewright.runtime.inference.filtering import BoxFilter, FilterOptions
from edgewright.runtime.inference.pipeline import overlapped
from edgewright.runtime.inference.standalone import NMS_INSIDE, Standalone
from edgewright.runtime.inference.tiles import tiled

# Small detectors gain little from more frames in flight, and each costs memory.
_MAX_STREAMS = 8


class Loaded:
    """The engine that this device trusts for a bundle, built for one frame at a time and for several at once."""

    def __init__(self, folder: str | os.PathLike[str], target: str | None, threads: int, verified: bool) -> None:
        # Resolved once, since a link to the current version may be moved at any time.
        bundle = Bundle(Path(os.path.realpath(folder)) if os.path.exists(folder) else folder)
        record = Record(bundle)
        first = record.result(record.allowed(target)[0])
        if verified and first.verdict != "pass":
            why = f" ({first.reasons[0]})" if first.reasons else ""
            raise BundleError(f"{folder}: {first.verdict} on this device{why}; run `edgewright verify` with --data")
        choice, self._alone = trusted(record, target, threads)
        self.result = record.result(choice)
        streams = min(threads or cores(), _MAX_STREAMS)
        self.workers = streams + 1
        """How many frames to keep in flight: one more than run, so that reading overlaps them."""
        # Only on a CPU does an engine have to be built for the number of frames in flight.
        shared = streams == 1 or choice.engine not in ON_CPU
        crowded = Settings(threads, streams)
        self._crowded = self._alone if shared else bundle.pipeline(choice.variant, choice.engine, crowded)
        self.spec = self._alone.spec
        self.names = list(self.spec.names)

    def rules(self, options: FilterOptions) -> BoxFilter:
        """The filter for an application's options, with this bundle's class names."""
        if isinstance(self._alone, Standalone) and (options.iou is not None or options.agnostic or options.soft):
            raise InputError(NMS_INSIDE)
        return BoxFilter(options, self.names)

    def detect(self, frame: np.ndarray, rules: BoxFilter, tile: tuple[int, int] | None, crowded: bool) -> Detections:
        """Detect in one frame. Unless it is `crowded` by others in flight, it gets all the cores."""
        if tile is None:
            pipeline = self._crowded if crowded else self._alone
            return pipeline(frame, rules.floor, rules.iou, None if rules.plain else rules.select)

        def each(views: list[np.ndarray]) -> Iterable[Detections]:
            if crowded or len(views) == 1:
                return [self.detect(view, rules, None, crowded) for view in views]
            return overlapped(lambda view: self.detect(view, rules, None, True), views, self.workers)

        return tiled(frame, tile, each, rules.rivals)

    def warm(self, like: Loaded | None = None) -> None:
        """Build and run the engines for the frames that `like` has had, or else for the model's own size."""
        pairs = [(self._alone, like._alone), (self._crowded, like._crowded)] if like else []
        jobs = [(new, size) for new, old in pairs for size in list(old.sizes.values())]
        # A host program builds all its engines for any frame, and its input may be only a limit.
        own = (64, 64) if self.spec.host else (self.spec.input.height, self.spec.input.width)
        for pipeline, size in jobs or [(self._alone, own)]:
            pipeline(np.zeros((*size, 3), np.uint8), 1.0)
