"""Darknet's `[region]` layer: YOLOv3's boxes, with a softmax over the classes."""

from __future__ import annotations

import numpy as np

from edgewright.runtime.heads._kind import LISTED_ANCHORS, HeadKind, inverse_softmax, sigmoid
from edgewright.runtime.heads.yolov3 import KIND as YOLOV3


def _scores(box: np.ndarray, logits: np.ndarray, best: np.ndarray) -> np.ndarray:
    inverse = inverse_softmax(logits, best)
    return sigmoid(box[:, 4]) / inverse


KIND = HeadKind(YOLOV3.boxes, _scores, objectness=True, softmax=True, anchors=LISTED_ANCHORS)
