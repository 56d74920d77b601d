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
# one in `_SHARE`, up to `_MOST_HELD`. If that is fewer than `_LEAST_HELD`, it gets none.
_SHARE = 5
_LEAST_HELD = 4
_MOST_HELD = 100
_SKIN_PICTURES = 1000


class Proposals(Mixtures):
    """Part models for the hand and for its surroundings, the colours of skin, and the second classifier."""

    def __init__(self, backbone: Backbone | None, components: int, parts: int) -> None:
        super().__init__(backbone, len(SURROUNDS), components, parts)
        for name, shape in LAYOUT.items():
            self.register_parameter(name, nn.Parameter(torch.zeros(shape), False))

    def host(self, width: int, height: int) -> Host:
        return Host("hands")

    def fit(self, data: TrainingData) -> Iterator[dict[str, float]]:
        order = data.random.permutation(len(data))
        count = min(len(data) // _SHARE, _MOST_HELD)
        held, own = np.split(order, [count if count >= _LEAST_HELD else 0])
        training = Training(data, own, [Goal(0, surround) for surround in SURROUNDS], *self.limits)
        skin = hands.skin_colours(data, own[:_SKIN_PICTURES])
        for loss in training.rounds():
            self.keep(training.models, skin=skin, combination=hands.EVEN)
            combination = hands.combination(Hands(data.spec, {}, self.tables()), data, held)
            self.keep(training.models, skin=skin, combination=combination)
            yield {"svm": loss}


def build(backbone: Backbone | None, classes: int, components: int = 3, parts: int = 6) -> Proposals:
    if classes != 1:
        raise InputError(f"hands finds one class, not {classes}; give all hands one label, and label nothing else")
    return Proposals(backbone, components, parts)
