"""The end of a kernel: a step's formulas, applied to results that are still in registers, and its stores."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.expressions import Expr, walk
from edgewright.compiler.ir import F32, I8, Index, Value
from edgewright.compiler.kernels import maths
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.planning.folding import Folder
from edgewright.compiler.planning.layout import QUAD
from edgewright.compiler.planning.steps import Step, whole, zeros


class Formulas:
    """Make one at the start of a kernel. Then `for_block` gives a writer for each block of channels."""

    def __init__(self, k: Kernel, step: Step) -> None:
        self.k, self.step = k, step
        tensors = k.layout.tensors
        self.blocks = -(-step.shape[2] // k.cpu.lanes)
        points = [tensors[store.tensor].zero for store in step.stores]
        table_scale = None if any(zero is None for zero in points) else maths.silu_scale(k.cpu)
        folder = Folder([store.value for store in step.stores], lambda node: zeros(tensors, node.value), table_scale)
        self.roots = [
            folder.floats(store.value) if zero is None else folder.bytes(store.value, zero)
            for store, zero in zip(step.stores, points)
        ]
        nodes = walk(self.roots)
        self.constants = [node for node in nodes if node.op == "constant"]
        self.loads = {node: k.planes(node.value) for node in nodes if node.op == "load"}
        self.targets = [k.address(k.layout.offsets(whole(tensors, tensor))[0]) for tensor in step.written]

        # A last row of zeros, padded with NaN, keeps the lanes past the last channel from opening a cell.
        rows = np.full((len(self.constants) + 1, self.blocks * k.cpu.lanes), np.nan, np.float32)
        rows[:-1] = 0
        for row, value in zip(rows, [*(node.value for node in self.constants), 0]):
            row[: step.shape[2]] = value
        by_block = rows.reshape(len(rows), self.blocks, -1).swapaxes(0, 1)
        self.vectors, self.vectors_stride = k.array(by_block), by_block[0].nbytes

    def for_block(self, block: Index) -> Writer:
        return Writer(self, block)


class Writer:
    """Finishes cells of one block. It holds the block's constants, which are loaded where it is made."""

    def __init__(self, formulas: Formulas, block: Index) -> None:
        k, step = formulas.k, formulas.step
        self._k, self._step, self._roots = k, step, formulas.roots
        vectors = formulas.vectors + block * formulas.vectors_stride
        size = 4 * k.cpu.lanes
        self._constants = {node: (vectors + i * size).load(k.cpu.floats) for i, node in enumerate(formulas.constants)}
        self._planes = {node: k.arena + planes[block] for node, planes in formulas.loads.items()}
        grids = [k.layout.grid(whole(k.layout.tensors, tensor)) for tensor in step.written]
        self._targets = [(first + block * grid.plane, grid) for first, grid in zip(formulas.targets, grids)]
        if step.opens is not None:
            padding = (vectors + len(self._constants) * size).load(k.cpu.floats)
            self._floor = k.field("floor").splat(k.cpu.lanes) + padding

    def write(self, y: Index, x: Index, results: Sequence[Value | None]) -> None:
        """Finish a run of cells from (y, x), where x starts a quad. With no operation, the results are None."""
        for first in range(0, len(results), QUAD):
            self._write_quad(y, x + first, results[first : first + QUAD])

    def _write_quad(self, y: Index, x: Index, results: Sequence[Value | None]) -> None:
        cpu = self._k.cpu
        cells = [self._evaluate(y, x, index, result) for index, result in enumerate(results)]
        if self._step.opens is not None:
            self._open(self._step.opens, y, x, [values[0] >= self._floor for values in cells])
        for (plane, grid), values in zip(self._targets, zip(*cells)):
            address = plane + y * grid.row + x * grid.cell
            if grid.item == 1:
                # Rows are whole quads, so a short one may be filled with anything.
                integers = [cpu.round(value) for value in values]
                address.store(cpu.pack_bytes((integers * QUAD)[:QUAD]))
            else:
                for index, value in enumerate(values):
                    (address + index * grid.cell).store(value)

    def _evaluate(self, y: Index, x: Index, index: int, result: Value | None) -> list[Value]:
        def leaf(node: Expr) -> Value:
            if node.op == "constant":
                return self._constants[node]
            if node.op == "result":
                assert result is not None
                return result if result.is_float else result.cast("sitofp", F32)
            grid, address = self._k.layout.grid(node.value), self._planes[node]
            size = p.size(self._k.layout.tensors, node.value)
            if size == self._step.shape[:2]:
                address = address + y * grid.row + x * grid.cell + index * grid.cell
            elif size != (1, 1):
                # The planner's own loads may be of a map of half the size.
                address = address + (y >> 1) * grid.row + x * (grid.cell // 2) + index // 2 * grid.cell
            return self._k.read_floats(address, grid)

        return maths.emit(self._k.cpu, self._roots, leaf)

    def _open(self, level: int, y: Index, x: Index, reached: Sequence[Value]) -> None:
        k, mask = self._k, self._k.layout.masks[level]
        either = reached[0]
        for lanes in reached[1:]:
            either = either | lanes
        with k.when(either.any()):
            first = k.address(mask.origin) + y * mask.row + x
            for index, lanes in enumerate(reached):
                flag = first + index
                flag.store(flag.load(I8) | lanes.any().cast("zext", I8))
