"""Darknet's `[yolo]` layer: a centre within its cell, and the logarithm of a size in anchors."""

from __future__ import annotations

import numpy as np

from edgewright.runtime.heads._kind import (
    LISTED_ANCHORS,
    HeadKind,
    Priors,
    corners,
    exponential,
    objectness_score,
    sigmoid,
)


def _boxes(box: np.ndarray, priors: Priors) -> np.ndarray:
    return corners(priors.point, sigmoid(box[:, :2]), priors.stride, exponential(box[:, 2:4]), priors.anchor)


KIND = HeadKind(_boxes, objectness_score, objectness=True, anchors=LISTED_ANCHORS)
