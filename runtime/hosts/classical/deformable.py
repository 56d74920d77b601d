"""One component of a deformable part model, and its margin at every place of a level."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from edgewright.runtime.hosts.classical.fhog import FEATURES, MIRROR, Level, window

PART, REACH = 6, 4
"""A part's side, and how far it may move each way, in its own cells."""
_SHIFTS = np.arange(-REACH, REACH + 1, dtype=np.float32)
# What the two costs of an axis multiply. The scale keeps them near the size of the other features.
_DEFORMATIONS = -np.stack((_SHIFTS**2, _SHIFTS)) / REACH
# Places that are correlated at once, so that their copies stay in the cache.
_CHUNK = 1024


@dataclass(frozen=True, eq=False)
class Template:
    """A root filter, and part filters that may move from their anchors at a cost."""

    root: np.ndarray
    """[feature, row, column]"""
    parts: np.ndarray
    """[part, feature, row, column], at twice the root's resolution."""
    anchors: np.ndarray
    """[part, 2]: the row and column at which each rests, from the root's corner."""
    costs: np.ndarray
    """[part, y or x, quadratic or linear]"""
    bias: float = 0.0
    surround: float = 1.0
    """The root's sides over those of the box that it reports."""

    @functools.cached_property
    def mirrored(self) -> Template:
        """The template for the object's mirror image."""
        anchors = self.anchors * (1, -1) + (0, 2 * self.root.shape[2] - PART)
        root, parts = self.root[MIRROR, :, ::-1], self.parts[:, MIRROR, :, ::-1]
        costs = self.costs * np.array([[1, 1], [1, -1]], np.float32)
        return replace(self, root=root, parts=parts, anchors=anchors, costs=costs)

    @property
    def vector(self) -> np.ndarray:
        """All its weights but the bias, flat, as a linear SVM learns them."""
        return np.concatenate((self.root.ravel(), self.parts.ravel(), self.costs.ravel()))

    def with_vector(self, vector: np.ndarray, bias: float) -> Template:
        """A copy with other weights, laid out as in `vector`."""
        root, parts, costs = np.split(vector, [self.root.size, self.root.size + self.parts.size])
        parts, costs = parts.reshape(self.parts.shape), costs.reshape(self.costs.shape)
        return replace(self, root=root.reshape(self.root.shape), parts=parts, costs=costs, bias=bias)

    @functools.cached_property
    def _filters(self) -> tuple[Filters, Filters]:
        return Filters(self.root[None]), Filters(self.parts)

    def scan(self, level: Level) -> Scan:
        """Compute the margin at every place of a level. A third of the box may lie outside the picture."""
        sides = np.array(self.root.shape[1:])
        root, parts = self._filters
        pad = np.ceil(sides * (0.5 - 1 / 6 / self.surround) - 0.5).astype(int)
        size = np.maximum(level.coarse.shape[1:] + 2 * pad, sides)
        margins = root.correlate(window(level.coarse, *-pad, *size))[:, 0] + np.float32(self.bias)
        if len(self.parts):
            responses = parts.correlate(window(level.fine, *(-2 * pad - REACH), *(2 * size + 2 * REACH)))
            height, width = 2 * (size - sides + REACH) + 1
            for margin, maps, placed in zip(margins, responses, (self, self.mirrored)):
                resting = np.stack([part[y : y + height, x : x + width] for part, (y, x) in zip(maps, placed.anchors)])
                margin += spread(resting, placed.costs).sum(0)
        return Scan(self, level, pad, margins.max(0), margins[1] > margins[0])

    def features(self, level: Level, top: int, left: int, mirrored: bool) -> np.ndarray:
        """What `vector` multiplies for a root at this cell, with each part at its best."""
        placed = self.mirrored if mirrored else self
        height, width = self.root.shape[1:]
        parts, deformations = np.empty_like(self.parts), np.empty_like(self.costs)
        if len(parts):
            near = window(level.fine, 2 * top - REACH, 2 * left - REACH, 2 * (height + REACH), 2 * (width + REACH))
            responses = self._filters[1].correlate(near)[int(mirrored)]
            for part, ((y, x), (down, across)) in enumerate(zip(placed.anchors, placed.costs @ _DEFORMATIONS)):
                gains = responses[part, y : y + len(down), x : x + len(across)] + down[:, None] + across
                dy, dx = divmod(int(gains.argmax()), len(across))
                parts[part] = near[:, y + dy : y + dy + PART, x + dx : x + dx + PART]
                deformations[part] = _DEFORMATIONS.T[[dy, dx]]
        seen = replace(placed, root=window(level.coarse, top, left, height, width), parts=parts, costs=deformations)
        return (seen.mirrored if mirrored else seen).vector


