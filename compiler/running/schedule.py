"""Shares out the rows of each task among threads."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from edgewright.compiler.running.build import Call

_STRIP_BYTES = 384 << 10
"""A thread takes its rows through all the kernels of a task in strips of about this size, which stay in its cache."""


class Piece(NamedTuple):
    call: Call
    start: int
    stop: int


def share(task: Sequence[Call], threads: int) -> list[list[Piece]]:
    """For each thread, its calls in order. Calls with equally many rows are cut alike, as their task relies on."""
    touched = sum(call.bytes_touched for call in task)
    strips = max(1, min(touched // (threads * _STRIP_BYTES), max(call.rows for call in task) // (4 * threads)))
    return [
        [piece for strip in range(strips) for call in task for piece in _piece(call, thread, threads, strip, strips)]
        for thread in range(threads)
    ]


def _piece(call: Call, thread: int, threads: int, strip: int, strips: int) -> list[Piece]:
    # Rounding up gives a lone row to the first thread.
    first, last = (-(-call.rows * index // threads) for index in (thread, thread + 1))
    # Some kernels take two or four rows at once.
    height = -(-(last - first) // (4 * strips)) * 4
    start, stop = first + strip * height, min(last, first + (strip + 1) * height)
    return [Piece(call, start, stop)] if start < stop else []
