"""From whatever an application calls a frame to a BGR array."""

from __future__ import annotations

import os
import sys
from typing import Any, Protocol, Union

import cv2
import numpy as np

from edgewright.runtime.errors import InputError, gist
from edgewright.runtime.io.media import read_picture

_TO_BGR = {
    ("bgr", 1): cv2.COLOR_GRAY2BGR,
    ("rgb", 1): cv2.COLOR_GRAY2BGR,
    ("rgb", 3): cv2.COLOR_RGB2BGR,
    ("bgr", 4): cv2.COLOR_BGRA2BGR,
    ("rgb", 4): cv2.COLOR_RGBA2BGR,
}


class PillowImage(Protocol):
    """Stands for `PIL.Image.Image`, which need not be installed."""

    def getexif(self) -> Any: ...


Frame = Union[np.ndarray, str, "os.PathLike[str]", bytes, PillowImage]


def as_bgr(frame: Frame, color: str = "bgr") -> np.ndarray:
    """`color` is the order of an array's channels. Files and Pillow's images know their own."""
    if isinstance(frame, np.ndarray):
        channels = frame.shape[2] if frame.ndim == 3 else 1 if frame.ndim == 2 else 0
        if frame.dtype != np.uint8 or not frame.size or channels not in (1, 3, 4):
            raise InputError(f"a frame is uint8 [height, width, 3], not {frame.dtype} {list(frame.shape)}")
        return frame if channels == 3 and color == "bgr" else cv2.cvtColor(frame, _TO_BGR[color, channels])
    if isinstance(frame, str) and "://" in frame:
        raise InputError("a frame is not a URL; give URLs to `Detector.stream`")
    if isinstance(frame, (str, os.PathLike)):
        return read_picture(frame)
    if isinstance(frame, (bytes, bytearray, memoryview)):
        from edgewright.runtime.io.pictures import decode_picture

        return decode_picture(bytes(frame), "the picture")
    if "PIL.Image" in sys.modules and isinstance(frame, sys.modules["PIL.Image"].Image):
        return _from_pillow(frame)
    raise InputError(f"a frame is a uint8 array, a path, a file's bytes or a PIL image, not {type(frame).__name__}")


def _from_pillow(image: Any) -> np.ndarray:
    from PIL import ImageOps

    from edgewright.runtime.io.pictures import on_white

    try:
        image = ImageOps.exif_transpose(image)
        # Pillow would clip 16-bit grey to white.
        if image.mode.startswith("I"):
            return as_bgr((np.asarray(image) >> 8).astype(np.uint8))
        frame = on_white(image)
        return as_bgr(np.asarray(image.convert("RGB")), "rgb") if frame is None else frame
    except (OSError, ValueError) as error:
        raise InputError(f"the PIL image cannot be read: {gist(error)}") from None
