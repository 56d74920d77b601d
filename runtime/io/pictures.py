"""Reading a picture as a viewer shows it. Pillow reads the header, and OpenCV, which is faster, the pixels."""

from __future__ import annotations

import io
import os
import threading
import warnings
from contextlib import contextmanager
from typing import IO, Iterator

import cv2
import numpy as np
from PIL import Image

from edgewright.runtime.errors import InputError

MAX_PIXELS = 160_000_000
_MAX_BYTES = 2**30
_ORIENTATION, _WIDTH, _HEIGHT = 274, 256, 257
# An EXIF orientation is undone by a transposition, if it is 5 or more, and then by this flip.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
_UNREADABLE = "not a readable picture (empty, damaged or of an unknown format)"
# These are the formats that OpenCV decodes too, so a stranger's file reaches none of Pillow's rarer parsers.
_COMMON, _OTHERS = ("JPEG", "PNG", "BMP", "PPM", "GIF"), ("TIFF", "WEBP", "AVIF", "JPEG2000")
# The filters of `warnings` belong to the whole process.
_FILTERS = threading.Lock()


def read_picture(path: str | os.PathLike[str]) -> np.ndarray:
    """Read a picture as 8-bit BGR, whatever the file holds, rotated by its EXIF tag. Transparency becomes white."""
    with _file(path) as file:
        if os.fstat(file.fileno()).st_size > _MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of 1 GiB")
        return _decoded(file, str(path), MAX_PIXELS)


def decode_picture(data: bytes, name: str, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """As `read_picture`, from a file's content. `name` is for messages."""
    return _decoded(io.BytesIO(data), name, max_pixels)


def _decoded(file: IO[bytes], name: str, max_pixels: int) -> np.ndarray:
    with _opened(file, name, max_pixels) as (image, orientation):
        frame = on_white(image)
        if frame is None:
            file.seek(0)
            # Not `imread`: it fails on non-ASCII names on Windows, and accepts a JPEG that is cut short.
            frame = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if frame is None:
            raise InputError(f"{name}: {_UNREADABLE}")
        if image.format == "TIFF":  # Both libraries turn these themselves.
            return frame
        if orientation >= 5:
            frame = cv2.transpose(frame)
        return cv2.flip(frame, _FLIPS[orientation]) if orientation in _FLIPS else frame


def picture_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The width and height that `read_picture` would give, from the header alone."""
    with _file(path) as file, _opened(file, str(path), MAX_PIXELS) as (image, orientation):
        width, height = (image.getexif()[tag] for tag in (_WIDTH, _HEIGHT)) if image.format == "TIFF" else image.size
        return (height, width) if orientation >= 5 else (width, height)


@contextmanager
def _file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


@contextmanager
def _opened(file: IO[bytes], name: str, max_pixels: int) -> Iterator[tuple[Image.Image, int]]:
    oversized = f"larger than the limit of {max_pixels / 1e6:g} megapixels"
    try:
        with _FILTERS, warnings.catch_warnings():
            # Pillow warns of a camera's odd metadata, and of sizes that we allow.
            warnings.simplefilter("ignore")
            image = _identified(file)
            orientation = _orientation(image)
        if image.width * image.height > max_pixels:
            raise InputError(f"{name}: {image.width}x{image.height} is {oversized}")
        yield image, orientation
    except Image.DecompressionBombError:
        raise InputError(f"{name}: {oversized}") from None
    except MemoryError:
        raise InputError(f"{name}: too large for the memory that is free") from None
    # Once Ultralytics is imported, `Image.open` answers a bad file by importing a plugin.
    except (OSError, ValueError, SyntaxError, EOFError, ImportError, cv2.error):
        raise InputError(f"{name}: {_UNREADABLE}") from None


def _identified(file: IO[bytes]) -> Image.Image:
    Image.preinit()
    start = file.read(16)
    file.seek(0)
    # Loading all of Pillow's plugins takes longer than reading a picture.
    if not any(accepts and accepts(start) for _, accepts in map(Image.OPEN.__getitem__, _COMMON)):
        Image.init()
    return Image.open(file, formats=[name for name in (*_COMMON, *_OTHERS) if name in Image.OPEN])


def _orientation(image: Image.Image) -> int:
    try:
        # `getexif` would decode a whole PNG, and would follow XMP, which browsers ignore.
        tags = image.getexif() if image.format == "TIFF" else Image.Exif()
        if image.info.get("exif"):
            tags.load(image.info["exif"])
        value = tags.get(_ORIENTATION, 1)
    except Exception:  # Damaged metadata fails in many ways, and leaves the picture good.
        return 1
    return int(value) if value in range(1, 9) else 1


def on_white(image: Image.Image) -> np.ndarray | None:
    """A transparent image on a white page, as BGR; or None if it has no transparency.

    OpenCV would show whatever colours lie hidden under the transparent parts.
    """
    if image.mode not in ("RGBA", "LA", "PA") and not (image.mode in ("P", "RGB") and "transparency" in image.info):
        return None
    layer = image.convert("RGBA")
    page = Image.new("RGB", layer.size, "white")
    page.paste(layer, mask=layer)
    return cv2.cvtColor(np.asarray(page), cv2.COLOR_RGB2BGR)
