"""The 64-bit words through which Python and the threads of one session talk to each other.

Tasks are numbered on from frame to frame, and a task's number is its ticket. Each thread's part of a task is claimed,
and then done, by raising a word to that ticket. Words that different threads write lie in different cache lines.
"""

from __future__ import annotations

_APART = 16

FRAME = 0
"""The ticket before the current frame's first, or `STOPPED`."""
STOPPED = -1

ARENA, SCRATCH, SCRATCH_SIZE, THREADS, TASKS = range(_APART, _APART + 5)
STAMPS, LISTS, CALLS, TICKS, ACQUIRE, RELEASE, YIELD = range(TASKS + 1, TASKS + 8)
"""`STAMPS` gets the clock before each task, and after the last. `LISTS[task * threads + part]` is the first of a
part's `CALLS`, each (function, constants, start, stop). If `TICKS` is not 0, it gets each call's time. The last three
are C functions."""

PER_THREAD = 3 * _APART
CLAIMED, DONE, ASLEEP = range(2 * _APART, 2 * _APART + PER_THREAD, _APART)
LOCK = ASLEEP + 1
"""These four are the first thread's, and repeat every `PER_THREAD` words."""


def size(threads: int) -> int:
    return CLAIMED + threads * PER_THREAD
