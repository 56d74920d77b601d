"""Finding the pictures of a fixed camera that add nothing to an earlier one, although their pixels differ.

Noise, flicker, a clock or a screen in a corner make every frame unique, while the detector is asked the same question
each time. So pictures that share a background count as different only where an object in them is.
"""

from __future__ import annotations

from typing import Sequence

import cv2
import numpy as np

from edgewright.verify.datasets.thumbnails import SIDE, TOLERANCE

# Pictures are of one scene if this share of their cells is the same, once their lighting is.
_BACKGROUND = 0.5
# Only pictures whose edges correlate this well are compared cell by cell.
_SIMILAR_EDGES = 0.4
# A camera that shakes moves a cell by up to this share of the contrast around it.
_SHAKE = 0.08
# An object is another one, or has moved, if this share of the cells under its box has changed.
_OBJECT_CHANGED = 0.25
# Shares of the frame. Change that never leaves a corner is disregarded, and so is an inset that never rests.
_CORNER, _INSET = 1 / 8, 0.45
# This share of all objects is nearly all. An inset that has it is what the camera is for, such as a conveyor belt.
_NEARLY_ALL = 0.8
# Fewer pictures than this do not show which parts of a scene change.
_FEW = 8
# A scene with this many different pictures is not still. Looking no further keeps the time linear.
_PLENTY = 500
_BATCH = 256


def first_showing(thumbnails: np.ndarray, boxes: Sequence[np.ndarray]) -> np.ndarray:
    """For each picture, the index of the first that shows the same objects in the same scene, which may be itself.

    `boxes` has each picture's objects as [object, 4]: left, top, right and bottom, in shares of its width and height.
    """
    cells = thumbnails.astype(np.float32)
    first = np.arange(len(cells))
    for scene in _scenes(cells):
        first[scene] = scene[_repeats(cells[scene], [_covered(boxes[index]) for index in scene])]
    return first


def _scenes(cells: np.ndarray) -> list[np.ndarray]:
    """The indexes of each set of two or more pictures that share a background."""
    edges = _edges(cells)
    free = np.ones(len(cells), bool)
    scenes = []
    for start in range(0, len(cells), _BATCH):
        batch = start + np.flatnonzero(free[start : start + _BATCH])
        for index, similar in zip(batch, edges[batch] @ edges.T >= _SIMILAR_EDGES):
            if not free[index]:
                continue
            free[index] = False
            others = np.flatnonzero(similar & free)
            if len(others):
                same = np.abs(_relit(cells[others], cells[index]) - cells[index]) <= _tolerance(cells[index])
                others = others[same.mean(1) >= _BACKGROUND]
            if len(others):
                free[others] = False
                scenes.append(np.append(index, others))
    return scenes


def _edges(cells: np.ndarray) -> np.ndarray:
    """Unit vectors of where each picture gets lighter and darker. A bright inset weighs no more than a dim wall."""
    grid = cells.reshape(-1, SIDE, SIDE)
    steps = np.hstack([np.diff(grid, axis=axis).reshape(len(cells), SIDE * (SIDE - 1)) for axis in (1, 2)])
    edges = np.clip(steps / TOLERANCE, -1, 1)
    return edges / np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1e-6)


def _relit(cells: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The pictures with the gain and offset that best match the half of their cells that is nearest to `like`."""
    relit = cells - np.median(cells - like, axis=1, keepdims=True)
    for _ in range(4):
        error = np.abs(relit - like)
        weights = (error <= np.median(error, axis=1, keepdims=True)).astype(np.float32)
        weights /= weights.sum(1, keepdims=True)
        centred = cells - (weights * cells).sum(1, keepdims=True)
        level = (weights * like).sum(1, keepdims=True)
        # The ones hold the gain at 1 where the background is flat.
        gain = ((weights * centred * (like - level)).sum(1) + 1) / ((weights * centred**2).sum(1) + 1)
        relit = centred * np.clip(gain, 0.5, 2)[:, None] + level
    return relit


def _tolerance(background: np.ndarray) -> np.ndarray:
    contrast = cv2.morphologyEx(background.reshape(SIDE, SIDE), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return TOLERANCE + _SHAKE * contrast.ravel()


def _covered(boxes: np.ndarray) -> np.ndarray:
    """[object, cell]: the share of each box that lies in each cell."""
    lines = np.arange(SIDE + 1) / SIDE
    across, down = (np.diff(np.clip(lines, boxes[:, [axis]], boxes[:, [axis + 2]])) for axis in (0, 1))
    areas = (down[:, :, None] * across[:, None, :]).reshape(len(boxes), SIDE * SIDE)
    return (areas / np.maximum(areas.sum(1, keepdims=True), 1e-9)).astype(np.float32)


def _repeats(cells: np.ndarray, objects: list[np.ndarray]) -> np.ndarray:
    """`first_showing` within one scene."""
    background = np.median(_relit(cells, cells[0]), axis=0)
    cells = _relit(cells, background)
    tolerance = _tolerance(background)
    inset = _inset(np.abs(cells - background) > tolerance, np.concatenate(objects))
    if inset is not None:
        cells[:, inset] = 0
        return _same_objects(cells, tolerance, objects)
    # Things move through this scene, and its pauses are part of what the camera sees, unless one outweighs the rest.
    first = _same_objects(cells, tolerance, objects)
    counts = np.array([len(boxes) for boxes in objects])
    outweighs = np.bincount(first, counts, len(first)) > _NEARLY_ALL * counts.sum()
    return np.where(outweighs[first], first, np.arange(len(first)))


def _same_objects(cells: np.ndarray, tolerance: np.ndarray, objects: list[np.ndarray]) -> np.ndarray:
    """For each picture, the first from which it differs under no object of either."""
    first, left = np.arange(len(cells)), np.arange(len(cells))
    for _ in range(_PLENTY):
        if len(left) < 2:
            break
        leader, left = left[0], left[1:]
        changed = (np.abs(cells[left] - cells[leader]) > tolerance).astype(np.float32)
        same = (changed @ objects[leader].T < _OBJECT_CHANGED).all(1)
        for row in np.flatnonzero(same):
            same[row] = (objects[left[row]] @ changed[row] < _OBJECT_CHANGED).all()
        first[left[same]] = leader
        left = left[~same]
    return first


def _inset(changed: np.ndarray, objects: np.ndarray) -> np.ndarray | None:
    """The cells to disregard, if the scene is still apart from them. `changed` is [picture, cell]."""
    frequency = changed.mean(0)
    ever, often, mostly = frequency > 0, frequency > 0.05, frequency >= 0.5
    if ever.mean() <= _CORNER:
        return ever
    # What moves through a scene leaves a wide fringe of cells that change now and then. An inset has a border.
    if len(changed) < _FEW or mostly.mean() > _INSET or mostly.sum() <= 0.6 * often.sum():
        return None
    if mostly.mean() > _CORNER and objects[:, mostly].sum() > _NEARLY_ALL * len(objects):
        return None
    return cv2.dilate(mostly.reshape(SIDE, SIDE).astype(np.uint8), np.ones((3, 3), np.uint8)).ravel() > 0
