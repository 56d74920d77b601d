"""Aligned buffers, and memory for machine code."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import weakref

import numpy as np

_PAGE, _HUGE_PAGE = 1 << 12, 1 << 21


def allocate(size: int, alignment: int = _PAGE) -> np.ndarray:
    """Zeroed bytes that start at a multiple of `alignment`. They take no memory until they are written."""
    # NumPy asks the system for huge pages from 4 MB on. They map evenly onto the caches, and need fewer lookups.
    alignment = _HUGE_PAGE if size > _HUGE_PAGE // 8 else alignment
    buffer = np.zeros((-(-size // alignment) + 1) * alignment, np.uint8)
    start = -buffer.ctypes.data % alignment
    return buffer[start : start + size]


class Executable:
    """A copy of machine code at `address`, for as long as this object lives. It can be run, but not written."""

    def __init__(self, code: bytes) -> None:
        size = ctypes.c_size_t(len(code))
        if sys.platform == "win32":
            system, commit, release, writable, runnable = ctypes.WinDLL("kernel32"), 0x3000, 0x8000, 0x04, 0x20
            system.VirtualAlloc.restype = ctypes.c_void_p
            self.address = system.VirtualAlloc(None, size, commit, writable)
            start = ctypes.c_void_p(self.address)
            weakref.finalize(self, system.VirtualFree, start, ctypes.c_size_t(0), release).atexit = False
            ctypes.memmove(start, code, size)
            if not system.VirtualProtect(start, size, runnable, ctypes.byref(ctypes.c_ulong())):
                raise ctypes.WinError()
        else:
            self._pages = np.frombuffer(mmap.mmap(-1, len(code), mmap.MAP_PRIVATE), np.uint8)
            self._pages[:] = np.frombuffer(code, np.uint8)
            self.address = self._pages.ctypes.data
            system = ctypes.CDLL(None, use_errno=True)
            if system.mprotect(ctypes.c_void_p(self.address), size, mmap.PROT_READ | mmap.PROT_EXEC):
                raise OSError(f"this system does not let compiled code run: {os.strerror(ctypes.get_errno())}")
