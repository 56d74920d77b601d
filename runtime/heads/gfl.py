"""The head of NanoDet, PicoDet and YOLOv8 to 26: distances from a point to a box's four sides, in strides."""

from __future__ import annotations

import numpy as np

from edgewright.runtime.heads._kind import Convention, HeadKind, Priors, class_score


def _boxes(box: np.ndarray, priors: Priors) -> np.ndarray:
    sides = box
    if box.shape[1] > 4:
        # Each distance is the mean of a softmax over bins 0, 1, 2 and so on.
        bins = box.reshape(len(box), 4, box.shape[1] // 4)
        odds = np.exp(bins - bins.max(2, keepdims=True))
        sides = odds @ np.arange(bins.shape[2], dtype=np.float32) / odds.sum(2)
    point, stride = priors.point, priors.stride
    return np.concatenate((point - sides[:, :2] * stride, point + sides[:, 2:] * stride), 1)


KIND = HeadKind(
    _boxes,
    class_score,
    distances=True,
    raw_outputs=("(?P<classes>s+)(?P<box>(r{4}){3,})", "(?P<box>(r{4}){3,})(?P<classes>s+)"),
    conventions={
        "nanodet": Convention("bgr", "imagenet", "letterbox", 0, "linear", 0.6, 0.5),
        "nanodet-plus": Convention("bgr", "imagenet", "stretch", 0, "linear", 0.6),
        "picodet": Convention("rgb", "imagenet", "stretch", 0, "cubic", 0.6, 0.5),
        "ultralytics": Convention("rgb", "0-1", "letterbox", 114, "linear", 0.7, 0.5),
    },
)
