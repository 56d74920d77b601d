"""Resizes the caller's frame into the program's input, as OpenCV would to within a level.

For each row, the frame's rows are first blended into a scratch row of 16-bit values; then its columns are.
"""

from __future__ import annotations

from edgewright.compiler import program as p
from edgewright.compiler.ir import I8, I16, I32, I64, Value, concatenate, vector
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.planning.layout import LINE
from edgewright.compiler.planning.steps import whole
from edgewright.compiler.running.frame import MAX_FRAME_SIDE, TABLE_PADDING, TAPS, WEIGHT_BITS

_FRACTION_BITS = 6
"""Of the values in the scratch row."""


def resize(k: Kernel) -> None:
    view = whole(k.layout.tensors, p.IMAGE)
    grid = k.layout.grid(view)
    last_pixels, blended = k.scratch, k.scratch + LINE
    k.scratch_size = 2 * 3 * MAX_FRAME_SIDE + 2 * LINE
    top, width, height = k.field("top"), k.field("width"), k.field("height")
    corner = k.address(k.layout.offsets(view)[0]) + top * grid.row + k.field("left") * 3
    start, stop = (k.start - top).maximum(0), (k.stop - top).minimum(height)
    for taps in sorted(set(TAPS.values())):
        with k.when(k.field("taps").equals(taps)), k.loop(start, stop) as y:
            _blend_rows(k, blended, y, height, taps)
            row, table = corner + y * grid.row, k.field("column_table")
            whole_tiles = width & -k.cpu.lanes
            with k.loop(0, whole_tiles, k.cpu.lanes) as x:
                (row + x * 3).store(_blend_columns(k, blended, table, x, width, taps))
            # The last pixels go byte by byte, to spare the padding beside them.
            with k.when(whole_tiles < width):
                last_pixels.store(_blend_columns(k, blended, table, whole_tiles, width, taps))
                with k.loop(0, (width - whole_tiles) * 3) as at:
                    (row + whole_tiles * 3 + at).store((last_pixels + at).load(I8))


def _weights(table: Value, size: Value, pair: int, pixel: Value) -> Value:
    """The address of a pixel's weights for one pair of taps."""
    length = size + TABLE_PADDING
    return table + length * (4 + 16 * pair) + pixel * 16


def _blend_rows(k: Kernel, blended: Value, y: Value, height: Value, taps: int) -> None:
    table, count = k.field("row_table"), 2 * k.cpu.lanes
    first, stride, length = (table + y * 4).load(I32).cast("sext", I64), k.field("stride"), k.field("row_bytes")
    rows = [k.field("pixels") + (first + tap) * stride for tap in range(taps)]
    weights = [(_weights(table, height, tap // 2, y) + tap % 2 * 2).load(I16).splat(count) for tap in range(taps)]

    def blend(at: Value) -> None:
        pixels = [(row + at).load(vector(count, I8)).cast("zext", I16) for row in rows]
        shift = 15 + _FRACTION_BITS - WEIGHT_BITS
        terms = [k.cpu.multiply_fractions(values << shift, weight) for values, weight in zip(pixels, weights)]
        (blended + at * 2).store(sum(terms))

    # The last vector overlaps the one before it, since nothing past the frame may be read.
    with k.loop(0, length - count, count) as at:
        blend(at)
    blend(length - count)


def _blend_columns(k: Kernel, blended: Value, table: Value, x: Value, width: Value, taps: int) -> Value:
    """As many pixels as a vector has lanes. Each pixel takes four lanes of a sum, of which the last is dropped."""
    cpu = k.cpu
    pixels, shift = cpu.lanes // 4, WEIGHT_BITS + _FRACTION_BITS
    by_colour = [8 * pixel + word for pixel in range(pixels) for word in (0, 3, 1, 4, 2, 5, 6, 7)]
    sums = []
    for first in (x + index * pixels for index in range(4)):
        starts = [blended + (table + (first + i) * 4).load(I32).cast("sext", I64) * 6 for i in range(pixels)]
        total = k.value(1 << shift - 1, cpu.integers)
        for pair in range(taps // 2):
            values = concatenate([(start + 12 * pair).load(vector(8, I16)) for start in starts])
            total = cpu.dot_words(total, values.shuffle(by_colour), _weights(table, width, pair, first).load(cpu.words))
        sums.append(total >> shift)
    return cpu.pack_bytes(sums).shuffle([4 * pixel + colour for pixel in range(cpu.lanes) for colour in range(3)])
