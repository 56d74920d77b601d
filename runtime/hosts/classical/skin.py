"""Skin by its colour, and hands as the ends of its regions."""

from __future__ import annotations

import cv2
import numpy as np

BINS = 32
"""Along each of blue, green and red."""
_REGIONS, _LEAST_PIXELS = 12, 64
# A fist's and an open hand's length, in widths of the palm.
_LENGTHS = 1.3, 2.2
_AROUND = 0.25


def colours(frame: np.ndarray) -> np.ndarray:
    """Each pixel's index into a flattened table of colours."""
    blue, green, red = (plane.astype(np.uint16) for plane in cv2.split(frame // (256 // BINS)))
    return (blue * BINS + green) * BINS + red


def ends(likely: np.ndarray) -> np.ndarray:
    """From each pixel's chance of being skin, the boxes of the largest regions and of both ends of each."""
    mask = (cv2.blur(likely, (3, 3)) > 0.5).view(np.uint8)
    _, regions, stats, _ = cv2.connectedComponentsWithStats(mask)
    depths = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    boxes = []
    for region in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")[:_REGIONS]:
        left, top, width, height, pixels = stats[region]
        if pixels < _LEAST_PIXELS:
            break
        y, x = np.nonzero(regions[top : top + height, left : left + width] == region)
        y, x = y + top, x + left
        axis = np.linalg.eigh(np.cov(x, y))[1][:, -1]
        along = x * axis[0] + y * axis[1]
        palm = 2 * depths[y, x].max()
        for distance in (along - along.min(), along.max() - along):
            for length in (*_LENGTHS, np.inf):
                near = distance <= length * palm
                boxes.append((x[near].min(), y[near].min(), x[near].max() + 1, y[near].max() + 1))
    return np.array(list(dict.fromkeys(boxes)), np.float32).reshape(-1, 4)


def shares(likely: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[box, 2]: how much of each box is skin, and how much of a band around it. Outside the frame there is none."""
    sums = cv2.integral(likely, sdepth=cv2.CV_64F)
    sides = boxes[:, 2:] - boxes[:, :2]
    totals = []
    for corners in (boxes, boxes + np.hstack((-sides, sides)) * _AROUND):
        left, top, right, bottom = corners.round().clip(0, likely.shape[::-1] * 2).astype(int).T
        totals.append(sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left])
    return np.stack((totals[0], (totals[1] - totals[0]) / ((1 + 2 * _AROUND) ** 2 - 1)), 1) / sides.prod(1)[:, None]
