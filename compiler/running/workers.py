"""The threads of one session. They are Python's, but live in compiled code and never hold the GIL."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.compiler.running import control as c
from edgewright.compiler.running.memory import allocate

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_Word = ctypes.c_void_p

# Python's own locks work without the GIL, and on every system.
_new_lock = ctypes.PYFUNCTYPE(_Word)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, _Word, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_release = ctypes.PYFUNCTYPE(None, _Word)(("PyThread_release_lock", ctypes.pythonapi))
if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield


def usable_cores() -> int:
    """How many threads can run at once, given this process's affinity and any CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    groups = [Path()]
    with suppress(OSError, IndexError):
        groups += [Path(line.split(":", 2)[2].lstrip("/")) for line in _OWN_CGROUPS.read_text().splitlines()]
    for group in {above for own in groups for above in (own, *own.parents)}:
        first_version = [_CGROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([_CGROUPS / group / "cpu.max"], first_version):
            # No quota reads as "max", or as -1.
            with suppress(OSError, ValueError, ZeroDivisionError):
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


class Team:
    """The caller and `threads - 1` workers. The workers end when this object is collected."""

    def __init__(self, functions: dict[str, Any], threads: int, settings: dict[int, int], keep: object) -> None:
        """`settings` are words of the control block. The workers keep `keep` alive: the code, and what it points to."""
        self.process = os.getpid()
        self.words = words = allocate(8 * c.size(threads)).view(np.int64)
        for index, function in ((c.ACQUIRE, _acquire), (c.RELEASE, _release), (c.YIELD, _yield)):
            words[index] = ctypes.cast(function, _Word).value or 0
        words[list(settings)] = list(settings.values())
        words[c.THREADS] = threads
        self.address = words.ctypes.data
        for index in range(1, threads):
            words[c.LOCK + index * c.PER_THREAD] = lock = _new_lock()
            _acquire(lock, 0)
            arguments = (functions["serve"], words, index, keep)
            # If no thread can be had, the others take over its parts.
            with suppress(RuntimeError):
                threading.Thread(target=_serve, args=arguments, name="edgewright-native", daemon=True).start()
        weakref.finalize(self, _stop, functions["stop"], words, self.process, keep).atexit = False


def _serve(serve: Any, words: np.ndarray, index: int, _keep: object) -> None:
    serve(words.ctypes.data, index)


def _stop(stop: Any, words: np.ndarray, process: int, _keep: object) -> None:
    if os.getpid() == process:
        stop(words.ctypes.data)
