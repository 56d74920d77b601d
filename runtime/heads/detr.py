"""The head of DETR and YOLOS: a list of queries, each with a centre and a size as shares of the input."""

from __future__ import annotations

import numpy as np

from edgewright.runtime.heads._kind import (
    BACKGROUND_LAST,
    INPUT_AS_ANCHOR,
    Convention,
    HeadKind,
    Priors,
    background_score,
    corners,
    sigmoid,
)


def _boxes(box: np.ndarray, priors: Priors) -> np.ndarray:
    return corners(priors.point, sigmoid(box[:, :2]), priors.anchor, sigmoid(box[:, 2:4]), priors.anchor)


KIND = HeadKind(
    _boxes,
    background_score,
    softmax=True,
    gridded=False,
    anchors=INPUT_AS_ANCHOR,
    class_numberings=(BACKGROUND_LAST,),
    conventions={"detr": Convention("rgb", "imagenet", "stretch", 114, "linear", 1.0)},
)
