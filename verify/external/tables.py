"""Outputs with a row for each prediction and a column for each class: whole or level by level, decoded or raw."""

from __future__ import annotations

import itertools
import math
import re
from typing import Iterator, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from edgewright.runtime import heads
from edgewright.runtime.detections import Detections
from edgewright.runtime.spec import Head, Spec
from edgewright.verify.external.forms import BoxForm, Classes, Shape, box_forms, detections, numberings

# Logits that have a background take a softmax, even where the reference was made to end in a sigmoid.
_WITH_BACKGROUND = Head("detr", (1,))


class _Part(NamedTuple):
    """Rows that one output holds."""

    output: int
    rows: int
    planes: int
    """With channels first, how many anchors have planes of their own. With channels last, 0."""


class _Columns(NamedTuple):
    """Neighbouring columns of a table, whose rows lie in one output or in one for each level."""

    parts: tuple[_Part, ...]
    start: int
    stop: int

    def view(self, outputs: Sequence[np.ndarray], part: int) -> np.ndarray:
        """[plane, row, column], without a copy."""
        output, rows, planes = self.parts[part]
        array = outputs[output]
        table = array.reshape(planes, -1, rows // planes).swapaxes(1, 2) if planes else array.reshape(1, rows, -1)
        return table[..., self.start : self.stop]

    def cut(self, start: int, count: int) -> _Columns:
        """`count` of the table's columns, from `start`."""
        return self._replace(start=start, stop=start + count)


_Roles = Tuple[_Columns, Optional[_Columns], _Columns]
"""The box, the objectness if there is one, and the classes."""


class Table(NamedTuple):
    """The `Reading` of outputs that have a row for each prediction and a column for each class."""

    head: Head
    box: _Columns
    objectness: _Columns | None
    scores: _Columns
    classes: Classes
    logits: bool
    form: BoxForm | None
    """None for boxes that still need the head's decode."""
    priors: np.ndarray | None = None
    after_sigmoid: bool = False
    """Whether raw boxes have been through a sigmoid, as where a YOLOv5 is cut after it."""
    final: bool = False

    def __call__(self, outputs: Sequence[np.ndarray], score: float) -> Detections:
        found = [self._passing(outputs, part, score) for part in range(len(self.box.parts))]
        starts = np.cumsum([0, *(part.rows for part in self.box.parts)])
        rows = np.concatenate([start + passing[0] for start, passing in zip(starts, found)])
        box, columns = (np.concatenate([passing[k] for passing in found]).astype(np.float32) for k in (1, 2))
        kept = columns[:, self.classes.kept]
        labels = kept.argmax(1)
        scores = self._scores(box, columns, kept[np.arange(len(kept)), labels])
        keep = (scores >= score).nonzero()[0]
        box = box[keep, : self.box.stop - self.box.start]
        if self.priors is None:
            return detections((self.form or BoxForm())(box), scores[keep], labels[keep])
        xyxy = heads.boxes(self.head, _logit(box) if self.after_sigmoid else box, self.priors[rows[keep]])
        return detections(xyxy, scores[keep], labels[keep])

    def _passing(self, outputs: Sequence[np.ndarray], part: int, score: float) -> tuple[np.ndarray, ...]:
        """The rows that can reach the score: their indexes, their boxes with any objectness, and their classes."""
        box, scores = self.box.view(outputs, part), self.scores.view(outputs, part)
        objectness = self.objectness.view(outputs, part) if self.objectness else box[..., :0]
        gate = objectness[..., 0] if self.objectness and self.head.objectness else self._best_class(scores)
        rows = np.flatnonzero(gate.astype(np.float32) >= self._gate_floor(score))
        box, objectness, scores = (x[np.divmod(rows, x.shape[1])] for x in (box, objectness, scores))
        return rows, np.hstack([box, objectness]), scores

    def _best_class(self, scores: np.ndarray) -> np.ndarray:
        """Each row's highest class column. Logits are measured from the background's, if there is one."""
        background = self.classes.background
        if background is None:
            return scores.max(2)
        foreground = scores[..., 1:] if background == 0 else scores[..., :-1]
        if self.logits:
            return foreground.max(2) - scores[..., background]
        return foreground.max(2)

    def _gate_floor(self, score: float) -> float:
        """The least objectness or best class with which a row can reach the score, as the outputs give those."""
        if self.logits:
            return heads.gate_floor(self.head, score)
        floor = heads.gate_floor(self.head, score) if self.objectness else _logit(np.array(score)) - 1e-3
        return 1 / (1 + math.exp(-floor))

    def _scores(self, box: np.ndarray, columns: np.ndarray, best: np.ndarray) -> np.ndarray:
        if not self.logits and self.objectness and self.head.traits.gate_power != 1:
            # Such a head's score is no plain product, so its own formula is needed.
            # That takes logits, and a softmax over these two gives the best class's score again.
            return heads.scores(self.head, _logit(box), np.stack([_logit(best), best * 0], 1), _logit(best))
        if not self.logits:
            return box[:, -1] * best if self.objectness else best
        if self.classes.background is None:
            return heads.scores(self.head, box, columns, best)
        zero = columns[:, self.classes.background]
        others = np.delete(columns, self.classes.background, 1) - zero[:, None]
        return heads.scores(_WITH_BACKGROUND, box, others, best - zero)

    def __str__(self) -> str:
        scores = "class logits" if self.logits else "class scores"
        if self.objectness:
            scores = f"objectness and {scores}"
        rows = sum(part.rows for part in self.box.parts)
        boxes = self.form or f"raw boxes of a {self.head.kind} head"
        return f"{rows:,} predictions with {scores}; {boxes}{self.classes.description}"


def grids(spec: Spec) -> list[tuple[int, int, int]]:
    """Rows, columns and anchors of each level."""
    head, given = spec.head, spec.input
    return [
        (math.ceil(given.height / down - 0.01), math.ceil(given.width / across - 0.01), head.per_cell(level))
        for level, (across, down) in enumerate(zip(head.strides, head.row_strides or head.strides))
        if head.gridded
    ]


def readings(shapes: Sequence[Shape], spec: Spec, model_names: Sequence[str]) -> Iterator[Table]:
    """Every way to read outputs of these shapes as a table, the usual ones first."""
    head = spec.head
    tables = list(dict.fromkeys(_tables(shapes, spec)))
    for classes in numberings(spec, model_names):
        for box, objectness, scores in _roles(tables, classes.columns, head):
            table = Table(head, box, objectness, scores, classes, False, None)
            ways = []
            if box.stop - box.start == 4:
                ways += [table._replace(form=form) for form in box_forms(spec, "cxcywh")]
            raw = [table._replace(priors=priors) for priors in _priors(spec, box.parts)]
            ways += raw
            if head.traits.sigmoid_boxes:
                ways += [way._replace(after_sigmoid=True) for way in raw]
            yield from ways
            if bool(objectness) == head.objectness:
                yield from (way._replace(logits=True) for way in ways if not way.after_sigmoid)


def _tables(shapes: Sequence[Shape], spec: Spec) -> Iterator[_Columns]:
    """Every table that the outputs could hold: in one output, or in one for each level."""
    fixed = {
        index: tuple(filter(None, shape[1:] if shape[0] == 1 else shape))
        for index, shape in enumerate(shapes)
        if len(shape) > 1 and all(shape)
    }
    for index, shape in fixed.items():
        size = math.prod(shape)
        yield _Columns((_Part(index, size // shape[-1], 0),), 0, shape[-1])
        yield _Columns((_Part(index, size // shape[0], 1),), 0, shape[0])
        yield _Columns((_Part(index, size, 0),), 0, 1)
    if not spec.head.gridded:
        return
    for layout in ("rows", "cells", "planes"):
        levels = [sorted(_of_level(fixed, grid, layout), key=lambda found: found[1]) for grid in grids(spec)]
        for found in zip(*levels):
            if len({width for _, width in found}) == 1:
                yield _Columns(tuple(part for part, _ in found), 0, found[0][1])


def _of_level(
    shapes: dict[int, tuple[int, ...]], grid: tuple[int, int, int], layout: str
) -> Iterator[tuple[_Part, int]]:
    """The outputs that have a level's size, and their widths. Channels hold one row, or all the rows of a cell."""
    cells, anchors = grid[0] * grid[1], grid[2]
    for index, shape in shapes.items():
        channels, places = (shape[0], shape[1:]) if layout == "planes" else (shape[-1], shape[:-1])
        width, rest = divmod(channels, 1 if layout == "rows" else anchors)
        if not rest and math.prod(places) == cells * (anchors if layout == "rows" else 1):
            yield _Part(index, cells * anchors, anchors if layout == "planes" else 0), width


def _roles(tables: list[_Columns], count: int, head: Head) -> Iterator[_Roles]:
    """Which columns could be the box, the objectness and the `count` classes."""
    # Both widths are tried for every head: YOLOv6 has no objectness, but pads its rows with ones to look like YOLOv5's.
    objectness_widths = (1, 0) if head.objectness else (0, 1)
    for table, extra in itertools.product(tables, objectness_widths):
        yield from _joined_roles(table, extra, count, head)
        yield from _separate_roles(table, tables, extra, count, head)


def _joined_roles(table: _Columns, extra: int, count: int, head: Head) -> Iterator[_Roles]:
    """The roles within one table, which has `extra` columns of objectness."""
    width = table.stop - count - extra
    if not _is_box(width, head):
        return
    scores = table.cut(width + extra, count)
    if extra and _may_lead("objectness", head):
        yield table.cut(1, 4), table.cut(0, 1), scores
    yield table.cut(0, width), table.cut(width, 1) if extra else None, scores
    if not extra and _may_lead("classes", head):
        yield table.cut(count, width), None, table.cut(0, count)


def _separate_roles(table: _Columns, tables: list[_Columns], extra: int, count: int, head: Head) -> Iterator[_Roles]:
    """The roles if `table` has the boxes and another has the classes. The objectness may be in a third."""
    width = table.stop - extra
    for scores in tables:
        if scores.stop != count or not _side_by_side(table, scores):
            continue
        if _is_box(width, head):
            yield table.cut(0, width), table.cut(width, 1) if extra else None, scores
        if extra and head.objectness and table.stop == 4:
            for objectness in tables:
                if objectness.stop == 1 and _side_by_side(objectness, table) and _side_by_side(objectness, scores):
                    yield table, objectness, scores


def _is_box(width: int, head: Head) -> bool:
    """Whether this many columns can be a box. Each of four distances may be given as bins."""
    return width == 4 or (head.traits.distances and width > 0 and width % 4 == 0)


def _may_lead(role: str, head: Head) -> bool:
    """Whether the channels of this role come first in any of the head's patterns of raw outputs."""
    return any(re.compile(pattern).groupindex.get(role) == 1 for pattern in head.traits.raw_outputs)


def _side_by_side(one: _Columns, other: _Columns) -> bool:
    """Whether two tables have the same rows, in different outputs."""
    apart = all(a.output != b.output for a, b in zip(one.parts, other.parts))
    return apart and [part.rows for part in one.parts] == [part.rows for part in other.parts]


def _priors(spec: Spec, parts: tuple[_Part, ...]) -> Iterator[np.ndarray]:
    """The head's priors for a table's rows, in each order that those may have.

    Rows go cell by cell or anchor by anchor, and levels from the finest or from the coarsest.
    """
    head = spec.head
    rows = sum(part.rows for part in parts)
    if head.gridded:
        levels = grids(spec)
    elif head.traits.anchors != heads.NO_ANCHORS:
        levels = [(rows, 1, 1)]
    else:
        # With neither a grid nor anchors, boxes are already decoded.
        return
    if sum(map(math.prod, levels)) != rows:
        return
    by_cell = [heads.priors(head, level, *grid[:2]) for level, grid in enumerate(levels)]
    by_anchor = [x.reshape(-1, grid[2], 6).swapaxes(0, 1).reshape(-1, 6) for x, grid in zip(by_cell, levels)]
    orders = [by_cell]
    if any(anchors > 1 for _, _, anchors in levels):
        orders.append(by_anchor)
    for order in orders:
        yield np.concatenate(order)
        if len(parts) == 1 and len(levels) > 1:
            yield np.concatenate(order[::-1])


def _logit(probability: np.ndarray) -> np.ndarray:
    probability = np.clip(probability, 1e-7, 1 - 1e-7)
    return np.log(probability / (1 - probability))
