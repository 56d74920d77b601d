"""A kernel is a function of (arena, constants, start, stop, scratch) that computes the rows from `start` to `stop`.

Sizes are built into its code. Addresses and weights come from its constants, so layers of one shape share the code.
"""

from __future__ import annotations

from contextlib import contextmanager, nullcontext
from typing import ContextManager, Iterator

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.cpus import Cpu
from edgewright.compiler.ir import F32, I8, I32, I64, PTR, Function, Index, Value, vector
from edgewright.compiler.planning.layout import LINE, QUAD, Grid, Layout, round_up
from edgewright.compiler.planning.steps import Need
from edgewright.compiler.running.frame import FIELDS


class Table:
    """Integers among a kernel's constants."""

    def __init__(self, address: Value) -> None:
        self._address = address

    def __getitem__(self, index: Index) -> Value:
        return (self._address + index * 8).load(I64)


class Kernel(Function):
    def __init__(self, cpu: Cpu, layout: Layout) -> None:
        super().__init__(PTR, PTR, I64, I64, PTR)
        self.arena, self._constants, self.start, self.stop, self.scratch = self.arguments
        self.cpu, self.layout = cpu, layout
        self.scratch_size = 0
        """Bytes that the kernel needs at `scratch`, which no other thread uses."""
        self._parameters: list[int] = []
        self._arrays = bytearray()

    def constants(self) -> tuple[bytes, int]:
        """The constants, and where the kernel's argument points: after the parameters, before the arrays."""
        head = np.array(self._parameters[::-1], np.int64).tobytes().rjust(round_up(8 * len(self._parameters), LINE))
        return head + self._arrays, len(head)

    def parameter(self, number: int) -> Value:
        """A number that stays out of the code."""
        self._parameters.append(int(number))
        return (self._constants + -8 * len(self._parameters)).load(I64)

    def array(self, values: np.ndarray) -> Value:
        """The address of a copy of an array."""
        offset = len(self._arrays)
        self._arrays += values.tobytes() + bytes(-values.nbytes % LINE)
        return self._constants + self.parameter(offset)

    def table(self, numbers: np.ndarray | list[int]) -> Table:
        return Table(self.array(np.asarray(numbers, np.int64)))

    def channel_vectors(self, values: np.ndarray, blocks: int) -> Value:
        """The address of a vector for each block, from 32-bit values for each channel."""
        return self.array(np.pad(values, (0, blocks * self.cpu.lanes - len(values))))

    def planes(self, view: p.View) -> Table:
        """Where in the arena each block of a view starts."""
        return self.table(self.layout.offsets(view)[:: self.cpu.lanes])

    def address(self, offset: int) -> Value:
        return self.arena + self.parameter(offset)

    def field(self, name: str) -> Value:
        """One of the values that the caller sets for each frame."""
        offset, code = FIELDS[name]
        return (self.arena + offset).load({"q": I64, "Q": PTR, "f": F32}[code])

    def cells(self, grid: Grid, count: int) -> str:
        """The type of `count` neighbouring cells of a plane."""
        return vector(count * self.cpu.lanes, I8 if grid.item == 1 else F32)

    def read_floats(self, address: Value, grid: Grid) -> Value:
        """One cell of a plane. Bytes keep their zero points."""
        cell = address.load(self.cells(grid, 1))
        return cell if cell.is_float else cell.cast("zext", I32).cast("sitofp", F32)

    def tiles(
        self, width: int, size: int = QUAD, need: Need | None = None, y: Index = 0, carry: list[Value] | None = None
    ) -> Iterator[tuple[Index, int]]:
        """Emit the caller's loop body for the tiles of a row, giving each one's first cell and its length.

        With `need`, tiles of row `y` that hold no needed cell are skipped. Without, the body may update `carry`.
        """
        whole = width // size * size
        if whole:
            with self.loop(0, whole, size, carry) as x, self._if_needed(need, y, x, size):
                yield x, size
        if width > whole:
            with self._if_needed(need, y, whole, width - whole):
                yield whole, width - whole

    def _if_needed(self, need: Need | None, y: Index, x: Index, count: int) -> ContextManager[None]:
        return self._near_open_cell(need, y, x, count) if need else nullcontext()

    @contextmanager
    def _near_open_cell(self, need: Need, y: Index, x: Index, count: int) -> Iterator[None]:
        mask = self.layout.masks[need.level]
        left = self.address(mask.origin - need.radius) + y * mask.row + x
        span = f"i{8 * (count + 2 * need.radius)}"
        seen = self.value(0, span)
        for row in range(-need.radius, need.radius + 1):
            seen = seen | (left + row * mask.row).load(span)
        with self.when(~seen.equals(0)):
            yield
