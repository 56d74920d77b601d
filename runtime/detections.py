"""What a detector found in one frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best score first. They belong to the caller: no engine writes to them again."""

    xyxy: np.ndarray
    """float32 [n, 4]: left, top, right, bottom, in pixels of the frame."""
    scores: np.ndarray
    """float32 [n]"""
    labels: np.ndarray
    """int64 [n]: indexes into `Detector.names`."""

    def __post_init__(self) -> None:
        if self.xyxy.shape != (len(self.scores), 4) or self.labels.shape != self.scores.shape:
            raise ValueError(f"shapes disagree: {self.xyxy.shape}, {self.scores.shape}, {self.labels.shape}")

    @classmethod
    def empty(cls) -> Detections:
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Detections:
        """Select by integer, slice, mask or index array."""
        if isinstance(index, (int, np.integer)):
            index = [index]
        return Detections(self.xyxy[index], self.scores[index], self.labels[index])
