"""3×3 convolution of bytes by Winograd's F(4×4, 3×3), which takes a quarter of the multiplications.

A patch of 6×6 cells gives 4×4 results. Patches and weights are transformed into 16-bit words, multiplied position by
position, and transformed back. All of it is in whole numbers, so the sums are exactly those of the dense kernel.
"""

from __future__ import annotations

import itertools
from typing import Sequence

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.cpus import Cpu
from edgewright.compiler.ir import I8, I16, I32, Value, concatenate, vector
from edgewright.compiler.kernels.formulas import Formulas
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.kernels.weights import initial_sums
from edgewright.compiler.planning.layout import LINE, round_up
from edgewright.compiler.planning.steps import Step, on_blocks

_SIDE, _PATCH, _POSITIONS = 4, 6, 36
# The usual transform times 24, to make it whole. Its last row is times 6, to fit 16 bits; `_to_results` makes that up.
_WEIGHT_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]], np.float32)
# So results come out times 24² = 9 × 2⁶, modulo 2³². Dividing by 9 is a multiplication there, and 26 bits are left.
_GAIN, _NINTH, _SHIFT = 576, pow(9, -1, 1 << 32), 6


def pays(cpu: Cpu, step: Step) -> bool:
    """Whether this kernel can run a dense convolution, and should beat the dense kernel."""
    conv = step.operation
    is_plain = conv.weights.shape[2:] == (3, 3) and conv.strides == conv.dilations == (1, 1)
    if not is_plain or conv.weights.dtype != np.int8 or step.need is not None or step.opens is not None:
        return False
    if conv.source[0].tensor == p.IMAGE or not on_blocks(conv.source, cpu.lanes):
        return False
    largest_sum = 255 * np.abs(conv.weights.astype(np.int32)).sum((1, 2, 3)).max()
    outputs, inputs = conv.weights.shape[:2]
    return largest_sum < 1 << (31 - _SHIFT) and _is_faster(cpu, outputs, inputs, step.shape[0] * step.shape[1])


def _is_faster(cpu: Cpu, outputs: int, inputs: int, cells: int) -> bool:
    """The transforms cost too much for few channels. The weights are eight times the size, and must stay in cache.

    Where bytes multiply no faster than words, the gain is twice as large and outweighs more of that.
    """
    fewest_cells, most_bytes = (100, 1536 << 10) if cpu.saturates_pairs else (480, 768 << 10)
    size = 2 * _POSITIONS * inputs * outputs
    return min(inputs, outputs) >= 2 * cpu.lanes and cells >= fewest_cells and size <= most_bytes


def winograd(k: Kernel, step: Step) -> None:
    _Winograd(k, step).emit()


