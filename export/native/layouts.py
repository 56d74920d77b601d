"""Following reshapes, transposes and slices, which move no data in a program.

Programs hold only maps with channels last. So a graph's tensor is kept as a map, with a note of which of its axes count
cells, and of which channel lies at each place along the others.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Sequence

import numpy as np

from edgewright.compiler import program as p
from edgewright.export.graph.core import Shape
from edgewright.export.native.stages import Builder, UnsupportedOperator, Value

CHANNELS_FIRST, CHANNELS_LAST = (2, 3), (1, 2)
"""The axes of the rows and columns of a tensor that has four."""


@dataclass(frozen=True, eq=False)
class Layout:
    value: Value
    channels: np.ndarray
    """The channel at each index of the tensor. It has the tensor's shape, but 1 along the axes in `cells`."""
    cells: tuple[int, ...]
    """The axes of rows and columns, or the one axis of all cells, or none for a map of one cell."""

    @classmethod
    def of(cls, value: Value, cells: tuple[int, ...] = CHANNELS_FIRST) -> Layout:
        channels = np.arange(value.size[2]).reshape((1, -1, 1, 1) if cells == CHANNELS_FIRST else (1, 1, 1, -1))
        return cls(value, channels, cells if value.size[:2] != (1, 1) else ())

    def as_map(self, builder: Builder, cells: tuple[int, ...] = CHANNELS_FIRST) -> Value:
        """The tensor as a map, which it has to be."""
        axis = 1 if cells == CHANNELS_FIRST else 3
        if self.cells not in (cells, ()) or self.channels.ndim != 4 or self.channels.shape[axis] != self.channels.size:
            raise UnsupportedOperator
        return self.picked(builder)

    def picked(self, builder: Builder) -> Value:
        """A map of the channels that the tensor holds, in its order."""
        return builder.pick(self.value, self.channels.ravel())

    def holding(self, value: Value) -> Layout:
        """The same layout, for a map that was computed from `picked`."""
        return Layout(value, np.arange(value.size[2]).reshape(self.channels.shape), self.cells)

    def transposed(self, order: Sequence[int]) -> Layout:
        return Layout(self.value, self.channels.transpose(order), tuple(order.index(axis) for axis in self.cells))

    def taken(self, indexes: np.ndarray, axis: int) -> Layout:
        axis %= self.channels.ndim
        if axis in self.cells or (np.ndim(indexes) != 1 and self.cells and axis > min(self.cells)):
            raise UnsupportedOperator
        cells = tuple(cell + (np.ndim(indexes) - 1) * int(cell > axis) for cell in self.cells)
        return Layout(self.value, self.channels.take(indexes, axis), cells)

    def reshaped(self, shape: Shape) -> Layout:
        """Channels may be regrouped, and rows and columns joined or parted, but the two may not be mixed."""
        if not self.cells:
            return replace(self, channels=self.channels.reshape(shape))
        if self.cells == tuple(range(self.cells[0], self.cells[0] + len(self.cells))):
            before, (height, width, _) = math.prod(self.channels.shape[: self.cells[0]]), self.value.size
            for sides in ((height, width), (height * width,)):
                for first in range(len(shape)):
                    after = first + len(sides)
                    if math.prod(shape[:first]) == before and shape[first:after] == sides:
                        channels = self.channels.reshape(*shape[:first], *[1] * len(sides), *shape[after:])
                        return Layout(self.value, channels, tuple(range(first, after)))
        raise UnsupportedOperator

    def matrices(self, cell_axis: int) -> int:
        """For a stack of matrices whose axis -1 or -2 counts cells: how many there are."""
        if self.cells != (self.channels.ndim + cell_axis,):
            raise UnsupportedOperator
        return math.prod(self.channels.shape[:-2])


@dataclass(frozen=True, eq=False)
class Affinities:
    """The table of each query against each key, which a program never stores."""

    query: Layout
    key: Layout
    factor: float = 1.0
    normalised: bool = False
    """Whether the softmax over the keys has been taken."""
    flipped: bool = False
    """Whether keys are the rows."""

    @classmethod
    def of(cls, query: Layout, key: Layout) -> Affinities:
        if query.matrices(-2) != key.matrices(-1) or query.value.size[:2] != key.value.size[:2]:
            raise UnsupportedOperator
        return cls(query, key)

    def weigh(self, builder: Builder, values: Layout) -> Layout:
        """Attention's result: this table times the values, or the values times the flipped table."""
        heads = self.query.matrices(-2)
        fits = values.matrices(-1 if self.flipped else -2) == heads and values.value.size[:2] == self.key.value.size[:2]
        if not (fits and self.normalised):
            raise UnsupportedOperator
        key, key_scale = builder.scaled(self.key.picked(builder))
        # The key's scale and the factor join the query's, and the values' apply to the result.
        query = self.query.picked(builder)
        factors = key_scale * self.factor
        query_view = builder.floats(query if (factors == 1).all() else query.times(factors))
        value, scale, offset = builder.stored(values.picked(builder))
        size = (*query.size[:2], len(scale))
        return values.holding(
            builder.operate(p.Attention(query_view, key, value, heads), size).times(scale).plus(offset)
        )
