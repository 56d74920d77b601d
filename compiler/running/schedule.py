"""Shares out the rows of each task among threads."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from edgewright.compiler.running.build import Call


class Piece(NamedTuple):
    call: Call
    start: int
    stop: int


def part(task: Sequence[Call], thread: int, threads: int) -> list[Piece]:
    """One thread's calls, in order. Calls with equally many rows are cut alike, as their task relies on."""
    # Rounding up gives a lone row to the first thread.
    pieces = [Piece(call, -(-call.rows * thread // threads), -(-call.rows * (thread + 1) // threads)) for call in task]
    return [piece for piece in pieces if piece.start < piece.stop]
