"""Kernels that do little before their formulas: elementwise steps, means and bilinear samples."""

from __future__ import annotations

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.ir import F32, Value
from edgewright.compiler.kernels.formulas import Formulas
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.kernels.maths import fma
from edgewright.compiler.planning.layout import QUAD
from edgewright.compiler.planning.steps import Step, zeros


def elementwise(k: Kernel, step: Step) -> None:
    formulas = Formulas(k, step)
    with k.loop(0, formulas.blocks) as block:
        writer = formulas.for_block(block)
        with k.loop(k.start, k.stop) as y:
            for x, cells in k.tiles(step.shape[1], QUAD, step.need, y):
                writer.write(y, x, [None] * cells)


def mean(k: Kernel, step: Step) -> None:
    """Each row of the result is the mean of as many rows of the source as fall to it."""
    source, formulas = step.operation.source, Formulas(k, step)
    grid, planes, zero = k.layout.grid(source), k.planes(source), _zero_points(k, source, formulas.blocks)
    height, width = p.size(k.layout.tensors, source)
    rows = height // step.shape[0]
    with k.loop(0, formulas.blocks) as block:
        writer, plane = formulas.for_block(block), k.arena + planes[block]
        with k.loop(k.start, k.stop) as y:
            sums = [k.value(0, k.cpu.floats)] * QUAD
            with k.loop(0, rows, carry=sums) as row:
                first = plane + (y * rows + row) * grid.row
                for x, cells in k.tiles(width, carry=sums):
                    for cell in range(cells):
                        sums[cell] = sums[cell] + k.read_floats(first + (x + cell) * grid.cell, grid)
            average = (sums[0] + sums[1] + (sums[2] + sums[3])) * (1 / (rows * width))
            writer.write(y, 0, [average - (zero + block * 4 * k.cpu.lanes).load(k.cpu.floats)])


def bilinear(k: Kernel, step: Step) -> None:
    resize, formulas, lanes = step.operation, Formulas(k, step), k.cpu.lanes
    grid, planes = k.layout.grid(resize.source), k.planes(resize.source)
    zero = _zero_points(k, resize.source, formulas.blocks)
    above, below = (k.table(edge(resize.rows).astype(int) * grid.row) for edge in (np.floor, np.ceil))
    left, right = (k.table(edge(resize.columns).astype(int) * grid.cell) for edge in (np.floor, np.ceil))
    down, across = k.array(resize.rows % 1), k.array(resize.columns % 1)

    def mix(first: Value, second: Value, share: Value) -> Value:
        return fma(second - first, share.load(F32).splat(lanes), first)

    with k.loop(0, formulas.blocks) as block:
        writer, plane = formulas.for_block(block), k.arena + planes[block]
        offset = (zero + block * 4 * lanes).load(k.cpu.floats)
        with k.loop(k.start, k.stop) as y:
            rows = plane + above[y], plane + below[y]
            for x, cells in k.tiles(step.shape[1]):
                results = []
                for column in (x + cell for cell in range(cells)):
                    ends = [[k.read_floats(row + side[column], grid) for side in (left, right)] for row in rows]
                    upper, lower = (mix(first, second, across + column * 4) for first, second in ends)
                    results.append(mix(upper, lower, down + y * 4) - offset)
                writer.write(y, x, results)


def _zero_points(k: Kernel, view: p.View, blocks: int) -> Value:
    zero = zeros(k.layout.tensors, view)
    return k.channel_vectors(np.zeros(0, np.float32) if zero is None else zero.astype(np.float32), blocks)
