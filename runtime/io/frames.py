"""From whatever an application calls a frame to a BGR array."""

from __future__ import annotations

import os
import sys
from typing import Any, Protocol, Sequence, Union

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
    """Any kind of frame as a uint8 array of [height, width, 3] in BGR order. A BGR array is not copied.

    `color` is the order of an array's channels. Files and Pillow's images know their own.
    """
    if isinstance(frame, np.ndarray):
        if frame.ndim in (1, 2) and _is_encoded(frame):
            return as_bgr(frame.tobytes())
        channels = frame.shape[2] if frame.ndim == 3 else 1
        if frame.dtype != np.uint8 or not frame.size or frame.ndim not in (2, 3) or channels not in (1, 3, 4):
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


def width_and_height(name: str, size: int | Sequence[int], least: int, most: int | None = None) -> tuple[int, int]:
    """Check an option that is one side, or a width and a height. `name` is for the message."""
    sides = np.ravel(size)
    is_size = sides.dtype.kind in "iu" and len(sides) in (1, 2)
    if not is_size or sides.min() < least or (most is not None and sides.max() > most):
        limits = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name} is a side, or a width and a height, {limits} pixels, not {size!r}")
    return int(sides[0]), int(sides[-1])


def _is_encoded(array: np.ndarray) -> bool:
    """Whether an array is a file's bytes, as `cv2.imencode` gives them: [n], or [n, 1] in older releases."""
    return array.dtype == np.uint8 and array.size == len(array) and array.size > 1


def _eight_bit(grey: np.ndarray) -> np.ndarray:
    """Pillow's mode I states no range, and holds both 16-bit files and converted 8-bit pictures."""
    if grey.min() < 0 or grey.max() > 65535:
        raise ValueError("its values are outside 0 to 65535")
    is_eight_bit = grey.dtype.itemsize > 2 and grey.max() <= 255
    return (grey if is_eight_bit else grey >> 8).astype(np.uint8)


def _from_pillow(image: Any) -> np.ndarray:
    from PIL import ImageOps

    from edgewright.runtime.io.pictures import on_white

    try:
        image = ImageOps.exif_transpose(image)
        # Pillow would clip 16-bit grey to white.
        if image.mode.startswith("I"):
            return cv2.cvtColor(_eight_bit(np.asarray(image)), cv2.COLOR_GRAY2BGR)
        frame = on_white(image)
        return as_bgr(np.asarray(image.convert("RGB")), "rgb") if frame is None else frame
    except (OSError, ValueError, cv2.error) as error:
        raise InputError(f"the PIL image cannot be read: {gist(error)}") from None
