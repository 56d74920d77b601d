"""Kernels that only move stored values, bytes or floats alike: copies, picks, maximum pools and borders."""

from __future__ import annotations

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.ir import I8, Value, concatenate, vector
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.planning.layout import LINE, QUAD, Grid, round_up
from edgewright.compiler.planning.steps import Step, whole


def _target(k: Kernel, tensor: int) -> tuple[Value, Grid, Value]:
    """A tensor's first cell, its grid and its number of blocks."""
    view = whole(k.layout.tensors, tensor)
    return k.address(k.layout.offsets(view)[0]), k.layout.grid(view), k.parameter(k.layout.blocks(tensor))


def copy(k: Kernel, step: Step) -> None:
    """A run of channels that stays within a block on both sides is a shifted load. Runs are blended, two at a time."""
    view, lanes = whole(k.layout.tensors, step.written[0]), k.cpu.lanes
    grid, sources = k.layout.grid(view), k.layout.offsets(step.operation.source)
    shifted = sources - np.arange(len(sources)) % lanes * grid.item
    places, chosen = [], []
    for block, target in enumerate(k.layout.offsets(view)[::lanes]):
        starts = np.resize(shifted[block * lanes : (block + 1) * lanes], lanes)
        below, *runs = dict.fromkeys(starts)
        for run in runs or [below]:
            places += [run, below, target]
            chosen.append(np.tile((starts == run).repeat(grid.item), QUAD))
            below = target
    table, masks = k.table(places), k.array(np.where(chosen, np.uint8(255), np.uint8(0)))
    size = QUAD * grid.cell
    with k.loop(0, k.parameter(len(chosen))) as index:
        over, under, result = (k.arena + table[index * 3 + i] for i in range(3))
        mask = (masks + index * size).load(vector(size, I8))
        with k.loop(k.start * grid.row, k.stop * grid.row, size) as at:
            (result + at).store((over + at).load(mask.type) & mask | (under + at).load(mask.type) & ~mask)


def pick(k: Kernel, step: Step) -> None:
    operation = step.operation
    target, grid, blocks = _target(k, step.written[0])
    source, planes = k.layout.grid(operation.source), k.planes(operation.source)
    rows = k.table(operation.rows * source.row + operation.row_blocks * source.plane)
    across = operation.columns * source.cell + operation.column_blocks * source.plane
    columns = k.table(np.pad(across, (0, QUAD), "edge"))
    with k.loop(0, blocks) as block, k.loop(k.start, k.stop) as y:
        row_in, row_out = k.arena + planes[block] + rows[y], target + block * grid.plane + y * grid.row
        with k.loop(0, step.shape[1], QUAD) as x:
            cells = [(row_in + columns[x + cell]).load(k.cells(grid, 1)) for cell in range(QUAD)]
            (row_out + x * grid.cell).store(concatenate(cells))


def max_pool(k: Kernel, step: Step) -> None:
    """First down the columns, into a scratch row whose margins never win; then along that row."""
    pool, lanes = step.operation, k.cpu.lanes
    target, grid, blocks = _target(k, step.written[0])
    source, planes = k.layout.grid(pool.source), k.planes(pool.source)
    height, width = p.size(k.layout.tensors, pool.source)
    quad, stride = k.cells(grid, QUAD), pool.strides[1]
    lowest = k.value(0 if grid.item == 1 else -np.inf, quad)
    margin = round_up(pool.pads[1], QUAD)
    length = round_up(margin + max(width, step.shape[1] * stride) + pool.kernel[1] + (QUAD + 1) * stride, QUAD)
    k.scratch_size = length * grid.cell + LINE
    with k.loop(0, length, QUAD) as at:
        (k.scratch + at * grid.cell).store(lowest)

    def largest(values: list[Value]) -> Value:
        best = values[0]
        for value in values[1:]:
            best = best.maximum(value) if best.is_float else k.intrinsic("umax", best, value)
        return best

    # Up to a stride of 2, whole vectors are compared and every other cell is then dropped.
    cells = QUAD if stride <= 2 else 1
    kept = [cell * stride * lanes + lane for cell in range(cells) for lane in range(lanes)]
    loaded = k.cells(grid, cells * stride if cells > 1 else 1)
    with k.loop(0, blocks) as block, k.loop(k.start, k.stop) as y:
        plane, top = k.arena + planes[block], y * pool.strides[0] - pool.pads[0]
        rows = [plane + (top + row).maximum(0).minimum(height - 1) * source.row for row in range(pool.kernel[0])]
        for x, count in k.tiles(width):
            best = largest([(row + x * grid.cell).load(quad) for row in rows])
            real = [i if i < count * lanes else best.count + i for i in range(best.count)]
            (k.scratch + (x + margin) * grid.cell).store(best.shuffle(real, lowest))
        row_out = target + block * grid.plane + y * grid.row
        with k.loop(0, step.shape[1], cells) as first:
            left = k.scratch + (first * stride + (margin - pool.pads[1])) * grid.cell
            best = largest([(left + column * grid.cell).load(loaded) for column in range(pool.kernel[1])])
            (row_out + first * grid.cell).store(best.shuffle(kept))


def border(k: Kernel, tensor: int) -> None:
    """Fill the border beside these rows with the zero points, and above or below them if they are at that edge."""
    target, grid, blocks = _target(k, tensor)
    shape, cells = k.layout.tensors[tensor], k.layout.borders[tensor]
    points = np.zeros(shape.channels, np.float32) if shape.zero is None else shape.zero
    values = k.array(np.pad(points, (0, k.cpu.lanes)))
    gap = range(shape.width * grid.cell, grid.row, grid.cell)
    beside = sorted({*gap[: cells.sides], *gap[len(gap) - cells.sides :]})
    with k.loop(0, blocks) as block:
        plane, zero = target + block * grid.plane, (values + block * grid.cell).load(k.cells(grid, 1))
        with k.loop(k.start, k.stop) as y:
            for offset in beside:
                (plane + y * grid.row + offset).store(zero)
        above = (-cells.above * grid.row - round_up(cells.sides, QUAD) * grid.cell, 0)
        below = (shape.height * grid.row, (shape.height + cells.below) * grid.row)
        for at_edge, (start, stop) in ((k.start.equals(0), above), (k.stop.equals(shape.height), below)):
            with k.when(at_edge), k.loop(start, stop, QUAD * grid.cell) as offset:
                (plane + offset).store(concatenate([zero] * QUAD))
