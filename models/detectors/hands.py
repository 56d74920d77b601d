"""Hands, from proposals by shape, context and skin colour, which a second classifier combines. No network."""

from __future__ import annotations

from typing import Iterator

import numpy as np
import torch
from torch import nn

from edgewright.models.classical import hands
from edgewright.models.classical.latent import Goal, Training
from edgewright.models.classical.mixtures import Mixtures
from edgewright.models.parts.backbone import Backbone
from edgewright.models.training.training_data import TrainingData
from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.classical.hands import LAYOUT, SURROUNDS, Hands
from edgewright.runtime.spec import Host

BACKBONE = "parts"
FORMS = {"parts": {"parts": 6}}
# The models are overconfident on pictures that they have learnt, so the second classifier gets others:
# one in so many, if that makes the least, and no more than the most.
_SHARE, _HELD = 5, (4, 100)
_SKIN_PICTURES = 1000


class Proposals(Mixtures):
    def __init__(self, backbone: Backbone | None, components: int, parts: int) -> None:
        super().__init__(backbone, len(SURROUNDS), components, parts)
        for name, shape in LAYOUT.items():
            self.register_parameter(name, nn.Parameter(torch.zeros(shape), False))

    def host(self, width: int, height: int) -> Host:
        return Host("hands")

    def fit(self, lessons: TrainingData) -> Iterator[dict[str, float]]:
        order, count = lessons.random.permutation(len(lessons)), min(len(lessons) // _SHARE, _HELD[1])
        held, own = np.split(order, [count if count >= _HELD[0] else 0])
        training = Training(lessons, own, [Goal(0, surround) for surround in SURROUNDS], *self.limits)
        skin = hands.skin_colours(lessons, own[:_SKIN_PICTURES])
        for loss in training.rounds():
            self.keep(training.models, skin=skin, combination=hands.EVEN)
            combination = hands.combination(Hands(lessons.spec, {}, self.tables()), lessons, held)
            self.keep(training.models, skin=skin, combination=combination)
            yield {"svm": loss}


def build(backbone: Backbone | None, classes: int, components: int = 3, parts: int = 6) -> Proposals:
    if classes != 1:
        raise InputError(f"hands finds one class, not {classes}; give all hands one label, and label nothing else")
    return Proposals(backbone, components, parts)
