"""Places tensors in the arena, the one buffer that a frame in flight writes to.

A tensor is a run of planes, one for each block of channels. A plane is [rows, columns, lanes], inside a border as wide
as any convolution pads it, so kernels never test for an edge. Four cells of bytes, a quad, fill one vector.

All tensors of one size and type share a grid, and reuse each other's planes. A row of a plane is therefore always
written by the same thread, and stays in that core's cache.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple, Sequence

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.planning.sparsity import MAX_RADIUS
from edgewright.compiler.planning.steps import Step, reach

QUAD = 4
LINE = 64
"""Bytes in a cache line."""
SLACK = 1 << 12
"""Kernels read whole quads and vectors, so they may read this far past a tensor. What they find there is never used."""


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Border(NamedTuple):
    """In cells. The gap after a row is both its right border and the next row's left."""

    above: int = 0
    below: int = 0
    sides: int = 0

    def joined(self, other: Sequence[int]) -> Border:
        return Border(*map(max, self, other))


class Grid(NamedTuple):
    """Distances in bytes: between channels, cells, rows and planes, and from a plane's start to its first cell."""

    item: int
    cell: int
    row: int
    plane: int
    origin: int


class Mask(NamedTuple):
    """A byte for each cell of a level, which is 1 if the cell is open. It has a margin of zeros."""

    origin: int
    row: int


class Layout:
    def __init__(
        self, tensors: list[p.Tensor], tasks: Sequence[Sequence[Step]], kept: Sequence[p.View], lanes: int, start: int
    ) -> None:
        """`kept` views last to the end of the frame. The arena's first `start` bytes are left alone."""
        self.tensors, self.lanes, self.size = tensors, lanes, start
        self.borders: dict[int, Border] = defaultdict(Border)
        self.masks: dict[int, Mask] = {}
        for step in (step for task in tasks for step in task):
            if isinstance(step.operation, p.Conv):
                cells = reach(tensors, step.operation, step.shape)
                for part in step.operation.source:
                    self.borders[part.tensor] = self.borders[part.tensor].joined(cells)
            if step.opens is not None and step.opens not in self.masks:
                self.masks[step.opens] = self._mask(*step.shape[:2])

        first_planes = self._share_planes(tasks, kept)
        families = defaultdict(list)
        for tensor in first_planes:
            families[self._family(tensor)].append(tensor)
        self._grids: dict[int, Grid] = {}
        self._origins: dict[int, int] = {}
        for members in families.values():
            grid = self._grid(members)
            base = self.reserve(grid.plane * max(first_planes[tensor] + self.blocks(tensor) for tensor in members))
            for tensor in members:
                self._grids[tensor] = grid
                self._origins[tensor] = base + first_planes[tensor] * grid.plane + grid.origin

    def reserve(self, size: int) -> int:
        """The offset of `size` more bytes, which start as zeros and are never shared."""
        offset = round_up(self.size, LINE)
        self.size = offset + size
        return offset

    def blocks(self, tensor: int) -> int:
        return -(-self.tensors[tensor].channels // self.lanes)

    def grid(self, view: p.View) -> Grid:
        return self._grids[view[0].tensor]

    def offsets(self, view: p.View) -> np.ndarray:
        """For each channel of a view, where its first cell lies in the arena."""
        pieces = []
        for tensor, start, stop in view:
            block, lane = np.divmod(np.arange(start, stop, dtype=np.int64), self.lanes)
            pieces.append(self._origins[tensor] + block * self._grids[tensor].plane + lane * self._grids[tensor].item)
        return np.concatenate(pieces)

    def _mask(self, height: int, width: int) -> Mask:
        row = round_up(width + QUAD + MAX_RADIUS, 8)
        margin = (MAX_RADIUS + 1) * row
        return Mask(self.reserve(height * row + 2 * margin) + margin, row)

    def _family(self, index: int) -> tuple[int, int, bool, bool]:
        tensor = self.tensors[index]
        return tensor.height, tensor.width, tensor.zero is None, index == p.IMAGE

    def _grid(self, members: Sequence[int]) -> Grid:
        height, width, is_float, is_image = self._family(members[0])
        border = Border()
        for tensor in members:
            border = border.joined(self.borders[tensor])
        item = 4 if is_float else 1
        cell = 3 if is_image else item * self.lanes
        row = round_up(width + border.sides, QUAD) * cell
        origin = border.above * row + round_up(border.sides, QUAD) * cell
        # An odd number of lines spreads the planes over the cache's sets.
        lines = round_up(origin + (height + border.below) * row, LINE) // LINE | 1
        return Grid(item, cell, row, lines * LINE, origin)

    def _share_planes(self, tasks: Sequence[Sequence[Step]], kept: Sequence[p.View]) -> dict[int, int]:
        """Each tensor's first plane within its family. A plane is free again after the last task that reads it."""
        last_read = {}
        for index, task in enumerate(tasks):
            views = [view for step in task for view in (*p.sources(step.operation), *step.loads)]
            last_read.update({part.tensor: index for view in views for part in view})
        last_read.update({part.tensor: len(tasks) for view in kept for part in view})
        first_planes = {p.IMAGE: 0}
        live: list[int] = []
        for index, task in enumerate(tasks):
            live = [tensor for tensor in live if last_read[tensor] >= index]
            for tensor in (tensor for step in task for tensor in step.written):
                plane = 0
                for other in sorted(live, key=first_planes.__getitem__):
                    if (
                        self._family(other) == self._family(tensor)
                        and plane + self.blocks(tensor) > first_planes[other]
                    ):
                        plane = first_planes[other] + self.blocks(other)
                first_planes[tensor] = plane
                live.append(tensor)
        return first_planes
