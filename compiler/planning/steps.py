"""Rewrites a program's stages as steps, each of which one kernel can run.

Kernels work on blocks of as many channels as a vector has lanes. A view that does not fall on blocks, or has the
wrong type, is first copied into a tensor that does.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.expressions import RESULT, Expr, load, walk


@dataclass(frozen=True, eq=False)
class Copy:
    """Any view of one type, as it is stored."""

    source: p.View


@dataclass(frozen=True, eq=False)
class Pick:
    """Cell (y, x) is cell (rows[y], columns[x]) of the source, from block `row_blocks[y] + column_blocks[x]` on."""

    source: p.View
    rows: np.ndarray
    columns: np.ndarray
    row_blocks: np.ndarray
    column_blocks: np.ndarray


class Need(NamedTuple):
    """The cells within `radius` of an open cell of a level."""

    level: int
    radius: int


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    operation: Any
    """A program's operation, a `Copy`, a `Pick` or None."""
    stores: tuple[p.Store, ...]
    shape: tuple[int, int, int]
    opens: int | None = None
    """A level. The step stores nothing, but opens the cells of that level where its formula reaches the floor."""
    need: Need | None = None
    """The cells that must be computed, if not all."""

    @property
    def written(self) -> list[int]:
        return [store.tensor for store in self.stores] if self.opens is None else []

    @property
    def loads(self) -> list[p.View]:
        return p.loads(self.stores)


def whole(tensors: list[p.Tensor], index: int) -> p.View:
    return (p.Part(index, 0, tensors[index].channels),)


def zeros(tensors: list[p.Tensor], view: p.View) -> np.ndarray | None:
    """The zero points of a view of bytes. None if any part holds floats."""
    points = [tensors[part.tensor].zero for part in view]
    pieces = [zero[part.start : part.stop] for zero, part in zip(points, view) if zero is not None]
    return np.concatenate(pieces) if len(pieces) == len(view) else None


def on_blocks(view: p.View, lanes: int) -> bool:
    """Whether each block of a view is a block of a tensor."""
    edges = [part.start for part in view] + [part.stop for part in view[:-1]]
    return not any(edge % lanes for edge in edges)


def substitute(root: Expr, leaves: dict[Expr, Expr]) -> Expr:
    """A formula with some leaves replaced. `leaves` gains every step, so that later calls share them."""
    for node in walk([root]):
        if node not in leaves:
            leaves[node] = replace(node, args=tuple(leaves[arg] for arg in node.args)) if node.args else node
    return leaves[root]


