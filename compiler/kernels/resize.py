"""Resizes the caller's frame into the program's input, as OpenCV would to within a level.

For each row, the frame's rows are first blended into a scratch row of 16-bit words; then its columns are.
"""

from __future__ import annotations

from typing import Iterator

from edgewright.compiler import program as p
from edgewright.compiler.ir import I8, I16, I32, I64, VOID, Value, concatenate, vector
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.planning.layout import LINE
from edgewright.compiler.planning.steps import whole
from edgewright.compiler.running.frame import BY_COLOUR, MAX_FRAME_SIDE, TABLE_STEP, TAPS, WEIGHT_BITS

_FRACTION_BITS = 6
"""Of the words in the scratch row."""
_SPARE = 2 * 3 * MAX_FRAME_SIDE + 4 * LINE
"""Where the scratch has room after that row."""


class _Axis:
    """Reads a table from `frame.resize_table`."""

    def __init__(self, table: Value, size: Value) -> None:
        self.size, self._table, self._length = size, table, (size + (TABLE_STEP - 1)) & -TABLE_STEP

    def first(self, pixel: Value) -> Value:
        return (self._table + pixel * 4).load(I32).cast("sext", I64)

    def picks(self, pixel: Value) -> Value:
        return self._table + self._length * 4 + pixel * 16

    def weights(self, pixel: Value, pair: int) -> Value:
        return self._table + self._length * (20 + 16 * pair) + pixel * 16


def resize(k: Kernel) -> None:
    view = whole(k.layout.tensors, p.IMAGE)
    grid = k.layout.grid(view)
    k.scratch_size = _SPARE + LINE
    top, taps_wanted = k.field("top"), k.field("taps")
    across, down = _Axis(k.field("column_table"), k.field("width")), _Axis(k.field("row_table"), k.field("height"))
    corner = k.address(k.layout.offsets(view)[0]) + top * grid.row + k.field("left") * 3
    start, stop = (k.start - top).maximum(0), (k.stop - top).minimum(down.size)
    with k.when(taps_wanted.equals(1)), k.loop(start, stop) as y:
        source, row = _frame_row(k, y), corner + y * grid.row
        for at in _spans(k):
            (row + at).store((source + at).load(vector(2 * k.cpu.lanes, I8)))

    # Unless the frame shrinks a lot, four pixels' taps lie in two vectors, and some CPUs pick them in one step.
    is_near = k.field("tap_span") <= (4 * k.cpu.lanes if k.cpu.picks_words else 0)
    for taps in sorted(set(TAPS.values())):
        with k.when(taps_wanted.equals(taps)), k.loop(start, stop) as y:
            _blend_rows(k, down, y, taps)
            upcoming = _frame_row(k, down.first((y + 1).minimum(down.size - 1)) + (taps - 2))
            for picks in {False, k.cpu.picks_words}:
                with k.when(is_near if picks else ~is_near):
                    _blend_columns(k, across, corner + y * grid.row, upcoming, taps, picks)


def _frame_row(k: Kernel, y: Value) -> Value:
    return k.field("pixels") + y * k.field("stride")


def _spans(k: Kernel) -> Iterator[Value]:
    """Emit the caller's loop body for a row of the frame. The last span overlaps, so nothing past the row is read."""
    last = k.field("row_bytes") - 2 * k.cpu.lanes
    with k.loop(0, last, 2 * k.cpu.lanes) as at:
        yield at
    yield last


def _blend_rows(k: Kernel, down: _Axis, y: Value, taps: int) -> None:
    count, shift = 2 * k.cpu.lanes, 15 + _FRACTION_BITS - WEIGHT_BITS
    rows = [_frame_row(k, down.first(y) + tap) for tap in range(taps)]
    weights = [(down.weights(y, tap // 2) + tap % 2 * 2).load(I16).splat(count) for tap in range(taps)]
    for at in _spans(k):
        pixels = [(row + at).load(vector(count, I8)).cast("zext", I16) for row in rows]
        terms = [k.cpu.multiply_fractions(values << shift, weight) for values, weight in zip(pixels, weights)]
        (k.scratch + at * 2).store(sum(terms))


def _blend_columns(k: Kernel, across: _Axis, row: Value, upcoming: Value, taps: int, picks: bool) -> None:
    """Meanwhile the two rows of the frame from `upcoming` on are fetched into the cache."""
    lanes, stride = k.cpu.lanes, k.field("stride")
    whole_tiles, fetched = across.size & -lanes, [k.value(0, I64)]
    with k.loop(0, whole_tiles, lanes, fetched) as x:
        with k.loop(fetched[0], across.first(x + (lanes - 1)) * 3, LINE, fetched) as at:
            for address in (upcoming + at, upcoming + stride + at):
                for_reading, to_keep, as_data = (k.value(number, I32) for number in (0, 3, 1))
                k.call("llvm.prefetch.p0", VOID, address, for_reading, to_keep, as_data)
            fetched[0] = at + LINE
        (row + x * 3).store(_pixels(k, across, x, taps, picks))
    # The last pixels go byte by byte, to spare the padding beside them.
    with k.when(whole_tiles < across.size):
        (k.scratch + _SPARE).store(_pixels(k, across, whole_tiles, taps, picks))
        with k.loop(0, (across.size - whole_tiles) * 3) as at:
            (row + whole_tiles * 3 + at).store((k.scratch + _SPARE + at).load(I8))


def _pixels(k: Kernel, across: _Axis, x: Value, taps: int, picks: bool) -> Value:
    """As many pixels as a vector has lanes. Each pixel takes four lanes of a sum, of which the last is dropped."""
    cpu = k.cpu
    count, shift = cpu.lanes // 4, WEIGHT_BITS + _FRACTION_BITS
    by_colour = [8 * pixel + word for pixel in range(count) for word in BY_COLOUR]
    sums = []
    for first in (x + index * count for index in range(4)):
        starts = [k.scratch + across.first(first + i) * 6 for i in range(1 if picks else count)]
        total = k.value(1 << (shift - 1), cpu.integers)
        for pair in range(taps // 2):
            if picks:
                low, high = ((starts[0] + half * 4 * cpu.lanes).load(cpu.words) for half in (0, 1))
                words = cpu.pick_words(low, high, across.picks(first).load(cpu.words) + 6 * pair)
            else:
                words = concatenate([(start + 12 * pair).load(vector(8, I16)) for start in starts]).shuffle(by_colour)
            total = cpu.dot_words(total, words, across.weights(first, pair).load(cpu.words))
        sums.append(total >> shift)
    return cpu.pack_bytes(sums).shuffle([4 * pixel + colour for pixel in range(cpu.lanes) for colour in range(3)])
