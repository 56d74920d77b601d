"""The HOG of Felzenszwalb et al. (2010), as a pyramid. It is not OpenCV's.

A cell has 18 signed directions, 9 unsigned ones and 4 energies. A last feature is 1 only outside the picture.
"""

from __future__ import annotations

import functools
from typing import Iterator

import cv2
import numpy as np

DIRECTIONS, FEATURES = 18, 32
CELL = 8
"""A root's, in pixels. A part's is half of that."""
MIRROR = np.array([*((9 - np.arange(18)) % 18), *(18 + -np.arange(9) % 9), 28, 27, 30, 29, 31])
"""Where each feature goes when left and right are swapped."""
_OCTAVE = 5
_CAP, _FLOOR = 0.2, 1e-4
# Pixels are taken in bands of about this many, which stay in the cache.
_BAND = 2**15


class Level:
    """A picture whose sides are whole cells. Its maps are [feature, row, column]."""

    def __init__(self, picture: np.ndarray, step: tuple[float, float] = (CELL, CELL)) -> None:
        """`step` is a cell's width and height in the frame."""
        self.step = np.array(step * 2, np.float32)
        self._gradients = gradients(picture)
        self.coarse = normalised(histograms(*self._gradients, CELL))
        self._fine: np.ndarray | None = None

    @property
    def fine(self) -> np.ndarray:
        """The features at twice the resolution of `coarse`, for parts. They are computed when first needed."""
        # Before Python 3.12, a cached_property would make all threads wait for one lock.
        if self._fine is None:
            self._fine = normalised(histograms(*self._gradients, CELL // 2))
        return self._fine


def pyramid(frame: np.ndarray, least: float) -> Iterator[Level]:
    """Ever smaller levels, from the frame's own size, for as long as both sides have `least` cells."""
    height, width = frame.shape[:2]
    # Each level is made from the one an octave above it, as linear resizing skips pixels past a factor of two.
    sources = [frame] * _OCTAVE
    scale = 1 / CELL
    while min(size := (round(width * scale), round(height * scale))) >= max(least, 2):
        sources.append(cv2.resize(sources.pop(0), (size[0] * CELL, size[1] * CELL)))
        yield Level(sources[-1], (width / size[0], height / size[1]))
        scale *= 2 ** (-1 / _OCTAVE)


def gradients(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's strength and nearest direction, in the colour that changes most."""
    best: list[np.ndarray] = []
    for plane in cv2.split(picture):
        dx, dy = (cv2.Sobel(plane, cv2.CV_32F, x, 1 - x, ksize=1, borderType=cv2.BORDER_REPLICATE) for x in (1, 0))
        own = [cv2.accumulateSquare(dx, dy * dy), dx, dy]
        if best:
            stronger = (own[0] > best[0]).view(np.uint8)
            own = [cv2.copyTo(new, stronger, old) for new, old in zip(own, best)]
        best = own
    return cv2.sqrt(best[0]), cv2.remap(_directions(), best[1] + 255, best[2] + 255, cv2.INTER_NEAREST)


@functools.lru_cache(None)
def _directions() -> np.ndarray:
    dy, dx = np.ogrid[-255:256, -255:256]
    # Straight up and down lie between two directions, and take the earlier.
    return (np.floor(np.arctan2(dy, dx) * DIRECTIONS / (2 * np.pi) + 0.5 - 1e-9) % DIRECTIONS).astype(np.uint8)


def histograms(strength: np.ndarray, direction: np.ndarray, cell: int) -> np.ndarray:
    """A histogram of directions for each cell. Each pixel votes in the four nearest cells, by its distance."""
    height, width = strength.shape
    rows = min(height, max(1, _BAND // width // cell) * cell)
    across = width // cell + 2
    (top, down), (left, right) = (np.divmod((np.arange(n) + 0.5) / cell + 0.5, 1) for n in (rows, width))
    places = top.astype(np.intp)[:, None] * across + left.astype(np.intp)
    plane = (rows // cell + 2) * across
    total = np.zeros((DIRECTIONS, height // cell + 2, across), np.float32)
    for start in range(0, height, rows):
        whole = strength[start : start + rows].astype(np.float64)
        index = (direction[start : start + rows].astype(np.intp) * plane + places[: len(whole)]).ravel()
        lower = whole * down[: len(whole), None]
        sums = np.zeros(DIRECTIONS * plane + across + 1)
        for line, shift in ((whole - lower, 0), (lower, across)):
            later = line * right
            sums[shift:][: DIRECTIONS * plane] += np.bincount(index, (line - later).ravel(), DIRECTIONS * plane)
            sums[shift + 1 :][: DIRECTIONS * plane] += np.bincount(index, later.ravel(), DIRECTIONS * plane)
        band = total[:, start // cell :][:, : rows // cell + 2]
        band += sums[: DIRECTIONS * plane].reshape(DIRECTIONS, -1, across)[:, : band.shape[1]]
    return np.ascontiguousarray(total[:, 1:-1, 1:-1])


def normalised(signed: np.ndarray) -> np.ndarray:
    """The features of each cell: its histogram, normalised by each of the four blocks that it is in.

    Past the border, a block repeats the last cell.
    """
    height, width = signed.shape[1:]
    both = np.concatenate((signed, signed[:9] + signed[9:]))
    energy = cv2.copyMakeBorder(np.einsum("ijk,ijk->jk", both[18:], both[18:]), 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    energy = energy[1:] + energy[:-1]
    scales = 0.5 / np.sqrt(energy[:, 1:] + energy[:, :-1] + _FLOOR)
    features, capped = np.zeros((FEATURES, height, width), np.float32), np.empty_like(both)
    for block, (y, x) in enumerate(np.ndindex(2, 2)):
        np.multiply(both, np.ascontiguousarray(scales[y : y + height, x : x + width]), capped)
        flat = capped.reshape(len(both), -1)
        cv2.threshold(flat, _CAP / 2, 0, cv2.THRESH_TRUNC, flat)
        features[:27] += capped
        features[27 + block] = capped[:DIRECTIONS].sum(0) * (2 / DIRECTIONS**0.5)
    return features


def window(features: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    """A copy of some cells, which may lie outside the map."""
    cut = np.zeros((FEATURES, height, width), np.float32)
    cut[-1] = 1
    inside = features[:, max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    cut[:, max(-top, 0) :, max(-left, 0) :][:, : inside.shape[1], : inside.shape[2]] = inside
    return cut
