"""Attention, in floats. Each lane is a query, so the softmax needs no work across lanes.

The kernel's rows are tiles of queries, head after head.
"""

from __future__ import annotations

import numpy as np

from edgewright.compiler.cpus import Cpu
from edgewright.compiler.ir import F32, Index, Value
from edgewright.compiler.kernels.kernel import Kernel, Table
from edgewright.compiler.kernels.maths import exp, fma
from edgewright.compiler.planning.steps import Step, whole

_VECTORS = 2
"""Vectors of queries in a tile."""


def tile_count(cpu: Cpu, step: Step) -> int:
    return step.operation.heads * -(-step.shape[0] * step.shape[1] // (_VECTORS * cpu.lanes))


def attention(k: Kernel, step: Step) -> None:
    operation, cpu, layout = step.operation, k.cpu, k.layout
    grid, count = layout.grid(operation.key), step.shape[0] * step.shape[1]
    queries, size = _VECTORS * cpu.lanes, 4 * cpu.lanes
    y, x = np.divmod(np.arange(count), step.shape[1])
    views = (operation.query, operation.key, operation.value, whole(layout.tensors, step.written[0]))
    offsets = [y * grid.row + x * grid.cell, *map(layout.offsets, views)]
    cells, query, key, value, result = (k.table(np.pad(table, (0, queries), "edge")) for table in offsets)
    key_depth, value_depth = len(offsets[2]) // operation.heads, len(offsets[3]) // operation.heads
    # The scratch holds a row of floats, one for each query, for each channel and then for each key.
    row = _VECTORS * size
    by_channel, by_key = k.scratch, k.scratch + (max(key_depth, value_depth) + queries) * row
    k.scratch_size = (max(key_depth, value_depth) + count + 2 * queries) * row

    tiles = tile_count(cpu, step) // operation.heads
    with k.loop(k.start, k.stop) as item:
        head, first = item // tiles, item % tiles * queries
        with k.loop(0, key_depth) as channel:
            source = k.arena + query[head * key_depth + channel]
            for lane in range(queries):
                (by_channel + channel * row + lane * 4).store((source + cells[first + lane]).load(F32))
        _product(k, by_key, (cells, 0, count), by_channel, (key, head * key_depth, key_depth))

        totals = [_softmax(k, by_key + index * size, count, row) for index in range(_VECTORS)]
        _product(k, by_channel, (value, head * value_depth, value_depth), by_key, (cells, 0, count))
        shares = [1 / total for total in totals]
        with k.loop(0, value_depth) as channel:
            for index, share in enumerate(shares):
                address = by_channel + channel * row + index * size
                address.store(address.load(cpu.floats) * share)
        with k.loop(0, value_depth) as channel:
            target = k.arena + result[head * value_depth + channel]
            for lane in range(queries):
                (target + cells[first + lane]).store((by_channel + channel * row + lane * 4).load(F32))


def _softmax(k: Kernel, first: Value, count: int, row: int) -> Value:
    """Replace logits by their odds against the largest, and give the sum of those."""
    largest = [first.load(k.cpu.floats)]
    with k.loop(0, count, carry=largest) as index:
        largest[0] = largest[0].maximum((first + index * row).load(k.cpu.floats))
    total = [k.value(0, k.cpu.floats)]
    with k.loop(0, count, carry=total) as index:
        address = first + index * row
        # The floor keeps products clear of denormal numbers, which are slow.
        odds = exp(k.cpu, (address.load(k.cpu.floats) - largest[0]).maximum(-50))
        address.store(odds)
        total[0] = total[0] + odds
    return total[0]


def _product(
    k: Kernel, target: Value, outer: tuple[Table, Index, int], source: Value, inner: tuple[Table, Index, int]
) -> None:
    """Row i of `target` becomes the sum over j of row j of `source` times the float at outer[i] + inner[j].

    `outer` and `inner` are a table, the place to start in it, and a length.
    """
    cpu, size = k.cpu, 4 * k.cpu.lanes
    at_once = cpu.registers // 4
    with k.loop(0, outer[2], at_once) as i:
        bases = [k.arena + outer[0][outer[1] + i + index] for index in range(at_once)]
        sums = [k.value(0, cpu.floats)] * (at_once * _VECTORS)
        with k.loop(0, inner[2], carry=sums) as j:
            offset = inner[0][inner[1] + j]
            vectors = [(source + (j * _VECTORS + index) * size).load(cpu.floats) for index in range(_VECTORS)]
            for row, base in enumerate(bases):
                factor = (base + offset).load(F32).splat(cpu.lanes)
                for index, vector in enumerate(vectors, row * _VECTORS):
                    sums[index] = fma(factor, vector, sums[index])
        for index, total in enumerate(sums):
            (target + i * (_VECTORS * size) + index * size).store(total)
