"""Dalal and Triggs' features over a whole picture, and a linear template at every place in them."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import cv2
import numpy as np

from edgewright.runtime.hosts.opencv import contrib

CELL, DEPTH = 8, 36
"""A block is 2×2 cells of nine directions, and there is one at every cell."""
MAX_BLOCKS = 15 * 7
_MAX_LEVELS = 64


class Shape(NamedTuple):
    """The size of one class's sliding window."""

    rows: int
    columns: int
    """Of blocks."""
    width: float
    height: float
    """Of the object in the window's centre, in pixels."""
    finest: float
    """The least that a frame is shrunk by to search it. Below 1, it is enlarged."""

    @classmethod
    def whole(cls, rows: int, columns: int) -> Shape:
        """A shape whose box is the whole window."""
        return cls(rows, columns, (columns + 1) * CELL, (rows + 1) * CELL, 1.0)

    @property
    def window(self) -> np.ndarray:
        """The window's width and height, in pixels."""
        return np.array((self.columns + 1, self.rows + 1)) * CELL

    @property
    def length(self) -> int:
        """How many features a window has."""
        return self.rows * self.columns * DEPTH


class Level(NamedTuple):
    """One size of a frame."""

    scale: float
    size: tuple[int, int]
    border: int
    """Pixels added all round, so that an object at the frame's edge has a window."""

    def blocks(self, frame: np.ndarray) -> np.ndarray:
        """The frame's features at this size."""
        if self.size != frame.shape[1::-1]:
            frame = cv2.resize(frame, self.size, interpolation=cv2.INTER_LINEAR_EXACT)
        if self.border:
            frame = cv2.copyMakeBorder(frame, *[self.border] * 4, cv2.BORDER_REPLICATE)
        return blocks(frame)

    def boxes(self, shape: Shape, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """In the frame, the corners of the objects whose windows start at these blocks."""
        centres = np.column_stack((x, y)) * CELL - self.border + shape.window / 2
        half = np.array((shape.width, shape.height)) / 2
        return np.hstack((centres - half, centres + half)) * self.scale


def levels(frame: np.ndarray, shapes: list[Shape], scale: float, step: float, border: int) -> Iterator[Level]:
    """Each size from `scale` on that one of the windows needs and fits. A frame that is too small has none."""
    for _ in range(_MAX_LEVELS):
        width, height = round(frame.shape[1] / scale), round(frame.shape[0] / scale)
        across, down = ((side + 2 * border) // CELL if side else 0 for side in (width, height))
        if not any(shape.columns < across and shape.rows < down for shape in shapes):
            return
        if any(shape.finest <= scale for shape in shapes):
            yield Level(scale, (width, height), border)
        scale *= step


def blocks(picture: np.ndarray) -> np.ndarray:
    """A picture's features as [column, row, 36], in OpenCV's order."""
    columns, rows = (side // CELL - 1 for side in picture.shape[1::-1])
    # OpenCV would crash on a picture that is smaller than its window.
    if min(columns, rows) < 1:
        return np.zeros((0, 0, DEPTH), np.float32)
    # Every argument is given, since the default for gamma correction differs between releases and between constructors.
    window, cell = ((columns + 1) * CELL, (rows + 1) * CELL), (CELL, CELL)
    descriptor = contrib("HOGDescriptor")(window, (2 * CELL, 2 * CELL), cell, cell, 9, 1, -1, 0, 0.2, True)
    return descriptor.compute(picture, cell, (0, 0), [(0, 0)]).reshape(columns, rows, DEPTH)


def margins(grid: np.ndarray, shape: Shape, weights: np.ndarray, bias: float) -> np.ndarray:
    """The SVM's margin for each window that fits in a grid of `blocks`, as [column, row]."""
    across, down = grid.shape[0] - shape.columns + 1, grid.shape[1] - shape.rows + 1
    if min(across, down) < 1:
        return np.zeros((0, 0), np.float32)
    height = grid.shape[1]
    total = np.full(across * height, bias, np.float32)
    flat = grid.reshape(-1, DEPTH)
    length = (across - 1) * height + down
    for column, part in enumerate(weights[: shape.length].reshape(shape.columns, shape.rows, DEPTH)):
        # A column of the template on every block. A window takes each row's product from one block further down.
        products = part @ flat[column * height : (column + across) * height].T
        step, item = products.strides
        total[:length] += np.lib.stride_tricks.as_strided(products, (shape.rows, length), (step + item, item)).sum(0)
    return total.reshape(across, height)[:, :down]
