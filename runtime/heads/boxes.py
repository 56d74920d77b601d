"""A list of boxes that the graph has already decoded, in the input's pixels."""

from __future__ import annotations

import numpy as np

from edgewright.runtime.heads._kind import BACKGROUND_FIRST, BACKGROUND_LAST, HeadKind, Priors, class_score


def _boxes(box: np.ndarray, priors: Priors) -> np.ndarray:
    return box


KIND = HeadKind(_boxes, class_score, gridded=False, class_numberings=(BACKGROUND_FIRST, BACKGROUND_LAST))
