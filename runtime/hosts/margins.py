"""An SVM's margin as a score. The boundary, 0, is the default threshold of 0.25, and -1 is the verdict's 0.01."""

from __future__ import annotations

import math

import numpy as np

# A margin of 0 has odds of 1 to 3, and a margin of -1 has odds of 1 to 99.
_ODDS, _SLOPE = 3, math.log(33)


def as_scores(margins: np.ndarray) -> np.ndarray:
    """Map margins to scores from 0 to 1."""
    return (1 / (1 + _ODDS * np.exp(-_SLOPE * np.clip(margins, -20, 20, dtype=np.float64)))).astype(np.float32)


def as_margin(score: float) -> float:
    """The least margin that has this score. Below 0.001, nearly every window would be a box, so it stops there."""
    score = min(max(score, 1e-3), 1 - 1e-9)
    return math.log(_ODDS * score / (1 - score)) / _SLOPE