class _Winograd:
    """Takes a batch of patches from one strip of rows through all three phases, by way of the scratch."""

    def __init__(self, k: Kernel, step: Step) -> None:
        conv, cpu = step.operation, k.cpu
        self._k, self._step, self._formulas = k, step, Formulas(k, step)
        self._size, self._pairs = 4 * cpu.lanes, -(-p.channels(conv.source) // 2)
        self._patches = -(-step.shape[1] // _SIDE)
        self._batch, self._group = _tile(cpu, self._patches, self._formulas.blocks)
        self._blocks = round_up(self._formulas.blocks, self._group)
        self._weights = k.array(_transformed(conv.weights, self._blocks, self._group, cpu.lanes))
        self._initial = k.channel_vectors(initial_sums(k.layout, conv) * np.int32(_GAIN), self._blocks)

        # A vector of words holds two blocks of the source.
        planes = k.layout.offsets(conv.source)[:: cpu.lanes]
        self._planes, self._vectors = k.table(np.append(planes, planes[-1])), -(-len(planes) // 2)
        # Words are [position, patch, vector] and products [position, patch, block]. A spare line staggers positions.
        self._words_step = self._batch * self._vectors * self._size + LINE
        self._products_step = self._batch * self._blocks * self._size + LINE
        self._words, self._products = k.scratch, k.scratch + _POSITIONS * self._words_step
        k.scratch_size = _POSITIONS * (self._words_step + self._products_step)

    def emit(self) -> None:
        k = self._k
        with k.loop(k.start, k.stop, _SIDE) as y, k.loop(0, self._patches, self._batch) as first:
            count = (self._patches - first).minimum(self._batch)
            self._transform_patches(y, first, count)
            self._multiply()
            self._finish(y, first, count)

    def _transform_patches(self, y: Value, first: Value, count: Value) -> None:
        k, conv = self._k, self._step.operation
        grid, cell = k.layout.grid(conv.source), vector(k.cpu.lanes, I8)
        # Rows that only unwanted results would read may not exist.
        rows = [((y + row).minimum(k.stop + 1) - conv.pads[0]) * grid.row for row in range(_PATCH)]
        with k.loop(0, self._vectors) as index, k.loop(0, count) as patch:
            left = ((first + patch) * _SIDE - conv.pads[1]) * grid.cell
            corners = [k.arena + self._planes[index * 2 + half] + left for half in (0, 1)]

            def read(row: int, column: int) -> Value:
                halves = [(corner + rows[row] + column * grid.cell).load(cell) for corner in corners]
                return concatenate(halves).cast("zext", I16)

            target = self._words + (patch * self._vectors + index) * self._size
            along_rows = [_to_words([read(row, column) for column in range(_PATCH)]) for row in range(_PATCH)]
            for column, values in enumerate(zip(*along_rows)):
                for row, words in enumerate(_to_words(values)):
                    (target + (row * _PATCH + column) * self._words_step).store(words)

    def _multiply(self) -> None:
        k, cpu, size, group = self._k, self._k.cpu, self._size, self._group
        tile = list(itertools.product(range(self._batch), range(group)))
        with k.loop(0, _POSITIONS) as position, k.loop(0, self._blocks, group) as first:
            words = self._words + position * self._words_step
            weights = self._weights + (position * self._blocks + first) * (self._pairs * size)
            sums = [k.value(0, cpu.integers)] * len(tile)
            with k.loop(0, self._pairs, carry=sums) as pair:
                factors = [(weights + (pair * group + block) * size).load(cpu.words) for block in range(group)]
                for patch in range(self._batch):
                    spread = (words + pair * 4 + patch * self._vectors * size).load(I32).splat(cpu.lanes)
                    for at, factor in enumerate(factors, patch * group):
                        sums[at] = cpu.dot_words(sums[at], spread, factor)
            products = self._products + position * self._products_step + first * size
            for (patch, block), total in zip(tile, sums):
                (products + (patch * self._blocks + block) * size).store(total)

    def _finish(self, y: Value, first: Value, count: Value) -> None:
        k, kind = self._k, self._k.cpu.integers
        with k.loop(0, self._formulas.blocks) as block, k.loop(0, count) as patch:
            source = self._products + (patch * self._blocks + block) * self._size
            columns = []
            for column in range(_PATCH):
                positions = range(column, _POSITIONS, _PATCH)
                products = [(source + position * self._products_step).load(kind) for position in positions]
                if column == 1:
                    # This position adds to all sixteen results alike.
                    products[1] = products[1] + (self._initial + block * self._size).load(kind)
                columns.append(_to_results(products))
            writer = self._formulas.for_block(block)
            for row, values in enumerate(zip(*columns)):
                with k.when(y + row < k.stop):
                    sums = [total * _NINTH >> _SHIFT for total in _to_results(values)]
                    writer.write(y + row, (first + patch) * _SIDE, sums)


def _to_words(d: Sequence[Value]) -> list[Value]:
    """The transform of six neighbouring cells."""
    near, far = d[4] - d[2], d[3] - d[1]
    even, odd = d[4] - (d[2] << 2), d[3] - (d[1] << 2)
    ends = ((d[0] - d[2]) << 2) + near, d[5] - d[3] - (far << 2)
    return [ends[0], even + odd, even - odd, near + (far << 1), near - (far << 1), ends[1]]


def _to_results(m: Sequence[Value]) -> list[Value]:
    """Four neighbouring results from six products."""
    sums, differences = (m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])
    doubled = differences[1] << 1
    last = differences[0] + ((doubled + m[5]) << 2)
    return [m[0] + sums[0] + sums[1], differences[0] + doubled, sums[0] + (sums[1] << 2), last]


def _transformed(weights: np.ndarray, blocks: int, group: int, lanes: int) -> np.ndarray:
    """From [output, input, 3, 3] to words of [position, group, pair of inputs, block and lane, 2]."""
    padded = np.pad(weights, ((0, blocks * lanes - len(weights)), (0, weights.shape[1] % 2), (0, 0), (0, 0)))
    words = np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM) @ padded.reshape(-1, 9).T
    return words.astype(np.int16).reshape(_POSITIONS, blocks // group, group * lanes, -1, 2).swapaxes(2, 3)


def _tile(cpu: Cpu, patches: int, blocks: int) -> tuple[int, int]:
    """How many patches and blocks to multiply at once. Both are padded, and weights come from the second cache."""

    def cycles(tile: tuple[int, int]) -> float:
        batch, group = tile
        each = max(batch * group / 2, (batch + group) / 1.6, 1.5 * group, 4.5) + 0.3
        return -(-patches // batch) * -(-blocks // group) * each

    tiles = itertools.product(range(1, 13), range(1, 6))
    return min((tile for tile in tiles if (tile[0] + 1) * tile[1] + 2 <= cpu.registers), key=cycles)
