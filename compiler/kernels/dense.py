"""Dense convolution, of bytes or of floats.

A tile keeps a sum in a register for each of some cells and some blocks of outputs. Its loop goes through a table of
offsets. At each it broadcasts 32 bits of every cell's input, four bytes or one float, against a vector of weights for
each block. Kernel size, dilation and the parts of the source all end up in that table.
"""

from __future__ import annotations

import itertools
from typing import Iterator

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.cpus import Cpu
from edgewright.compiler.ir import F32, I32, Index, Value
from edgewright.compiler.kernels.formulas import Formulas
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.kernels.maths import fma
from edgewright.compiler.planning.layout import QUAD
from edgewright.compiler.planning.steps import Step, zeros


def dense(k: Kernel, step: Step) -> None:
    conv, cpu = step.operation, k.cpu
    formulas = Formulas(k, step)
    grid, width = k.layout.grid(conv.source), step.shape[1]
    offsets, weights = _terms(k, conv, formulas.blocks * cpu.lanes)
    table = k.table(offsets)
    starts = k.channel_vectors(initial_sums(k, conv), formulas.blocks)
    tile_cells, tile_blocks = _tile(cpu, width, formulas.blocks, len(offsets), sparse=step.need is not None)
    is_float, size = grid.item == 4, 4 * cpu.lanes
    kind = cpu.floats if is_float else cpu.integers

    for first, blocks, packed in _groups(k, weights, tile_blocks):
        with k.loop(k.start, k.stop) as y:
            row = k.arena + y * (conv.strides[0] * grid.row)
            for x, cells in k.tiles(width, tile_cells, step.need, y):
                source = row + x * (conv.strides[1] * grid.cell)
                initial = [(starts + (first + block) * size).load(kind) for block in range(blocks)]
                sums = [initial[block] for block in range(blocks) for _ in range(cells)]
                with k.loop(0, len(offsets), carry=sums) as term:
                    inputs, factors = source + table[term], packed + term * (blocks * size)
                    vectors = [(factors + block * size).load(kind) for block in range(blocks)]
                    for cell in range(cells):
                        word = (inputs + cell * conv.strides[1] * grid.cell).load(F32 if is_float else I32)
                        spread = word.splat(cpu.lanes)
                        for block, vector in enumerate(vectors):
                            at = block * cells + cell
                            sums[at] = (
                                fma(spread, vector, sums[at]) if is_float else cpu.dot_bytes(sums[at], spread, vector)
                            )
                for block in range(blocks):
                    formulas.for_block(first + block).write(y, x, as_floats(sums[block * cells : (block + 1) * cells]))


def as_floats(sums: list[Value]) -> list[Value]:
    return [total if total.is_float else total.cast("sitofp", F32) for total in sums]


def initial_sums(k: Kernel, conv: p.Conv) -> np.ndarray:
    """For each output, what its sum starts from, so that it ends as if the zero points had been taken off."""
    zero = zeros(k.layout.tensors, conv.source)
    if zero is None:
        return np.zeros(len(conv.weights), np.float32)
    totals = conv.weights.sum((2, 3), np.int64)
    return -(totals[:, 0] * zero if p.is_depthwise(conv) else totals @ zero).astype(np.int32)


def _groups(k: Kernel, weights: np.ndarray, tile_blocks: int) -> Iterator[tuple[Index, int, Value]]:
    """Emit the caller's loop body for each group of blocks: its first block, its length, and its packed weights."""
    by_block = weights.reshape(len(weights), -1, k.cpu.lanes, weights.shape[2])
    whole = by_block.shape[1] // tile_blocks * tile_blocks
    packed = k.array(by_block[:, :whole].reshape(len(weights), whole // tile_blocks, -1).swapaxes(0, 1))
    with k.loop(0, whole, tile_blocks) as first:
        yield first, tile_blocks, packed + first * by_block[:, 0].nbytes
    if whole < by_block.shape[1]:
        yield whole, by_block.shape[1] - whole, k.array(by_block[:, whole:])


def _terms(k: Kernel, conv: p.Conv, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of the 32-bit words that the first cell reads, and weights of [word, output, values in a word]."""
    grid = k.layout.grid(conv.source)
    rows, columns = (np.arange(conv.weights.shape[2 + i]) * conv.dilations[i] - conv.pads[i] for i in (0, 1))
    within_row = k.layout.offsets(conv.source)[:, None, None] + columns * grid.cell
    # The input's pixels are packed, so its words start wherever a row of the kernel does.
    aligned_to = within_row.min() if conv.source[0].tensor == p.IMAGE else 0
    slots = (within_row - aligned_to) % 4 + 0 * rows[:, None]
    offsets, words = np.unique(within_row + rows[:, None] * grid.row - slots, return_inverse=True)

    weights = np.zeros((len(offsets), 4 // grid.item, outputs), np.int32 if grid.item == 1 else np.float32)
    by_tap = np.pad(conv.weights.reshape(len(conv.weights), -1).T, ((0, 0), (0, outputs - len(conv.weights))))
    np.add.at(weights, (words.ravel(), slots.ravel()), by_tap.astype(weights.dtype))
    weights = weights.swapaxes(1, 2)
    return (offsets, weights) if grid.item == 4 else _exact_bytes(offsets, weights, k.cpu.saturates_pairs)


def _exact_bytes(offsets: np.ndarray, weights: np.ndarray, saturates_pairs: bool) -> tuple[np.ndarray, np.ndarray]:
    """Weights that one dot product cannot take exactly are spread over several, of the same word."""
    all_offsets, all_weights = [], []
    while len(offsets):
        taken = weights.clip(-128, 127)
        if saturates_pairs:
            first = taken[..., ::2]
            taken[..., 1::2] = taken[..., 1::2].clip(-128 - np.minimum(first, 0), 128 - np.maximum(first, 0))
        all_offsets.append(offsets)
        all_weights.append(taken.astype(np.int8))
        left = (weights != taken).any((1, 2))
        offsets, weights = offsets[left], (weights - taken)[left]
    return np.concatenate(all_offsets), np.concatenate(all_weights)


def _tile(cpu: Cpu, width: int, blocks: int, terms: int, sparse: bool) -> tuple[int, int]:
    """The cells and blocks of the fastest tile, for a core that starts two dots and two loads a cycle."""

    def pieces(total: int, size: int) -> list[int]:
        return [size] * (total // size) + ([total % size] if total % size else [])

    def cycles(tile: tuple[int, int]) -> float:
        shapes = list(itertools.product(pieces(width, tile[0]), pieces(blocks, tile[1])))
        latency, overhead = 4.5, 8
        each = (terms * (max(c * b / 2, (c + b) / 1.6, latency) + 0.3) + overhead for c, b in shapes)
        # Each shape of tile is more code to build, and to keep in the instruction cache.
        return sum(each) * (1 + 0.0005 * sum(c * b for c, b in set(shapes)))

    spare = 3 if cpu.saturates_pairs else 1
    most = min(cpu.registers * 13 // 16, cpu.registers - spare)
    lengths = {min(width, QUAD)} if sparse else {min(width, size) for size in (*range(QUAD, most + 1, QUAD), most)}
    tiles = [
        (cells, count)
        for cells in sorted(lengths)
        for count in range(1, min(blocks, 8) + 1)
        if (cells == width or cells % QUAD == 0)
        and cells * count <= most
        and (cells + 1) * count + spare <= cpu.registers
    ]
    return min(tiles, key=cycles)
