"""The head of RetinaNet and EfficientDet: offsets from an anchor, in units of its size."""

from __future__ import annotations

import math

import numpy as np

from edgewright.runtime.heads._kind import FROM_ONE, LISTED_ANCHORS, HeadKind, Priors, class_score, corners, exponential

# As in torchvision, a box is at most 62.5 times its anchor.
_LARGEST = math.log(1000 / 16)


def _boxes(box: np.ndarray, priors: Priors) -> np.ndarray:
    return corners(priors.point, box[:, :2], priors.anchor, exponential(box[:, 2:4], _LARGEST), priors.anchor)


KIND = HeadKind(_boxes, class_score, anchors=LISTED_ANCHORS, class_numberings=(FROM_ONE,))
