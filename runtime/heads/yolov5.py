"""The head of YOLOv5 and v7: a centre up to half a cell outside its own, and a size of up to four anchors."""

from __future__ import annotations

import numpy as np

from edgewright.runtime.heads._kind import LISTED_ANCHORS, Convention, HeadKind, Priors, corners, objectness_score


def _boxes(box: np.ndarray, priors: Priors) -> np.ndarray:
    # This is twice the sigmoid.
    twice = np.tanh(box[:, :4] * 0.5) + 1
    return corners(priors.point, twice[:, :2] - 0.5, priors.stride, twice[:, 2:] ** 2, priors.anchor)


KIND = HeadKind(
    _boxes,
    objectness_score,
    objectness=True,
    anchors=LISTED_ANCHORS,
    sigmoid_boxes=True,
    conventions={"yolov5": Convention("rgb", "0-1", "letterbox", 114, "linear", 0.6)},
)
