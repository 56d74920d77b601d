"""The crops that each of MTCNN's networks learns from, cut and encoded just as the runtime cuts and decodes them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgewright.runtime.faces import ARCFACE
from edgewright.runtime.hosts.mosaic import WINDOW, Sums, spans
from edgewright.runtime.hosts.mtcnn import SIDES, regions, sizes, squares
from edgewright.verify.metrics.coco import iou
from edgewright.verify.metrics.truth import Truth

NEGATIVE = 0
POSITIVE = 1
PART = 2
"""A part of a face teaches only where the box is."""
_NEGATIVE_IOU = 0.3
_PART_IOU = 0.4
_POSITIVE_IOU = 0.65
_SHARES = {POSITIVE: 0.3, PART: 0.2}
_MIRRORED = [1, 0, 2, 4, 3]


class Samples(NamedTuple):
    """Crops, each with its kind, its box offsets and its landmarks."""

    pixels: np.ndarray
    kinds: np.ndarray
    offsets: np.ndarray
    points: np.ndarray
    """Five x and five y, as shares of the crop. NaN where they are not labelled."""


def mirrored(truth: Truth, width: int) -> Truth:
    """The labels of a mirrored picture. Left and right landmarks change places."""
    truth = truth.moved((-1, 1), (width, 0))
    landmarks = None if truth.landmarks is None else truth.landmarks[:, _MIRRORED]
    return truth._replace(xyxy=truth.xyxy[:, [2, 1, 0, 3]], landmarks=landmarks)


def around(windows: np.ndarray) -> np.ndarray:
    """The box that the first network sees for each of its windows, which are stated one of its pixels short."""
    return np.hstack((windows[:, :2] - (sizes(windows) - 1) / (WINDOW - 1) + 1, windows[:, 2:]))


def sampled(name: str, sums: Sums, truth: Truth, hard: np.ndarray, count: int, random: np.random.Generator) -> Samples:
    """At most `count` crops of one picture. `hard` has the boxes that the cascade lets through, right or wrong."""
    faces = truth.select(~truth.crowd & (sizes(truth.xyxy).max(1) > WINDOW))
    boxes = np.concatenate((hard, _scattered(squares(faces.xyxy), sums.size, 2 * count, random)))
    # Each half of a kind's crops comes from one of the two sources, as far as that has any.
    chances = np.where(np.arange(len(boxes)) < len(hard), 4 * count / max(len(hard), 1), 1)
    parts, seen = regions(boxes, sums.size)
    boxes = boxes[seen]
    chances = chances[seen]
    # A last column stands for no face.
    overlaps = np.pad(iou(boxes, squares(faces.xyxy)), ((0, 0), (0, 1)))
    best = overlaps.max(1)
    others = np.where(truth.crowd[:, None], truth.xyxy, squares(truth.xyxy))
    masks = {
        POSITIVE: best >= _POSITIVE_IOU,
        PART: (best >= _PART_IOU) & (best < _POSITIVE_IOU),
        # A crop shows only what is inside the frame.
        NEGATIVE: (best < _NEGATIVE_IOU) & (iou(parts, others, truth.crowd).max(1, initial=0) < _NEGATIVE_IOU),
    }
    order = np.argsort(random.exponential(1 / chances))
    chosen: list[np.ndarray] = []
    for kind, mask in masks.items():
        room = round(_SHARES[kind] * count) if kind in _SHARES else count - sum(map(len, chosen))
        chosen.append(order[mask[order]][:room])
    rows = np.concatenate(chosen)
    kinds = np.repeat(list(masks), list(map(len, chosen)))
    boxes = boxes[rows]
    nearest = overlaps[rows].argmax(1)
    points = np.full((len(faces.xyxy) + 1, len(ARCFACE), 2), np.nan)
    if faces.landmarks is not None:
        points[:-1] = faces.landmarks
    points = (points[nearest] + 1 - boxes[:, None, :2]) / sizes(boxes)[:, None]
    units = sizes(boxes)
    if name == "pnet":
        boxes = np.hstack((boxes[:, :2] - 1 + units / WINDOW, boxes[:, 2:]))
        units = units * (1 - 1 / WINDOW)
    offsets = (np.pad(faces.xyxy, ((0, 1), (0, 0)))[nearest] - boxes) / np.tile(units, 2)
    across, down = (spans(parts[rows, axis::2], SIDES[name]) for axis in range(2))
    pixels = sums.means(across, down) if len(rows) else np.zeros((0, SIDES[name], SIDES[name], 3), np.float32)
    return Samples(pixels, kinds, offsets, points.transpose(0, 2, 1).reshape(-1, 2 * len(ARCFACE)))


def _scattered(faces: np.ndarray, size: tuple[int, int], count: int, random: np.random.Generator) -> np.ndarray:
    """So many squares anywhere, and so many about the faces: some close, and some far off or of another size."""
    sides = WINDOW * (min(size) / WINDOW) ** random.random((count, 1))
    centres = sides / 2 + random.random((count, 2)) * (size - sides)
    if len(faces):
        near = faces[random.integers(len(faces), size=count)]
        spread = random.choice((0.08, 0.15, 0.4), (count, 1))
        shifts = random.normal(0, spread, (count, 3))
        centres = np.vstack((centres, (near[:, :2] + near[:, 2:]) / 2 + shifts[:, :2] * sizes(near)))
        sides = np.vstack((sides, sizes(near)[:, :1] * np.exp(1.5 * shifts[:, 2:])))
    return np.hstack((centres - sides / 2, centres + sides / 2))
