"""A step is what one kernel runs: a stage of the program, or a part of one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Tuple

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.expressions import Expr, walk

Stores = Tuple[p.Store, ...]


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

    @property
    def is_doubling(self) -> bool:
        halves = (np.array_equal(cells, np.arange(len(cells)) // 2) for cells in (self.rows, self.columns))
        return all(halves) and not self.row_blocks.any() and not self.column_blocks.any()


class Need(NamedTuple):
    """The cells within `radius` of an open cell of a level."""

    level: int
    radius: int


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    operation: Any
    """A program's operation, a `Copy`, a `Pick` or None."""
    stores: Stores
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


def reach(tensors: list[p.Tensor], conv: p.Conv, shape: tuple[int, ...]) -> tuple[int, int, int]:
    """How many cells a convolution reads above its source, below it, and to either side."""
    after = []
    for axis, side in enumerate(p.size(tensors, conv.source)):
        last = (shape[axis] - 1) * conv.strides[axis] + (conv.weights.shape[2 + axis] - 1) * conv.dilations[axis]
        after.append(max(0, last - conv.pads[axis] + 1 - side))
    return conv.pads[0], after[0], max(conv.pads[1], after[1])
