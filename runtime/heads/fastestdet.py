"""FastestDet's head: a centre within a cell of its point, and a size that is a share of the input."""

from __future__ import annotations

import numpy as np

from edgewright.runtime.heads._kind import (
    INPUT_AS_ANCHOR,
    Convention,
    HeadKind,
    Priors,
    corners,
    inverse_softmax,
    sigmoid,
)

_OBJECTNESS_POWER = 0.6


def _boxes(box: np.ndarray, priors: Priors) -> np.ndarray:
    return corners(priors.point, np.tanh(box[:, :2]), priors.stride, sigmoid(box[:, 2:4]), priors.anchor)


def _scores(box: np.ndarray, logits: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Objectness to the power of 0.6, times the class's softmax to the power of 0.4."""
    inverse = inverse_softmax(logits, best)
    return sigmoid(box[:, 4]) ** _OBJECTNESS_POWER * inverse ** (_OBJECTNESS_POWER - 1)


KIND = HeadKind(
    _boxes,
    _scores,
    objectness=True,
    gate_power=_OBJECTNESS_POWER,
    softmax=True,
    anchors=INPUT_AS_ANCHOR,
    raw_outputs=("(?P<objectness>s)(?P<box>r{4})(?P<classes>m*)",),
    conventions={"fastestdet": Convention("bgr", "0-1", "stretch", 114, "linear", 0.45)},
)