class Scan(NamedTuple):
    """A template's margins over one level. A place is an index into the flattened `margins`."""

    template: Template
    level: Level
    pad: np.ndarray
    margins: np.ndarray
    """[row, column]: the better of the template's and its mirror image's."""
    mirrored: np.ndarray

    def peaks(self, least: float) -> np.ndarray:
        """The places with at least this margin that no neighbour beats."""
        return np.flatnonzero(self.margins >= np.maximum(cv2.dilate(self.margins, np.ones((3, 3), np.uint8)), least))

    def boxes(self, places: np.ndarray) -> np.ndarray:
        """The boxes at these places, in the frame's pixels."""
        half = np.array(self.template.root.shape[:0:-1]) / 2
        centres = np.stack(np.divmod(places, self.margins.shape[1])[::-1], 1) - self.pad[::-1] + half
        half /= self.template.surround
        return np.concatenate((centres - half, centres + half), 1).astype(np.float32) * self.level.step

    def features(self, place: int) -> np.ndarray:
        """What the template's `vector` multiplies at a place."""
        top, left = divmod(place, self.margins.shape[1]) - self.pad
        return self.template.features(self.level, top, left, bool(self.mirrored.flat[place]))


class Filters:
    """Filters and their mirror images, for the work of one set.

    Each is a symmetric half and an antisymmetric half. The two responses are the sum and the difference of the halves'.
    """

    def __init__(self, filters: np.ndarray) -> None:
        self._count, _, self._rows, self._columns = filters.shape
        half = (self._columns + 1) // 2
        left, right = filters[..., :half], filters[:, MIRROR, :, ::-1][..., :half]
        halves = np.stack((left + right, left - right)) / 2
        # A middle column is in both left and right.
        halves[..., self._columns // 2 :] /= 2
        self._matrices = halves.transpose(0, 3, 1, 4, 2).reshape(2, self._rows * self._count, half * FEATURES)

    def correlate(self, features: np.ndarray) -> np.ndarray:
        """[as they are or mirrored, filter, row, column], wherever they fit. All rows share one matrix product."""
        count, rows, columns = self._count, self._rows, self._columns
        _, height, width = features.shape
        flat = features.reshape(FEATURES, -1)
        end = height * width - columns + 1
        total = np.zeros((2, count, (height + rows - 1) * width), np.float32)
        for start in range(0, end, _CHUNK):
            length = min(_CHUNK, end - start)
            near = flat[:, start : start + _CHUNK + columns]
            swapped = near[MIRROR]
            folded = np.empty((2, (columns + 1) // 2, FEATURES, length), np.float32)
            for x in range(folded.shape[1]):
                left, right = near[:, x : x + length], swapped[:, columns - 1 - x :][:, :length]
                cv2.add(left, right, folded[0, x])
                cv2.subtract(left, right, folded[1, x])
            products = (self._matrices @ folded.reshape(2, -1, length)).reshape(2, rows, count, length)
            for row in range(rows):
                total[..., start + (rows - 1 - row) * width :][..., :length] += products[:, row]
        even, odd = total[..., (rows - 1) * width : height * width]
        return np.stack((even + odd, even - odd)).reshape(2, count, -1, width)[..., : width - columns + 1]


def spread(responses: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The distance transform: each part's best response within reach, less the cost of moving there.

    It is given at every second cell, where roots lie, starting `REACH` cells in.
    """
    for gains in (costs @ _DEFORMATIONS).transpose(1, 2, 0)[..., None, None]:
        span = responses.shape[1] - 2 * REACH
        best = responses[:, :span:2] + gains[0]
        for shift in range(1, len(gains)):
            np.maximum(best, responses[:, shift : shift + span : 2] + gains[shift], out=best)
        responses = np.ascontiguousarray(best.transpose(0, 2, 1))
    return responses
