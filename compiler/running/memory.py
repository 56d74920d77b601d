"""Aligned buffers."""

from __future__ import annotations

import numpy as np

_PAGE, _HUGE_PAGE = 1 << 12, 1 << 21


def allocate(size: int, alignment: int = _PAGE) -> np.ndarray:
    """Zeroed bytes that start at a multiple of `alignment`. They take no memory until they are written."""
    # NumPy asks the system for huge pages from 4 MB on. They map evenly onto the caches, and need fewer lookups.
    alignment = _HUGE_PAGE if size > _HUGE_PAGE // 8 else alignment
    buffer = np.zeros((-(-size // alignment) + 1) * alignment, np.uint8)
    start = -buffer.ctypes.data % alignment
    return buffer[start : start + size]
