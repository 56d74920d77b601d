"""Labelled masks. They stay polygons or runs, and become pixels only when asked, by pycocotools' rule."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Iterator, NamedTuple, Sequence, Union

import cv2
import numpy as np

from edgewright.runtime.masks import Piece, compress, expand, stacked, toggled

# pycocotools traces a polygon on a grid that is this much finer.
_FINE = 5
_MAX_PIXELS, _MAX_CROSSINGS = 2**32, 2**23
# For that limit, the width of a picture whose labels are fractions.
_WIDE = 4096


class Runs(NamedTuple):
    """A mask as COCO's compressed text, in a picture of this width and height."""

    text: str
    size: tuple[int, int]


Outline = Union[Runs, Sequence[np.ndarray]]
"""Runs, or the [point, 2] polygons that together cover an object."""


class Masks:
    """The labelled masks of a picture, one for each of its boxes."""

    __slots__ = ("_outlines", "_rows", "_scale", "_shift")

    def __init__(
        self,
        outlines: Callable[[], Sequence[Outline | None]],
        rows: np.ndarray,
        scale: Sequence[float] = (1, 1),
        shift: Sequence[float] = (0, 0),
    ) -> None:
        """`rows` index what `outlines` gives, which is not called until a mask is needed."""
        self._outlines, self._rows, self._scale, self._shift = outlines, rows, scale, shift

    @classmethod
    def of(cls, outlines: Sequence[Outline | None]) -> Masks:
        """The masks of outlines that are already read. None stands for an object that has only a box."""
        return cls(partial(_given, outlines), np.arange(len(outlines)))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Masks:
        return Masks(self._outlines, np.atleast_1d(self._rows[index]), self._scale, self._shift)

    @property
    def known(self) -> np.ndarray:
        """False for an object that has only a box. Its mask is empty."""
        return np.array([self._outlines()[row] is not None for row in self._rows.tolist()], bool)

    @property
    def shaped(self) -> np.ndarray:
        """As `known`, but False too for four corners, which is how tools write a box where a mask is asked for."""
        return np.array([_has_shape(self._outlines()[row]) for row in self._rows.tolist()], bool)

    def moved(self, scale: Sequence[float], shift: Sequence[float] = (0, 0)) -> Masks:
        """The masks in a picture whose x and y are multiplied by `scale`, and then shifted."""
        shifted = np.multiply(self._shift, scale) + shift
        return Masks(self._outlines, self._rows, np.multiply(self._scale, scale).tolist(), shifted.tolist())

    def edges(self, index: int, size: tuple[int, int]) -> np.ndarray:
        """One mask in a frame of this width and height; see `runtime.masks`."""
        outline = self._outlines()[self._rows[index]]
        if not isinstance(outline, Runs):
            return _union([_traced(points * self._scale + self._shift, size) for points in outline or ()])
        edges = edges_of([outline.text])[0]
        height = outline.size[1]
        unmoved = tuple(self._scale) == (1, 1) and tuple(self._shift) == (0, 0)
        if not len(edges) or (unmoved and tuple(outline.size) == tuple(size)):
            return edges
        # Each pixel is looked up by its centre, so the size that the runs claim costs nothing.
        x, y = (np.floor((np.arange(size[i]) + 0.5 - self._shift[i]) / self._scale[i]).astype(np.int64) for i in (0, 1))
        y[(y < 0) | (y >= height)] = -(2**62)
        columns = np.flatnonzero((edges[0] // height <= x) & (x <= edges[-1] // height))
        pixels = np.searchsorted(edges, x[columns, None] * height + y, side="right") & 1
        return Piece(columns.min(initial=size[0]), 0, pixels.T).edges(size[1])

    def pixels(self, size: tuple[int, int]) -> np.ndarray:
        """All masks in a frame of this width and height, as bool [n, height, width]."""
        return stacked((Piece.of(self.edges(index, size), size[1]) for index in range(len(self))), len(self), size)

    def within(self, xyxy: np.ndarray, side: int) -> np.ndarray:
        """float32 [n, side, side]: how much of each cell of a grid over each box its object covers."""
        patches = np.zeros((len(self), side, side), np.float32)
        fine = 2 * side
        for index, box in enumerate(np.asarray(xyxy, np.float64)):
            scale = fine / np.maximum(box[2:] - box[:2], 1e-3)
            pixels = self[index].moved(scale, -box[:2] * scale).pixels((fine, fine))[0]
            patches[index] = cv2.resize(pixels.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
        return patches


def _has_shape(outline: Outline | None) -> bool:
    if isinstance(outline, Runs):
        return True
    corners = {(x, y) for polygon in outline or () for x, y in polygon[:9]}
    return len(corners) not in (0, 4)


def _given(outlines: Sequence[Outline | None]) -> Sequence[Outline | None]:
    """Unlike a lambda, this can be pickled with its dataset."""
    return outlines


def edges_of(texts: Sequence[str]) -> list[np.ndarray]:
    """For each of COCO's compressed texts, the places where its runs of covered pixels start and stop."""
    return [runs.cumsum()[: len(runs) // 2 * 2] for runs in expand(texts)]


def read_outlines(values: Sequence[Any], fractions: bool = False) -> list[Outline]:
    """From `segmentation`s as COCO writes them: polygons of x, y, x, y..., or `size` and `counts`."""
    counts = (value["counts"] for value in values if isinstance(value, dict))
    expanded = iter(expand([text for text in counts if isinstance(text, str)]))
    unit = _WIDE if fractions else 1
    return [_read_runs(x, expanded) if isinstance(x, dict) else _read_polygons(x, unit) for x in values]


def _read_runs(value: Any, expanded: Iterator[np.ndarray]) -> Runs:
    height, width = map(int, value["size"])
    counts = value["counts"]
    runs = next(expanded) if isinstance(counts, str) else np.array(counts, np.int64).reshape(len(counts))
    if min(width, height) < 1 or width * height > _MAX_PIXELS:
        raise ValueError(f"a mask's size is {width}x{height}, and the limit is {_MAX_PIXELS:,} pixels")
    if runs.min(initial=0) < 0 or runs.sum(dtype=float) != width * height:
        raise ValueError(f"a mask's counts do not add up to its size, {width}x{height}")
    text = counts if isinstance(counts, str) else compress(runs.cumsum()[:-1], (width, height))
    return Runs(text, (width, height))


def _read_polygons(value: Any, unit: int) -> list[np.ndarray]:
    # Some tools leave out the list around a lone polygon.
    polygons = [np.array(points, np.float64) for points in (value if isinstance(value[0], list) else [value])]
    if any(points.size % 2 or not (np.abs(points) < 1e8).all() for points in polygons):
        raise ValueError("a polygon is not a list of x, y, x, y...")
    polygons = [points.reshape(-1, 2) for points in polygons]
    # Others list its points in pairs.
    if all(len(points) == 1 for points in polygons):
        polygons = [np.concatenate(polygons)]
    if sum(np.minimum(np.abs(np.diff(points[:, 0])) * unit, 2**14).sum() for points in polygons) > _MAX_CROSSINGS:
        raise ValueError(f"a polygon is longer than the limit of {_MAX_CROSSINGS:,} pixels")
    return polygons


def _traced(points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A polygon's edges: where its sides, stepped along the fine grid, cross the middle of each column."""
    start = np.trunc(_FINE * points + 0.5)
    end = np.concatenate([start[1:], start[:1]])
    steep = np.abs(end - start).argmax(1) == 1
    # Each side is stepped forwards along its longer axis.
    back = np.where(steep, start[:, 1] > end[:, 1], start[:, 0] > end[:, 0])[:, None]
    start, end = np.where(back, end, start), np.where(back, start, end)
    first, stop = np.clip(np.ceil((np.sort([start[:, 0], end[:, 0]], 0) - 2) / _FINE), 0, size[0]).astype(np.int64)
    counts = stop - first
    side = np.repeat(np.arange(len(counts)), counts)
    column = np.arange(len(side)) + (stop - counts.cumsum())[side]
    x, y = start[side].T
    across, down = (end - start)[side].T
    before = _FINE * column + 2

    row = np.trunc(y + down / across * (before - x + (down < 0)) + 0.5)
    slope = across / np.maximum(down, 1)
    # On a steep side, the last step before the crossing. It is tried out, since rounding decides the ties.
    step = np.floor((before + 0.5 - x) / slope)
    short = (np.trunc(x + slope * np.stack([step, step + 1]) + 0.5) <= before) == (across > 0)
    row = np.where(steep[side], y + step - 1 + short.sum(0), row)
    return toggled(column * size[1] + np.ceil(np.clip((row + 0.5) / _FINE - 0.5, 0, size[1])).astype(np.int64))


def _union(masks: Sequence[np.ndarray]) -> np.ndarray:
    if len(masks) < 2:
        return masks[0] if masks else np.zeros(0, np.int64)
    starts, stops = (np.sort(np.concatenate([edges[kind::2] for edges in masks])) for kind in (0, 1))
    apart = np.ones(len(starts) + 1, bool)
    apart[1:-1] = starts[1:] > stops[:-1]
    return np.stack([starts[apart[:-1]], stops[apart[1:]]], 1).ravel()
