"""SSD's head: offsets from an anchor, in units of its size, and a softmax with a background class."""

from __future__ import annotations

import numpy as np

from edgewright.runtime.heads._kind import (
    BACKGROUND_FIRST,
    LISTED_ANCHORS,
    Convention,
    HeadKind,
    Priors,
    background_score,
    corners,
    exponential,
)

# What one unit of the output is worth: of an anchor's size for the centre, and of its logarithm for the size.
SSD_CENTRE, SSD_SIZE = 0.1, 0.2


def _boxes(box: np.ndarray, priors: Priors) -> np.ndarray:
    offset, size = box[:, :2] * SSD_CENTRE, exponential(box[:, 2:4] * SSD_SIZE)
    return corners(priors.point, offset, priors.anchor, size, priors.anchor)


KIND = HeadKind(
    _boxes,
    background_score,
    softmax=True,
    anchors=LISTED_ANCHORS,
    class_numberings=(BACKGROUND_FIRST,),
    conventions={"ssd": Convention("rgb", "-1-1", "stretch", 114, "linear", 0.45, 0.5)},
)