class Rewriter:
    """Collects steps, and the tensors that they add to a program's."""

    def __init__(self, program: p.Program, lanes: int) -> None:
        self.tensors = list(program.tensors)
        self.steps: list[Step] = []
        self._lanes = lanes
        self._name = "outputs"
        self._copies: dict[tuple[p.View, bool], p.View] = {}

    def add(self, stage: p.Stage) -> None:
        self._name = stage.name
        nodes = walk(store.value for store in stage.stores)
        leaves = {node: load(self.blocks(node.value)) for node in nodes if node.op == "load"}
        stores = tuple(p.Store(tensor, substitute(value, leaves)) for tensor, value in stage.stores)
        operation = stage.operation
        if operation is None:
            self._append(None, stores)
        elif isinstance(operation, p.Conv):
            self._append(self._conv(operation), stores)
        elif isinstance(operation, p.Mean):
            # Each thread first averages its own rows, which are in its own cache.
            source = self.blocks(operation.source)
            rows = self._temporary(p.Mean(source), RESULT, (p.size(self.tensors, source)[0], 1, p.channels(source)))
            self._append(p.Mean(rows), stores)
        elif isinstance(operation, p.Resize) and ((operation.rows % 1).any() or (operation.columns % 1).any()):
            self._append(replace(operation, source=self.blocks(operation.source)), stores)
        elif isinstance(operation, p.Attention):
            query, key, value = map(self.floats, p.sources(operation))
            self._plain(p.Attention(query, key, value, operation.heads), None, stores)
        else:
            move = self._move(operation)
            self._plain(move, zeros(self.tensors, move.source), stores)

    def floats(self, view: p.View) -> p.View:
        """A view with the same values, all stored as floats."""
        parts: list[p.Part] = []
        for part in view:
            parts += (part,) if self.tensors[part.tensor].zero is None else self._converted(part, None)
        return tuple(parts)

    def single(self, view: p.View) -> p.View:
        """A view with the same values that is one whole tensor, laid out in blocks."""
        view = self._uniform(view)
        if view == whole(self.tensors, view[0].tensor):
            return view
        if (view, True) not in self._copies:
            shape = (*p.size(self.tensors, view), p.channels(view))
            self._copies[view, True] = self._temporary(Copy(view), RESULT, shape, zeros(self.tensors, view))
        return self._copies[view, True]

    def blocks(self, view: p.View) -> p.View:
        """A view with the same values and one type, each of whose blocks is a block of a tensor."""
        view = self._uniform(view)
        return view if on_blocks(view, self._lanes) else self.single(view)

    def _uniform(self, view: p.View) -> p.View:
        """A view of one type, with neighbouring parts joined, and without the input, whose pixels are packed."""
        parts: list[p.Part] = []
        for part in self.floats(view) if zeros(self.tensors, view) is None else view:
            if part.tensor == p.IMAGE:
                (part,) = self._converted(part, self.tensors[p.IMAGE].zero)
            if parts and (parts[-1].tensor, parts[-1].stop) == (part.tensor, part.start):
                part = part._replace(start=parts.pop().start)
            parts.append(part)
        return tuple(parts)

    def _converted(self, part: p.Part, zero: np.ndarray | None) -> p.View:
        """A part of a copy of its tensor, which has these zero points."""
        view = whole(self.tensors, part.tensor)
        key = (view, zero is not None)
        if key not in self._copies:
            shape = (*p.size(self.tensors, view), p.channels(view))
            self._copies[key] = self._temporary(None, load(view), shape, zero)
        return (part._replace(tensor=self._copies[key][0].tensor),)

    def _conv(self, conv: p.Conv) -> p.Conv:
        source = conv.source if conv.weights.dtype == np.int8 else self.floats(conv.source)
        if p.is_depthwise(conv):
            return replace(conv, source=self.blocks(source))
        if any(part.tensor != p.IMAGE for part in source):
            source = self._uniform(source)
        outputs, inputs = len(conv.weights) // conv.groups, conv.weights.shape[1]
        weights = np.zeros((len(conv.weights), inputs * conv.groups, *conv.weights.shape[2:]), conv.weights.dtype)
        for group in range(conv.groups):
            rows = slice(group * outputs, (group + 1) * outputs)
            weights[rows, group * inputs : (group + 1) * inputs] = conv.weights[rows]
        return replace(conv, source=source, weights=weights, groups=1)

    def _move(self, operation: p.MaxPool | p.Resize | p.DepthToSpace) -> p.MaxPool | Pick:
        if isinstance(operation, p.MaxPool):
            return replace(operation, source=self.blocks(operation.source))
        if isinstance(operation, p.Resize):
            rows, columns = operation.rows.astype(int), operation.columns.astype(int)
            return Pick(self.blocks(operation.source), rows, columns, 0 * rows, 0 * columns)
        factor, source = operation.factor, operation.source
        depth = p.channels(source) // factor**2
        zero = zeros(self.tensors, source)
        if zero is not None and (zero.reshape(-1, depth) != zero[:depth]).any():
            source = self.floats(source)
        # Each group is padded to whole blocks, with copies of its last channel.
        blocks, picks = -(-depth // self._lanes), p.picks(source)
        order = np.minimum(np.arange(blocks * self._lanes), depth - 1) + depth * np.arange(factor**2)[:, None]
        padded = tuple(p.Part(tensor, channel, channel + 1) for tensor, channel in (picks[i] for i in order.ravel()))
        (rows, down), (columns, across) = (
            np.divmod(np.arange(n * factor), factor) for n in p.size(self.tensors, source)
        )
        return Pick(self.single(padded), rows, columns, down * factor * blocks, across * blocks)

    def _plain(self, operation: Any, zero: np.ndarray | None, stores: tuple[p.Store, ...]) -> None:
        """Add an operation whose kernel applies no formula. Its result has the zero points `zero`."""
        target = self.tensors[stores[0].tensor]
        zero = None if zero is None else zero[: target.channels]
        same_type = target.zero is zero if zero is None or target.zero is None else (target.zero == zero).all()
        # Attention is not shared out by rows, so it could not be followed by a border.
        if len(stores) == 1 and stores[0].value.op == "result" and same_type and not isinstance(operation, p.Attention):
            self._append(operation, stores)
            return
        result = load(self._temporary(operation, RESULT, (target.height, target.width, target.channels), zero))
        leaves = {node: result for node in walk(store.value for store in stores) if node.op == "result"}
        self._append(None, tuple(p.Store(tensor, substitute(value, leaves)) for tensor, value in stores))

    def _temporary(
        self, operation: Any, value: Expr, shape: tuple[int, int, int], zero: np.ndarray | None = None
    ) -> p.View:
        self.tensors.append(p.Tensor(*shape, zero))
        self._append(operation, (p.Store(len(self.tensors) - 1, value),))
        return whole(self.tensors, len(self.tensors) - 1)

    def _append(self, operation: Any, stores: tuple[p.Store, ...]) -> None:
        first = self.tensors[stores[0].tensor]
        self.steps.append(Step(self._name, operation, stores, (first.height, first.width, first.channels)))


def reach(tensors: list[p.Tensor], conv: p.Conv, shape: tuple[int, ...]) -> tuple[int, int, int]:
    """How many cells a convolution reads above its source, below it, and to either side."""
    after = []
    for axis, side in enumerate(p.size(tensors, conv.source)):
        last = (shape[axis] - 1) * conv.strides[axis] + (conv.weights.shape[2 + axis] - 1) * conv.dilations[axis]
        after.append(max(0, last - conv.pads[axis] + 1 - side))
    return conv.pads[0], after[0], max(conv.pads[1], after[1])
