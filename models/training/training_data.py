"""What a detector with a training procedure of its own learns from, and for how long."""

from __future__ import annotations

from dataclasses import dataclass
from time import monotonic
from typing import Callable

import numpy as np

from edgewright.models.training.pictures import Pictures
from edgewright.models.training.settings import Settings
from edgewright.runtime.spec import Spec
from edgewright.verify.metrics.truth import Truth


@dataclass
class TrainingData:
    """A run's training pictures, numbered from 0, with its settings and its budget."""

    pictures: Pictures
    indexes: np.ndarray
    spec: Spec
    settings: Settings
    random: np.random.Generator
    started: float
    log: Callable[[str], None]
    epoch: float = 0.0
    """How many passes over the pictures have been made. The procedure counts them."""

    def __len__(self) -> int:
        return len(self.indexes)

    def __getitem__(self, number: int) -> tuple[np.ndarray, Truth]:
        """A BGR frame, shrunk to the run's size, and its labels in those pixels. Crowds are among them."""
        return self.pictures.frame(int(self.indexes[number])), self.truth(number)

    def truth(self, number: int) -> Truth:
        """The labels alone, which need no picture to be read."""
        index = int(self.indexes[number])
        truth = self.pictures.dataset.items[index].truth
        size = self.pictures.sizes[index]
        assert truth is not None
        side = max(self.spec.input.width, self.spec.input.height)
        shrunk = np.maximum(1, np.rint(size * min(1, side / size.max())))
        return truth.moved(shrunk / size)

    def done(self, usual_epochs: float) -> float:
        """The share of the budget that is spent. With neither `--epochs` nor `--minutes`, that is so many epochs."""
        epochs = self.settings.epochs
        minutes = self.settings.minutes
        by_epochs = self.epoch / (epochs or usual_epochs)
        if not minutes:
            return by_epochs
        by_time = (monotonic() - self.started) / 60 / minutes * (self.settings.folds or 1)
        return max(by_time, by_epochs) if epochs else by_time
