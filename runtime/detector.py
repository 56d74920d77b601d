"""The class that applications embed."""

from __future__ import annotations

import os
from typing import Iterable, Iterator, Union

import cv2
import numpy as np

from edgewright.runtime.bundle import Bundle
from edgewright.runtime.detections import Detections
from edgewright.runtime.device import cores
from edgewright.runtime.engines import Settings
from edgewright.runtime.errors import InputError
from edgewright.runtime.media import read_picture
from edgewright.runtime.pipeline import Pipeline, overlapped
from edgewright.runtime.record import Record

Frame = Union[np.ndarray, str, "os.PathLike[str]"]

# Small detectors gain little from more frames in flight, and each costs memory.
_MAX_STREAMS = 8


class Detector:
    """Finds objects with the engine that this device chose for a bundle. Safe to share between threads."""

    def __init__(
        self, bundle: str | os.PathLike[str], target: str | None = None, score: float = 0.25, iou: float | None = None
    ) -> None:
        """Boxes below `score` are dropped. `iou` overrides the model's own NMS threshold."""
        if not 0 <= score <= 1 or not 0 <= (iou or 0) <= 1:
            raise InputError(f"score and iou must be from 0 to 1, not {score} and {iou}")
        self.score, self.iou = score, iou
        self._bundle = Bundle(bundle)
        record = Record(self._bundle)
        self._choice = variant, engine, threads = record.allowed(target)[0]
        self.names: list[str] = list(self._bundle.manifest.spec.names)
        self.result = record.result(self._choice)
        """All that this device has measured of the engine: precision, mAP, FPS."""
        self._single = self._bundle.pipeline(variant, engine, Settings(threads))
        self._many: Pipeline | None = None

    @property
    def verdict(self) -> str:
        """`pass`, `inconclusive` or `unverified`, for this engine on this device. One that failed is never run."""
        return self.result.verdict

    def __call__(self, frame: Frame) -> Detections:
        """Detect in a BGR `uint8` array, as OpenCV gives, or in the picture at a path."""
        return self._single(_bgr(frame), self.score, self.iou)

    def map(self, frames: Iterable[Frame]) -> Iterator[Detections]:
        """Detect in many frames, in order, at the highest rate: reading, inference and NMS overlap.

        A few frames are read ahead, so an array may not be reused until its result has come.
        """
        streams = min(cores(), _MAX_STREAMS)
        many = self._many = self._many or self._bundle.pipeline(*self._choice[:2], Settings(streams=streams))
        return overlapped(lambda frame: many(_bgr(frame), self.score, self.iou), frames, streams + 1)


def _bgr(frame: Frame) -> np.ndarray:
    if isinstance(frame, (str, os.PathLike)):
        return read_picture(frame)
    if not isinstance(frame, np.ndarray):
        raise InputError(f"a frame is a uint8 array or a path, not {type(frame).__name__}")
    channels = frame.shape[2] if frame.ndim == 3 else 1 if frame.ndim == 2 else 0
    if frame.dtype != np.uint8 or not frame.size or channels not in (1, 3, 4):
        raise InputError(f"a frame is uint8 [height, width, 3], not {frame.dtype} {list(frame.shape)}")
    if channels == 3:
        return frame
    return cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR if channels == 1 else cv2.COLOR_BGRA2BGR)
