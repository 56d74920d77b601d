"""Deformable part models on HOG, trained as a latent SVM. No network, and at most 20 classes."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from edgewright.models.classical.latent import Goal, Training
from edgewright.models.classical.mixtures import Mixtures
from edgewright.models.parts.backbone import Backbone
from edgewright.models.training.training_data import TrainingData
from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.classical.dpm import MAX_CLASSES
from edgewright.runtime.spec import Host

BACKBONE = "parts"
FORMS = {"parts": {"parts": 8}, "root": {"parts": 0}}


class Dpm(Mixtures):
    """One mixture of deformable templates for each class."""

    def host(self, width: int, height: int) -> Host:
        return Host("dpm")

    def fit(self, data: TrainingData) -> Iterator[dict[str, float]]:
        goals = [Goal(label) for label in range(len(data.spec.names))]
        training = Training(data, np.arange(len(data)), goals, *self.limits)
        for loss in training.rounds():
            self.keep(training.models)
            yield {"svm": loss}


def build(backbone: Backbone | None, classes: int, components: int = 3, parts: int = 8) -> Dpm:
    if classes > MAX_CLASSES:
        raise InputError(f"dpm has a model for each class, and takes at most {MAX_CLASSES} classes, not {classes}")
    return Dpm(backbone, classes, components, parts)
