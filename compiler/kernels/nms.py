"""Greedy non-maximum suppression within each class."""

from __future__ import annotations

from typing import Sequence

from edgewright.compiler.ir import F32, I1, I32, I64, Value
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.planning.layout import LINE, Layout

_RECORD = 32
"""Bytes of a candidate: four corners, a score and a label as floats, then a 64-bit number of the caller's."""
_GAPS = (100894, 44842, 19930, 8858, 3937, 1750, 701, 301, 132, 57, 23, 10, 4, 1)
"""Ciura's, for Shell's sort."""


def reserve(layout: Layout, capacity: int) -> list[int]:
    """Room in the arena for the `Candidates` of up to `capacity` boxes."""
    return [layout.reserve(size * capacity + LINE) for size in (_RECORD, 8, 4, 4, 4, 4, 4, 4)]


class Candidates:
    """Boxes, their keys for sorting, and those kept so far. These lie field by field, so a vector compares many."""

    def __init__(self, k: Kernel, room: Sequence[int]) -> None:
        self._k = k
        self._records, self._keys, *self._kept = map(k.address, room)

    def put(self, index: Value, corners: Sequence[Value], score: Value, label: Value, number: Value) -> None:
        record = self._records + index * _RECORD
        for place, field in enumerate([*corners, score, label, number]):
            (record + 4 * place).store(field)
        # As integers, keys rise as scores fall, and then by index.
        bits = score.view(I32)
        rank = ~(bits ^ (bits >> 31 & 0x7FFFFFFF))
        (self._keys + index * 8).store(rank.cast("sext", I64) << 32 | index)

    def kept(self, index: Value) -> tuple[list[Value], Value, Value, Value]:
        """After `suppress`: the corners, score, label and number of a box that stayed."""
        record = self._records + ((self._keys + index * 8).load(I64) & 0xFFFFFFFF) * _RECORD
        *corners, score, label = ((record + 4 * place).load(F32) for place in range(6))
        return corners, score, label, (record + 24).load(I64)

    def suppress(self, count: Value) -> Value:
        """Sort the first `count` boxes, best first, and drop those that a better one overlaps. Gives how many stay."""
        k = self._k
        self._sort(count)
        total = [k.value(0, I64)]
        with k.loop(0, count, carry=total) as index:
            corners, _, label, _ = self.kept(index)
            fields = [*corners, label, (corners[2] - corners[0]) * (corners[3] - corners[1])]
            beaten = [k.value(0, I1)]
            with k.when((k.field("iou") < 1) & (total[0] > 0), beaten):
                beaten[0] = self._overlapped(fields, total[0])
            with k.when(~beaten[0], total):
                for column, field in zip(self._kept, fields):
                    (column + total[0] * 4).store(field)
                (self._keys + total[0] * 8).store((self._keys + index * 8).load(I64))
                total[0] = total[0] + 1
        return total[0]

    def _overlapped(self, fields: Sequence[Value], count: Value) -> Value:
        k, cpu = self._k, self._k.cpu
        own = [field.splat(cpu.lanes) for field in fields]
        limit = k.field("iou").splat(cpu.lanes)
        position = [k.value(0, I64)]
        with k.repeat(position) as again:
            other = [(column + position[0] * 4).load(cpu.floats) for column in self._kept]
            width, height = ((own[i + 2].minimum(other[i + 2]) - own[i].maximum(other[i])).maximum(0) for i in (0, 1))
            shared = width * height
            left = (count - position[0]).cast("trunc", I32).splat(cpu.lanes)
            rivals = own[4].equals(other[4]) & (left > list(range(cpu.lanes)))
            hit = (rivals & (shared > limit * (own[5] + other[5] - shared))).any()
            position[0] = position[0] + cpu.lanes
            again(~hit & (position[0] < count))
        return hit

    def _sort(self, count: Value) -> None:
        k, gaps = self._k, self._k.table(list(_GAPS))
        with k.loop(0, len(_GAPS)) as round_:
            gap = gaps[round_]
            with k.loop(gap, count) as index:
                key, hole = (self._keys + index * 8).load(I64), [index]
                with k.repeat(hole) as again:
                    before = (self._keys + (hole[0] - gap) * 8).load(I64)
                    moves = before > key
                    (self._keys + hole[0] * 8).store(before)
                    hole[0] = moves.select(hole[0] - gap, hole[0])
                    again(moves & (hole[0] >= gap))
                (self._keys + hole[0] * 8).store(key)
