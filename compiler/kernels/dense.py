"""Dense convolution, of bytes or of floats.

A tile keeps a sum in a register for each of some cells and some blocks of outputs. Its loop goes through a table of
offsets. At each it broadcasts 32 bits of every cell's input, four bytes or one float, against a vector of weights for
each block. Kernel size, dilation and the parts of the source all end up in that table.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import Iterator, NamedTuple

from edgewright.compiler.cpus import Cpu
from edgewright.compiler.ir import F32, I32, I64, Index, Value
from edgewright.compiler.kernels import weights
from edgewright.compiler.kernels.formulas import Formulas
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.kernels.maths import fma
from edgewright.compiler.planning.layout import QUAD
from edgewright.compiler.planning.steps import Step

_OVERLAPPED_TERMS, _OVERLAPPED_SUMS = 56, 12
"""Up to this many terms, finishing a sum is much of its cost. Smaller tiles then pay, since two fit in registers."""


class _Group(NamedTuple):
    """The blocks of outputs that a tile computes."""

    first: Index
    blocks: int
    weights: Value


def dense(k: Kernel, step: Step) -> None:
    _Dense(k, step).emit()


class _Dense:
    def __init__(self, k: Kernel, step: Step) -> None:
        self._k, self._step, self._formulas = k, step, Formulas(k, step)
        conv, cpu, blocks = step.operation, k.cpu, self._formulas.blocks
        self._grid = k.layout.grid(conv.source)
        self._kind, self._size = cpu.floats if self._grid.item == 4 else cpu.integers, 4 * cpu.lanes
        # With few outputs, loading the words costs more than multiplying them, so cells share them.
        by_rows = blocks <= 2 and not cpu.saturates_pairs and conv.weights.shape[3] <= 7
        self._terms = weights.terms(k.layout, conv, by_rows, cpu.saturates_pairs)
        self._starts = k.table(self._terms.starts)
        self._initial = k.channel_vectors(weights.initial_sums(k.layout, conv), blocks)

    def emit(self) -> None:
        k, step, width = self._k, self._step, self._step.shape[1]
        is_short = len(self._terms.starts) * len(self._terms.within) <= _OVERLAPPED_TERMS
        overlaps = is_short and step.need is None and step.opens is None and k.cpu.registers > 2 * _OVERLAPPED_SUMS
        most = _OVERLAPPED_SUMS if overlaps else k.cpu.registers * 13 // 16
        size, blocks = _tile(k.cpu, width, self._formulas.blocks, self._terms, most, step.need is not None)
        for group in self._groups(blocks):
            if overlaps:
                whole = width // size * size
                for start, stop in ((0, whole), (whole, width)):
                    if start < stop:
                        self._overlapped(group, start, stop, min(size, stop - start))
                continue
            with k.loop(k.start, k.stop) as y:
                for x, cells in k.tiles(width, size, step.need, y):
                    sums = self._new_sums(group, cells)
                    self._add(group, y, x, sums, range(len(self._terms.starts)))
                    for block in range(group.blocks):
                        self._finish(group.first + block, y, x, sums[block * cells : (block + 1) * cells])

    def _groups(self, blocks: int) -> Iterator[_Group]:
        """Emit the caller's loop body for groups of this many blocks, and then for the blocks that are left."""
        k, total = self._k, self._formulas.blocks
        by_block = self._terms.weights.reshape(-1, total, self._terms.weights[0, 0].size // total)
        whole = total // blocks * blocks
        packed = k.array(by_block[:, :whole].reshape(len(by_block), whole // blocks, -1).swapaxes(0, 1))
        with k.loop(0, whole, blocks) as first:
            yield _Group(first, blocks, packed + first * by_block[:, 0].nbytes)
        if whole < total:
            yield _Group(whole, total - whole, k.array(by_block[:, whole:]))

    def _overlapped(self, group: _Group, start: int, stop: int, cells: int) -> None:
        """Finish each tile, a quad at a time, among the dot products of the next: they use other parts of the core."""
        k, bundles = self._k, len(self._terms.starts)
        quads = list(itertools.product(range(group.blocks), range(0, cells, QUAD)))
        # Before the first tile, made-up sums are finished into its place.
        waiting = [k.start, k.value(start, I64), *self._new_sums(group, cells)]

        def finish_waiting(block: int, first: int) -> None:
            y, x, *sums = waiting
            self._finish(group.first + block, y, x + first, sums[block * cells : (block + 1) * cells][first:][:QUAD])

        with k.loop(k.start, k.stop, carry=waiting) as y, k.loop(start, stop, cells, waiting) as x:
            sums = self._new_sums(group, cells)
            for index, quad in enumerate(quads):
                share = range(bundles * index // len(quads), bundles * (index + 1) // len(quads))
                self._add(group, y, x, sums, share)
                finish_waiting(*quad)
            waiting[:] = y, x, *sums
        for quad in quads:
            finish_waiting(*quad)

    def _new_sums(self, group: _Group, cells: int) -> list[Value]:
        """A tile's sums lie block after block."""
        vectors = [(self._initial + (group.first + i) * self._size).load(self._kind) for i in range(group.blocks)]
        return [vector for vector in vectors for _ in range(cells)]

    def _add(self, group: _Group, y: Index, x: Index, sums: list[Value], bundles: range) -> None:
        """Add some bundles of terms to the sums of the tile at (y, x)."""
        k, (down, across) = self._k, self._step.operation.strides
        source = k.arena + y * (down * self._grid.row) + x * (across * self._grid.cell)
        if bundles:
            with k.loop(bundles.start, bundles.stop, carry=sums) as bundle:
                self._add_bundle(group, source, bundle, sums)

    def _add_bundle(self, group: _Group, source: Value, bundle: Index, sums: list[Value]) -> None:
        cpu, within, cells = self._k.cpu, self._terms.within, len(sums) // group.blocks
        count = len(within) * group.blocks
        words, first = source + self._starts[bundle], group.weights + bundle * (count * self._size)
        vectors = [(first + index * self._size).load(self._kind) for index in range(count)]
        readers = defaultdict(list)
        for cell, (term, offset) in itertools.product(range(cells), enumerate(within)):
            readers[offset + cell * self._step.operation.strides[1] * self._grid.cell].append((cell, term))
        for offset, users in readers.items():
            word = (words + offset).load(F32 if self._grid.item == 4 else I32).splat(cpu.lanes)
            for (cell, term), block in itertools.product(users, range(group.blocks)):
                at, vector = block * cells + cell, vectors[term * group.blocks + block]
                sums[at] = fma(word, vector, sums[at]) if word.is_float else cpu.dot_bytes(sums[at], word, vector)

    def _finish(self, block: Index, y: Index, x: Index, sums: list[Value]) -> None:
        self._formulas.for_block(block).write(y, x, sums)


def _tile(cpu: Cpu, width: int, blocks: int, terms: weights.Terms, most: int, is_sparse: bool) -> tuple[int, int]:
    """The cells and blocks of the fastest tile of up to `most` sums, if a core starts two dots a cycle."""
    bundle = len(terms.within)

    def pieces(total: int, size: int) -> list[int]:
        return [size] * (total // size) + ([total % size] if total % size else [])

    def cycles(tile: tuple[int, int]) -> float:
        shapes = list(itertools.product(pieces(width, tile[0]), pieces(blocks, tile[1])))
        latency, overhead = 4.5, 8
        each = (
            len(terms.starts) * bundle * (max(c * b / 2, (c + b) / 1.6, latency) + 0.3) + overhead for c, b in shapes
        )
        # Each shape of tile is more code to build, and to keep in the instruction cache.
        return sum(each) * (1 + 0.0005 * sum(c * b for c, b in set(shapes)))

    free = cpu.registers - (3 if cpu.saturates_pairs else 1)
    lengths = [QUAD] if is_sparse else [*range(QUAD, most + 1, QUAD), width]
    tiles = [
        (cells, count)
        for cells in sorted({min(width, length) for length in lengths})
        for count in range(1, min(blocks, 8) + 1)
        if cells * count <= most and ((cells + bundle) * count <= free or (cells <= QUAD and count == 1))
    ]
    return min(tiles, key=cycles)
