"""Depthwise convolution, of bytes or of floats.

A window is a few neighbouring cells of one row, shuffled so that each lane holds them all for its channel. One dot
product then serves a row of taps. Neighbouring outputs share windows, with their weights shifted to match.
"""

from __future__ import annotations

from typing import Iterator, Sequence

import numpy as np

from edgewright.compiler.cpus import Cpu
from edgewright.compiler.ir import I16, Index, Value
from edgewright.compiler.kernels.formulas import Formulas
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.kernels.maths import fma
from edgewright.compiler.kernels.weights import initial_sums
from edgewright.compiler.planning.layout import QUAD
from edgewright.compiler.planning.steps import Step

_WEIGHT_TYPES = {1: np.float32, 2: np.int16, 4: np.int8}


def depthwise(k: Kernel, step: Step) -> None:
    conv, cpu = step.operation, k.cpu
    formulas = Formulas(k, step)
    grid, planes = k.layout.grid(conv.source), k.planes(conv.source)
    # Where pairs of bytes could saturate, taps are widened to 16 bits.
    span = 1 if grid.item == 4 else 2 if cpu.saturates_pairs else 4
    kind, size = cpu.floats if span == 1 else cpu.integers, 4 * cpu.lanes
    kernel_rows, kernel_columns = conv.weights.shape[2:]
    covers = _covers(np.arange(kernel_columns) * conv.dilations[1] - conv.pads[1], conv.strides[1], span)
    patterns = list(dict.fromkeys(pattern for cover in covers for pattern in cover.values()))
    packed = _pack(conv.weights[:, 0], patterns, formulas.blocks, cpu.lanes)
    weights, starts = k.array(packed), k.channel_vectors(initial_sums(k.layout, conv), formulas.blocks)
    in_registers = packed.shape[1] <= cpu.registers * 3 // 8

    with k.loop(0, formulas.blocks) as block:
        plane, own_weights = k.arena + planes[block], weights + block * packed[0].nbytes
        writer, initial = formulas.for_block(block), (starts + block * size).load(kind)
        held = [(own_weights + i * size).load(kind) for i in range(packed.shape[1])] if in_registers else []
        for y, rows in _strips(k, 1 if step.need else 2):
            for x, cells in k.tiles(step.shape[1], QUAD, step.need, y):
                corner = plane + y * (conv.strides[0] * grid.row) + x * (conv.strides[1] * grid.cell)
                sums = [[initial] * cells for _ in range(rows)]
                windows: dict[tuple[int, int], Value] = {}
                for tap_row in range(kernel_rows):
                    for cell, start, pattern in ((i, *item) for i in range(cells) for item in covers[i].items()):
                        index = tap_row * len(patterns) + patterns.index(pattern)
                        factor = held[index] if held else (own_weights + index * size).load(kind)
                        for row, totals in enumerate(sums):
                            down = row * conv.strides[0] + tap_row * conv.dilations[0] - conv.pads[0]
                            if (down, start) not in windows:
                                cells_in = (corner + (down * grid.row + start * grid.cell)).load(k.cells(grid, span))
                                windows[down, start] = _window(cells_in, span)
                            totals[cell] = _accumulate(cpu, span, totals[cell], windows[down, start], factor)
                for row, totals in enumerate(sums):
                    writer.write(y + row, x, totals)


def _strips(k: Kernel, rows: int) -> Iterator[tuple[Index, int]]:
    """Emit the caller's loop body for strips of this many rows, and then for the rows that are left."""
    end = k.stop - (k.stop - k.start) % rows
    with k.loop(k.start, end, rows) as y:
        yield y, rows
    if rows > 1:
        with k.loop(end, k.stop) as y:
            yield y, 1


def _window(cells: Value, span: int) -> Value:
    if span == 1:
        return cells
    lanes = cells.count // span
    by_channel = cells.shuffle([cell * lanes + lane for lane in range(lanes) for cell in range(span)])
    return by_channel.cast("zext", I16) if span == 2 else by_channel


def _accumulate(cpu: Cpu, span: int, total: Value, window: Value, weights: Value) -> Value:
    if span == 1:
        return fma(window, weights, total)
    return cpu.dot_words(total, window, weights) if span == 2 else cpu.dot_bytes(total, window, weights)


def _covers(taps: np.ndarray, stride: int, span: int) -> list[dict[int, tuple[int, ...]]]:
    """For each cell of a quad: the first cell of each window that it reads, and the tap, or -1, in each slot."""
    covers: list[dict[int, tuple[int, ...]]] = []
    for cell in range(QUAD):
        positions = (taps + cell * stride).tolist()
        known = [start for cover in covers for start in cover]
        covers.append(min(_cover(positions, span, known), _cover(positions, span, []), key=len))
    return covers


def _cover(positions: Sequence[int], span: int, known: Sequence[int]) -> dict[int, tuple[int, ...]]:
    slots: dict[int, list[int]] = {}
    start = positions[0] - span
    for tap, position in enumerate(positions):
        if position >= start + span:
            start = max((first for first in known if first <= position < first + span), default=position)
        slots.setdefault(start, [-1] * span)[position - start] = tap
    return {start: tuple(pattern) for start, pattern in slots.items()}


def _pack(weights: np.ndarray, patterns: Sequence[tuple[int, ...]], blocks: int, lanes: int) -> np.ndarray:
    """From [channel, row, column] to [block, row and pattern, lane, slot]."""
    span = len(patterns[0])
    # A last column of zeros is what the slots marked -1 pick.
    padded = np.pad(weights, ((0, blocks * lanes - len(weights)), (0, 0), (0, 1))).astype(_WEIGHT_TYPES[span])
    return padded[:, :, np.array(patterns)].reshape(blocks, lanes, -1, span).swapaxes(1, 2)
