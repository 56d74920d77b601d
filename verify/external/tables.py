"""Outputs with a row for each prediction and a column for each class: whole or level by level, decoded or raw."""

from __future__ import annotations

import itertools
import math
from typing import Iterator, NamedTuple, Sequence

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
        return self._replace(start=start, stop=start + count)


class Table(NamedTuple):
    head: Head
    box: _Columns
    objectness: _Columns | None
    scores: _Columns
    classes: Classes
    logits: bool
    form: BoxForm | None
    """None for boxes that still need the head's decode."""
    priors: np.ndarray | None = None
    squashed: bool = False
    """Whether those have been through a sigmoid, as where a YOLOv5 is cut after it."""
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
        xyxy = heads.boxes(self.head, _logit(box) if self.squashed else box, self.priors[rows[keep]])
        return detections(xyxy, scores[keep], labels[keep])

    def _passing(self, outputs: Sequence[np.ndarray], part: int, score: float) -> tuple[np.ndarray, ...]:
        """The rows that can reach the score: their indexes, their boxes with any objectness, and their classes."""
        box, scores = self.box.view(outputs, part), self.scores.view(outputs, part)
        objectness = self.objectness.view(outputs, part) if self.objectness else box[..., :0]
        background = self.classes.background
        if self.objectness and self.head.objectness:
            gate = objectness[..., 0]
        else:
            gate = (scores if background is None else scores[..., 1:] if background == 0 else scores[..., :-1]).max(2)
            gate = gate - scores[..., background] if self.logits and background is not None else gate
        floor = heads.gate_floor(self.head, score) if self.objectness or self.logits else _logit(np.array(score)) - 1e-3
        rows = np.flatnonzero(gate.astype(np.float32) >= (floor if self.logits else 1 / (1 + math.exp(-floor))))
        box, objectness, scores = (x[np.divmod(rows, x.shape[1])] for x in (box, objectness, scores))
        return rows, np.hstack([box, objectness]), scores

    def _scores(self, box: np.ndarray, columns: np.ndarray, best: np.ndarray) -> np.ndarray:
        if not self.logits and self.objectness and self.head.kind == "fastestdet":
            # Its formula takes logits, and a softmax over these two gives the best class's score again.
            return heads.scores(self.head, _logit(box), np.stack([_logit(best), best * 0], 1), _logit(best))
        if not self.logits:
            return box[:, -1] * best if self.objectness else best
        if self.classes.background is None:
            return heads.scores(self.head, box, columns, best)
        zero = columns[:, self.classes.background]
        others = np.delete(columns, self.classes.background, 1) - zero[:, None]
        return heads.scores(_WITH_BACKGROUND, box, others, best - zero)

    def __str__(self) -> str:
        scores = f"{'objectness and ' * bool(self.objectness)}class {'logits' if self.logits else 'scores'}"
        rows = sum(part.rows for part in self.box.parts)
        boxes = self.form or f"raw boxes of a {self.head.kind} head"
        return f"{rows:,} predictions with {scores}; {boxes}{self.classes.told}"


def grids(spec: Spec) -> list[tuple[int, int, int]]:
    """Rows, columns and anchors of each level."""
    head, given = spec.head, spec.input
    return [
        (math.ceil(given.height / down - 0.01), math.ceil(given.width / across - 0.01), head.per_cell(level))
        for level, (across, down) in enumerate(zip(head.strides, head.row_strides or head.strides))
        if head.gridded
    ]


def readings(shapes: Sequence[Shape], spec: Spec, model_names: Sequence[str]) -> Iterator[Table]:
    """The usual ones come first."""
    head, tables = spec.head, list(dict.fromkeys(_tables(shapes, spec)))
    for classes in numberings(spec, model_names):
        for box, objectness, scores in _roles(tables, classes.columns, head):
            table = Table(head, box, objectness, scores, classes, False, None)
            ways = [table._replace(form=form) for form in box_forms(spec, "cxcywh") if box.stop - box.start == 4]
            raw = [table._replace(priors=priors) for priors in _priors(spec, box.parts)]
            ways += raw + [way._replace(squashed=True) for way in raw if head.kind == "yolov5"]
            yield from ways
            if bool(objectness) == head.objectness:
                yield from (way._replace(logits=True) for way in ways if not way.squashed)


def _tables(shapes: Sequence[Shape], spec: Spec) -> Iterator[_Columns]:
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
    for layout in ("rows", "cells", "planes") if spec.head.gridded else ():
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
            yield _Part(index, cells * anchors, anchors * (layout == "planes")), width


def _roles(tables: list[_Columns], count: int, head: Head) -> Iterator[tuple[_Columns, _Columns | None, _Columns]]:
    """Which columns could be the box, the objectness and the classes."""

    def is_box(width: int) -> bool:
        return width == 4 or (head.kind == "gfl" and width > 0 and width % 4 == 0)

    def fits(one: _Columns, other: _Columns) -> bool:
        apart = all(a.output != b.output for a, b in zip(one.parts, other.parts))
        return apart and [part.rows for part in one.parts] == [part.rows for part in other.parts]

    # YOLOv6 has no objectness, but pads its rows with ones to look like YOLOv5's.
    for table, extra in itertools.product(tables, (1, 0) if head.objectness else (0, 1)):
        if is_box(width := table.stop - count - extra):
            scores = table.cut(width + extra, count)
            if extra and head.kind == "fastestdet":
                yield table.cut(1, 4), table.cut(0, 1), scores
            yield table.cut(0, width), table.cut(width, 1) if extra else None, scores
            if not extra and head.kind == "gfl":
                yield table.cut(count, width), None, table.cut(0, count)
        for scores in (other for other in tables if other.stop == count and fits(table, other)):
            if is_box(width := table.stop - extra):
                yield table.cut(0, width), table.cut(width, 1) if extra else None, scores
            if extra and head.objectness and table.stop == 4:
                yield from ((table, x, scores) for x in tables if x.stop == 1 and fits(x, table) and fits(x, scores))


def _priors(spec: Spec, parts: tuple[_Part, ...]) -> Iterator[np.ndarray]:
    """Rows go cell by cell or anchor by anchor, and levels from the finest or from the coarsest."""
    head, rows = spec.head, sum(part.rows for part in parts)
    levels = grids(spec) if head.gridded else [(rows, 1, 1)] * (head.kind == "detr")
    if sum(map(math.prod, levels)) != rows:
        return
    by_cell = [heads.priors(head, level, *grid[:2]) for level, grid in enumerate(levels)]
    by_anchor = [x.reshape(-1, grid[2], 6).swapaxes(0, 1).reshape(-1, 6) for x, grid in zip(by_cell, levels)]
    for order in (by_cell, by_anchor)[: 1 + any(grid[2] > 1 for grid in levels)]:
        yield np.concatenate(order)
        if len(parts) == 1 < len(levels):
            yield np.concatenate(order[::-1])


def _logit(probability: np.ndarray) -> np.ndarray:
    probability = np.clip(probability, 1e-7, 1 - 1e-7)
    return np.log(probability / (1 - probability))
