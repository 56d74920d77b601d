"""What the caller tells compiled code about each frame. These fields lie at the start of the arena."""

from __future__ import annotations

import functools
import struct
from typing import NamedTuple

import numpy as np

from edgewright.compiler.running.memory import allocate

_CODES = {
    # The frame's pixels, or 0 if the input is already drawn; then the bytes between its rows, and in one row.
    "pixels": "Q",
    "stride": "q",
    "row_bytes": "q",
    # Where the resized frame lies in the input.
    "left": "q",
    "top": "q",
    "width": "q",
    "height": "q",
    # How many pixels along each axis make one (1 for a plain copy), and the tables from `resize_table`.
    "taps": "q",
    "column_table": "Q",
    "row_table": "Q",
    "tap_span": "q",
    "score": "f",
    "floor": "f",
    "iou": "f",
    # A box's x becomes clip((x - shift_x) * scale_x, least, limit_x), and its y likewise.
    **dict.fromkeys(("shift_x", "shift_y", "scale_x", "scale_y", "least", "limit_x", "limit_y"), "f"),
}
HEADER = struct.Struct("<" + "".join(_CODES.values()))
FIELDS = {name: (struct.calcsize(HEADER.format[: 1 + i]), code) for i, (name, code) in enumerate(_CODES.items())}
"""Each field's offset, and its code for `struct`."""

MAX_FRAME_SIDE = 32768
MIN_FRAME_WIDTH = 16
"""A row must fill a vector. Narrower frames are padded."""
TAPS = {"linear": 2, "nearest": 2, "cubic": 4}
WEIGHT_BITS = 14
TABLE_STEP = 16
BY_COLOUR = (0, 3, 1, 4, 2, 5, 2, 5)
"""The order in which the words of two neighbouring pixels meet a pair of weights. The last two are spare."""


class Table(NamedTuple):
    words: np.ndarray
    address: int
    span: int
    """The most values of the frame that four neighbouring pixels read among."""


@functools.lru_cache(256)
def resize_table(source: int, size: int, interpolation: str) -> Table:
    """How OpenCV resizes one axis. With `size` rounded up to a multiple of `TABLE_STEP`, the table has, for each pixel:

    - its first tap, in 32 bits;
    - then eight 16-bit places: `BY_COLOUR`, counted from the first tap of the first pixel in its group of four;
    - then, for each pair of taps, four copies of its two 16-bit weights.
    """
    taps, count = TAPS[interpolation], size + -size % TABLE_STEP
    index = np.minimum(np.arange(count), size - 1)
    if interpolation == "nearest":
        centres = np.floor(index * (1 / (size / source)))
    else:
        centres = (index + 0.5) * (source / size) - 0.5
    positions = np.floor(centres).astype(int)[:, None] + np.arange(taps) - (taps // 2 - 1)
    distances = np.abs(positions - centres[:, None])
    shares = _cubic(distances) if interpolation == "cubic" else 1 - distances

    # Taps outside the frame give their weight to the pixel at its edge.
    first = np.maximum(np.minimum(positions[:, 0], source - taps), 0)
    slots = np.minimum(np.maximum(positions, 0), source - 1) - first[:, None] + taps * np.arange(count)[:, None]
    weights = np.bincount(slots.ravel(), shares.ravel(), count * taps)
    pairs = np.rint(weights * (1 << WEIGHT_BITS)).astype(np.int16).view(np.int32).reshape(count, -1)
    offsets = 3 * (first - first[::4].repeat(4))
    picks = (offsets[:, None] + BY_COLOUR).astype(np.int16, order="C").view(np.int32)
    words = allocate(4 * (5 * count + 4 * pairs.size), 64).view(np.int32)
    np.concatenate([first.astype(np.int32), picks.ravel(), pairs.T.repeat(4)], out=words)
    return Table(words, words.ctypes.data, int(offsets.max()) + 3 * taps)


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Keys' cubic kernel, with OpenCV's slope."""
    slope = -0.75
    near = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
    far = slope * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, far)
