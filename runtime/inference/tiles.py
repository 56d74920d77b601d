"""Finding small objects in a large frame: once in the whole of it, and again in overlapping tiles."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Callable, Iterable

import numpy as np

from edgewright.runtime.detections import Detections, concatenated
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.nms import areas, intersections

MIN_SIDE, MAX_TILES = 32, 4096
_OVERLAP = 0.2
# A box this near to a tile's inner edge, as a share of the tile, is taken to be cut off by it.
_NEAR = 0.015
# Two views of one object differ more than the boxes of one view do, so this is below the usual NMS thresholds.
_SAME = 0.5
_COVERED = 0.7


def layout(width: int, height: int, tile: tuple[int, int]) -> list[tuple[int, int, int, int]]:
    """The corners of equal tiles that cover the frame, and overlap by at least a fifth."""

    def spans(length: int, side: int) -> list[tuple[int, int]]:
        side = min(side, length)
        count = math.ceil((length - side) / (int(side * (1 - _OVERLAP)) or 1)) + 1
        return [(start, start + side) for start in np.linspace(0, length - side, count).round().astype(int).tolist()]

    columns, rows = spans(width, tile[0]), spans(height, tile[1])
    if len(columns) * len(rows) > MAX_TILES:
        raise InputError(f"a frame of {width}x{height} needs more than {MAX_TILES} tiles; choose larger ones")
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def tiled(
    frame: np.ndarray,
    tile: tuple[int, int],
    detect: Callable[[list[np.ndarray]], Iterable[Detections]],
    rivals: Callable[[Detections], Detections],
) -> Detections:
    """Detect in a frame's tiles and in the whole of it, and merge the results into one box for each object.

    `detect` finds the boxes in each of several views. `rivals` says which boxes can be the same object.
    """
    height, width = frame.shape[:2]
    tiles = layout(width, height, tile)
    if len(tiles) > 1:
        tiles.append((0, 0, width, height))
    views = list(detect([frame[top:bottom, left:right] for left, top, right, bottom in tiles]))
    if len(views) == 1:
        return views[0]
    view = np.repeat(np.arange(len(views)), [len(found) for found in views])
    corners = np.array(tiles, np.float32)[view]
    found = concatenated([replace(part, size=(width, height)) if part.size else part for part in views])
    landmarks = None if found.landmarks is None else found.landmarks + corners[:, None, :2]
    found = replace(found, xyxy=found.xyxy + corners[:, [0, 1, 0, 1]], landmarks=landmarks)
    near = np.abs(found.xyxy - corners) < _NEAR * np.array(tile * 2)
    cut = (near & (corners != (0, 0, width, height))).any(1)
    groups = rivals(found).labels
    masks = (groups == group for group in np.unique(groups))
    return Detections.join([_merge(found[rows], corners[rows], cut[rows]) for rows in masks] or [found])


def _merge(found: Detections, views: np.ndarray, cut: np.ndarray) -> Detections:
    """One box for each object, from boxes of one class and the corners of the view that each was found in."""
    xyxy = found.xyxy.copy()
    keep = []
    patches = None if found.patches is None else found.patches.copy()
    # A box that shows a whole object beats any piece of it, whatever their scores.
    rows = np.lexsort((-found.scores, cut))
    while len(rows):
        best, rows = rows[0], rows[1:]
        keep.append(best)
        pieces, joined = [best], [best]
        while pieces:
            piece = pieces.pop()
            near = np.flatnonzero(intersections(found.xyxy[piece], found.xyxy[rows]))
            # Boxes of one view have been through NMS, so they are different objects.
            near = near[(views[rows[near]] != views[piece]).any(1)]
            others = rows[near]
            same = _alike(found.xyxy[piece], views[piece], found.xyxy[others], views[others])
            if cut[best]:
                pieces += list(others[same])
                joined += list(others[same])
                xyxy[best, :2] = np.minimum(xyxy[best, :2], xyxy[piece, :2])
                xyxy[best, 2:] = np.maximum(xyxy[best, 2:], xyxy[piece, 2:])
            else:
                covered = intersections(xyxy[best], xyxy[others]) > _COVERED * areas(xyxy[others])
                same |= cut[others] & covered
            rows = np.delete(rows, near[same])
        if patches is not None and len(joined) > 1:
            from edgewright.runtime.masks import merged

            patches[best] = merged(patches[joined], found.xyxy[joined], xyxy[best])
    return replace(found, xyxy=xyxy, patches=patches)[keep]


def _alike(box: np.ndarray, view: np.ndarray, boxes: np.ndarray, views: np.ndarray) -> np.ndarray:
    """Whether boxes agree with `box` in the part of the frame that both views show."""
    shared = intersections(box, boxes)
    return shared > _SAME * (intersections(box, views) + intersections(view, boxes) - shared)
