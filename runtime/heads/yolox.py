"""YOLOX's head: a centre in strides from the cell's corner, and the logarithm of a size in strides."""

from __future__ import annotations

import numpy as np

from edgewright.runtime.heads._kind import Convention, HeadKind, Priors, corners, exponential, objectness_score


def _boxes(box: np.ndarray, priors: Priors) -> np.ndarray:
    return corners(priors.point, box[:, :2], priors.stride, exponential(box[:, 2:4]), priors.anchor)


KIND = HeadKind(
    _boxes,
    objectness_score,
    objectness=True,
    raw_outputs=("(?P<box>r{4})(?P<objectness>s)(?P<classes>s+)",),
    conventions={"yolox": Convention("bgr", "0-255", "letterbox-top-left", 114, "linear", 0.65)},
)
