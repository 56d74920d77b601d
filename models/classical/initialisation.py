"""Where latent training starts: the roots' shapes, their first positives, and the parts' places."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from edgewright.runtime.hosts.classical.deformable import PART, Template
from edgewright.runtime.hosts.classical.dpm import SIDES
from edgewright.runtime.hosts.classical.fhog import CELL, FEATURES, MIRROR, Level

_CELLS = 16, 64
# A box whose aspect is within this factor of a root's overlaps it by 0.7.
_ASPECT = 1.47
_BORDER = 2
_FIRST_COST = 0.2


def grouped(sizes: np.ndarray, most: int) -> np.ndarray:
    """Each box's component, from its height and width. There are as few as suit nine boxes in ten."""
    aspects = np.log(sizes[:, 0] / sizes[:, 1])
    for count in range(1, min(most, len(sizes)) + 1):
        groups = aspects.argsort(kind="stable").argsort() * count // len(sizes)
        middles = np.array([np.median(aspects[groups == group]) for group in range(count)])
        if (np.abs(aspects[:, None] - middles).min(1) < np.log(_ASPECT)).mean() >= 0.9:
            break
    return groups


def blank(sizes: np.ndarray, surround: float) -> Template:
    """A root of the boxes' usual aspect, which four in five of them can fill."""
    aspect = np.median(sizes[:, 0] / sizes[:, 1])
    cells = np.clip(np.quantile(sizes.prod(1), 0.2) * (surround / CELL) ** 2, *_CELLS)
    height, width = np.sqrt([cells * aspect, cells / aspect]).round().clip(*SIDES).astype(int)
    root = np.zeros((FEATURES, height, width), np.float32)
    parts = np.zeros((0, FEATURES, PART, PART), np.float32)
    costs = np.zeros((0, 2, 2), np.float32)
    return Template(root, parts, np.zeros((0, 2), int), costs, 0.0, surround)


def warped(frame: np.ndarray, box: np.ndarray, template: Template) -> np.ndarray:
    """A root's features, with the box stretched to fit it."""
    cells = np.array(template.root.shape[:0:-1])
    size = (box[2:] - box[:2]) * template.surround * (1 + 2 * _BORDER / cells)
    cut = cv2.getRectSubPix(frame, size.round().clip(1).astype(int).tolist(), ((box[:2] + box[2:] - 1) / 2).tolist())
    level = Level(cv2.resize(cut, ((cells + 2 * _BORDER) * CELL).tolist(), interpolation=cv2.INTER_AREA))
    return level.coarse[:, _BORDER:-_BORDER, _BORDER:-_BORDER]


def facing_alike(roots: np.ndarray) -> np.ndarray:
    """Rows of features, mirrored where they face against the main difference between left and right."""
    own, flipped = (x.reshape(len(roots), -1) for x in (roots, roots[:, MIRROR, :, ::-1]))
    differences = own - flipped
    sides = np.linalg.eigh(differences @ differences.T)[1][:, -1]
    return np.where(sides[:, None] >= 0, own, flipped)


def with_parts(template: Template, count: int) -> Template:
    """Add `count` parts to a root.

    Each part in turn covers the most of the root's positive weight that is still uncovered.
    """
    fine = np.stack([cv2.resize(plane, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC) for plane in template.root])
    energy = (fine[:-1].clip(0) ** 2).sum(0)
    anchors = []
    for _ in range(count):
        sums = np.lib.stride_tricks.sliding_window_view(energy, (PART, PART)).sum((2, 3))
        y, x = np.unravel_index(sums.argmax(), sums.shape)
        # Not to zero, so that parts still spread once the whole root is covered.
        energy[y : y + PART, x : x + PART] *= 0.1
        anchors.append((y, x))
    parts = np.stack([fine[:, y : y + PART, x : x + PART] for y, x in anchors]) / 4
    costs = np.tile(np.array([_FIRST_COST, 0], np.float32), (count, 2, 1))
    return replace(template, parts=parts, anchors=np.array(anchors), costs=costs)
