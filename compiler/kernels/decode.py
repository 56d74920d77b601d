"""From open cells to boxes: the decoder's formulas, then NMS. One thread does it all.

Rows are copied into the scratch a vector's worth at a time, so that each lane of a formula works on one row.
"""

from __future__ import annotations

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.expressions import Expr
from edgewright.compiler.ir import F32, I8, I64, Value
from edgewright.compiler.kernels import maths, nms
from edgewright.compiler.kernels.kernel import Kernel, Table
from edgewright.compiler.planning.layout import Layout
from edgewright.compiler.running.build import Results

_ENTRY = 24
"""Bytes of an open row: its cell's offset, the place of its channels in the table of columns, and its number."""


class Decoding:
    """The room in the arena that the two kernels, `score` and `finish`, share."""

    def __init__(self, layout: Layout, decoder: p.Decoder) -> None:
        self._decoder = decoder
        capacity = sum(len(level.priors) for level in decoder.levels)
        tables = [_columns(layout, level) for level in decoder.levels]
        self._columns = np.concatenate([np.hstack(table).ravel() for table in tables])
        self._box_width, self._class_width, extra_width = (piece.shape[1] for piece in tables[0])
        self._entries = layout.reserve(_ENTRY * capacity)
        self._room = nms.reserve(layout, capacity)
        places = [layout.reserve(size) for size in (8, *(capacity * size for size in (16, 4, 8, 8, 4 * extra_width)))]
        self.results = Results._make([*places, capacity, extra_width])

    def score(self, k: Kernel) -> None:
        """Apply the formulas to the rows of the open cells, and keep those that reach the score as candidates."""
        decoder, lanes, size = self._decoder, k.cpu.lanes, 4 * k.cpu.lanes
        columns, entries, boxes = k.table(self._columns), k.address(self._entries), nms.Candidates(k, self._room)
        priors = np.concatenate([level.priors for level in decoder.levels])
        all_priors, copied = k.array(priors), self._box_width + self._class_width
        computed = k.scratch + (copied + priors.shape[1]) * size
        k.scratch_size = (copied + priors.shape[1] + 6) * size

        count, found = _open_rows(k, decoder, entries, copied + self.results.extra_width), [k.value(0, I64)]
        with k.loop(0, count, lanes, found) as batch:
            filled = (count - batch).minimum(lanes)
            with k.loop(0, filled) as lane:
                entry, target = entries + (batch + lane) * _ENTRY, k.scratch + lane * 4
                _copy_columns(k, columns, entry, range(copied), target, size)
                prior = all_priors + (entry + 16).load(I64) * priors[0].nbytes
                for index in range(priors.shape[1]):
                    (target + (copied + index) * size).store((prior + index * 4).load(F32))
            firsts = {"box": 0, "classes": self._box_width, "priors": copied}
            for index, values in enumerate(_evaluate(k, decoder, firsts)):
                (computed + index * size).store(values)
            with k.loop(0, filled, carry=found) as lane:
                score, *corners, label = ((computed + index * size + lane * 4).load(F32) for index in range(6))
                with k.when(score >= k.field("score"), found):
                    boxes.put(found[0], corners, score, label, batch + lane)
                    found[0] = found[0] + 1
        k.address(self.results.total).store(found[0])

    def finish(self, k: Kernel) -> None:
        """Suppress overlapping candidates, and write the rest to the results."""
        results, columns, boxes = self.results, k.table(self._columns), nms.Candidates(k, self._room)
        first_extra = self._box_width + self._class_width
        total = k.address(results.total)
        total.store(boxes.suppress(total.load(I64)))
        with k.loop(0, total.load(I64)) as index:
            corners, score, label, number = boxes.kept(index)
            for side, (corner, axis) in enumerate(zip(corners, "xyxy")):
                moved = (corner - k.field(f"shift_{axis}")) * k.field(f"scale_{axis}")
                clipped = moved.maximum(k.field("least")).minimum(k.field(f"limit_{axis}"))
                (k.address(results.xyxy) + index * 16 + side * 4).store(clipped)
            entry = k.address(self._entries) + number * _ENTRY
            (k.address(results.scores) + index * 4).store(score)
            (k.address(results.labels) + index * 8).store(label.cast("fptosi", I64))
            (k.address(results.rows) + index * 8).store((entry + 16).load(I64))
            extra = k.address(results.extra) + index * (4 * results.extra_width)
            _copy_columns(k, columns, entry, range(first_extra, first_extra + results.extra_width), extra, 4)


def _copy_columns(k: Kernel, columns: Table, entry: Value, which: range, target: Value, stride: int) -> None:
    cell, place = k.arena + entry.load(I64), (entry + 8).load(I64) + which.start
    with k.loop(0, len(which)) as index:
        (target + index * stride).store((cell + columns[place + index]).load(F32))


def _columns(layout: Layout, level: p.Level) -> list[np.ndarray]:
    """For the box, the classes and the extra channels: [anchor, column] of offsets, at the level's first cell."""
    anchors = p.anchors(layout.tensors, level)
    views = (level.box, level.classes, level.extra)
    return [layout.offsets(view).reshape(anchors, -1) if view else np.zeros((anchors, 0), int) for view in views]


def _open_rows(k: Kernel, decoder: p.Decoder, entries: Value, row_width: int) -> Value:
    """List the rows of the open cells, and give their number. The cells are closed again, for the next frame."""
    count = [k.value(0, I64)]
    first_row = first_anchor = 0
    for index, level in enumerate(decoder.levels):
        mask, grid = k.layout.masks[index], k.layout.grid(level.box)
        height, width = p.size(k.layout.tensors, level.box)
        anchors, flags = p.anchors(k.layout.tensors, level), k.address(mask.origin)
        with k.loop(0, height * mask.row, 8, count) as word, k.when(~(flags + word).load(I64).equals(0), count):
            with k.loop(word, word + 8, carry=count) as at, k.when((flags + at).load(I8) > 0, count):
                y, x = at // mask.row, at % mask.row
                with k.loop(0, anchors, carry=count) as anchor:
                    entry = entries + count[0] * _ENTRY
                    entry.store(y * grid.row + x * grid.cell)
                    (entry + 8).store((anchor + first_anchor) * row_width)
                    (entry + 16).store((y * width + x) * anchors + anchor + first_row)
                    count[0] = count[0] + 1
            (flags + word).store(0)
        first_row += len(level.priors)
        first_anchor += anchors
    return count[0]


def _evaluate(k: Kernel, decoder: p.Decoder, firsts: dict[str, int]) -> list[Value]:
    """The scores, corners and labels of the rows in the scratch."""
    cpu = k.cpu

    def read(source: str, index: int | Value) -> Value:
        return (k.scratch + (index + firsts[source]) * (4 * cpu.lanes)).load(cpu.floats)

    best = [read("classes", 0), k.value(0, cpu.floats)]
    with k.loop(1, decoder.labels, carry=best) as label:
        logit = read("classes", label)
        better = logit > best[0]
        best[:] = logit.maximum(best[0]), better.select(label.cast("sitofp", F32).splat(cpu.lanes), best[1])

    def leaf(node: Expr) -> Value:
        if node.op == "constant":
            return k.value(node.value[0], cpu.floats)
        return best[0] if node.op == "best" else read(node.op, node.value)

    return [*maths.emit(cpu, [decoder.score, *decoder.corners], leaf), best[1]]
