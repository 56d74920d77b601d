"""A frame's pyramid, cut up to fill the tiles of a fully convolutional network; and crops of that frame."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np

from edgewright.runtime.spec import Input

WINDOW, STRIDE = 12, 2
"""The pixels that one cell of the network's map sees, and the step from cell to cell."""
# Pieces of a tile lie this many cells apart, so that no cell sees two of them.
_GAP = WINDOW // STRIDE - 1
# A piece of fewer cells than this costs more to copy than it saves.
_LEAST_CELLS = 48


class Piece(NamedTuple):
    """A block of a level's cells, and its place in a tile's map."""

    level: int
    column: int
    row: int
    columns: int
    rows: int
    x: int
    y: int


class Level(NamedTuple):
    """One size of the pyramid, as the spans of the frame's pixels that each of its pixels averages."""

    scale: float
    across: np.ndarray
    """For each column of its pixels, as `spans` gives them. `down` has the rows."""
    down: np.ndarray


def cells(pixels: int) -> int:
    """How many cells the network's map has along a side of so many pixels. The last one may lack a pixel."""
    return math.ceil((pixels - WINDOW) / STRIDE) + 1


def spans(ranges: np.ndarray, count: int) -> np.ndarray:
    """Cut each range into `count` parts of whole pixels, as adaptive pooling does: [start or stop, range, part]."""
    edges = (ranges[:, 1:] - ranges[:, :1]) * np.arange(count + 1)
    return np.array((edges[:, :-1] // count, -(-edges[:, 1:] // count))) + ranges[:, :1]


@functools.lru_cache(maxsize=32)
def plan(
    size: tuple[int, int], smallest: float, factor: float, tile: tuple[int, int]
) -> tuple[list[Level], list[list[Piece]]]:
    """The levels for a frame's width and height, and the pieces of each tile. `tile` is its map's columns and rows."""
    levels: list[Level] = []
    waiting = []
    scale = WINDOW / smallest
    while min(size) * scale >= WINDOW:
        lines = [spans(np.array([[0, side]]), int(side * scale + 1)) for side in size]
        waiting.append((len(levels), 0, 0, *(cells(line.shape[2]) for line in lines)))
        levels.append(Level(scale, *(np.concatenate((line, line[..., -1:]), 2) for line in lines)))
        scale *= factor
    tiles = []
    while waiting:
        tiles.append(_filled(waiting, *tile))
    return levels, tiles


def _filled(waiting: list[tuple[int, ...]], width: int, height: int) -> list[Piece]:
    """Each free space takes the block that fills most of it. What does not fit is cut off, and waits."""
    pieces: list[Piece] = []
    free = [(0, 0, width, height)]
    while free and waiting:
        x, y, width, height = free.pop()
        gains = [min(block[3], width) * min(block[4], height) for block in waiting]
        best = gains.index(max(gains))
        level, column, row, columns, rows = waiting[best]
        across, down = min(columns, width), min(rows, height)
        if pieces and gains[best] < min(_LEAST_CELLS, columns * rows):
            continue
        pieces.append(Piece(level, column, row, across, down, x, y))
        rest = (level, column + across, row, columns - across, rows), (level, column, row + down, across, rows - down)
        waiting[best : best + 1] = [block for block in rest if min(block[3:]) > 0]
        right, below = width - across - _GAP, height - down - _GAP
        # The larger of the two spaces that are left gets the corner.
        sides = (height, across) if right * height > below * width else (down, width)
        spaces = (x + across + _GAP, y, right, sides[0]), (x, y + down + _GAP, sides[1], below)
        free += [space for space in spaces if min(space[2:]) > 0]
    return pieces


class Sums:
    """A frame's integral image, from which any part is resampled at a cost that depends only on the result's size.

    Results are normalised floats: rounding them to bytes would change which of a face's near-equal boxes wins NMS.
    """

    def __init__(self, given: Input) -> None:
        self._table = np.empty((1, 1, 4), np.int32)
        self._order = cv2.COLOR_BGR2RGBA if given.color == "rgb" else cv2.COLOR_BGR2BGRA
        self._gain = 1 / np.array([*given.std, 1], np.float32)
        self._shift = np.array([*given.mean, 0], np.float32) * self._gain

    def read(self, frame: np.ndarray) -> None:
        """Compute a BGR frame's integral image.

        A fourth channel makes each entry one aligned copy. The sums may wrap, which their differences undo.
        """
        self.size = width, height = frame.shape[1], frame.shape[0]
        if self._table.shape[:2] != (height + 1, width + 1):
            self._table = np.empty((height + 1, width + 1, 4), np.int32)
        cv2.integral(cv2.cvtColor(frame, self._order), self._table, cv2.CV_32S)

    def means(self, across: np.ndarray, down: np.ndarray) -> np.ndarray:
        """Normalised mean colours, [picture, row, column, 3], for columns and rows as `spans` gives them."""
        table = self._table.reshape(-1, 4)
        starts = down[..., None] * self._table.shape[1]
        total = table.take(starts[1] + across[1, :, None], 0, mode="clip")
        total -= table.take(starts[1] + across[0, :, None], 0, mode="clip")
        total -= table.take(starts[0] + across[1, :, None], 0, mode="clip")
        total += table.take(starts[0] + across[0, :, None], 0, mode="clip")
        count, rows, columns, _ = total.shape
        # Whole lines are scaled at a time, since broadcasting over an axis of four is many times slower.
        lines = total.reshape(count, rows, -1).astype(np.float32)
        lines *= (self._gain / (across[1] - across[0]).astype(np.float32)[..., None]).reshape(count, 1, -1)
        lines *= 1 / (down[1] - down[0]).astype(np.float32)[..., None]
        lines -= self._shift[None].repeat(columns, 0).ravel()
        return cv2.cvtColor(lines.reshape(-1, columns, 4), cv2.COLOR_BGRA2BGR).reshape(count, rows, columns, 3)

    def piece(self, level: Level, piece: Piece) -> np.ndarray:
        """The normalised pixels that a piece's cells see."""
        across = level.across[..., piece.column * STRIDE : (piece.column + piece.columns + _GAP) * STRIDE]
        return self.means(across, level.down[..., piece.row * STRIDE : (piece.row + piece.rows + _GAP) * STRIDE])[0]
