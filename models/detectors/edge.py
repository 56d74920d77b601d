"""The default. Anchor-free, with objectness, and only the layers that INT8 engines run fastest."""

from __future__ import annotations

import math

from edgewright.models.dense import Dense, Level
from edgewright.models.network import Design
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.losses import simota
from edgewright.models.parts.necks.pyramids import TopDown
from edgewright.runtime.spec import Head

BACKBONE = "edgenet"
_WIDTH = 64
# Boxes start four cells wide, and one cell in a hundred starts as an object.
_START = [0.0, 0.0, math.log(4), math.log(4), -math.log(99)]


def build(backbone: Backbone, classes: int) -> Dense:
    levels = [Level(Prediction(_WIDTH, _START), Classifier(_WIDTH, classes)) for _ in STRIDES]
    design = Design(Head("yolox", STRIDES, offset=0.5), simota.loss, iou=0.6, size=320)
    return Dense(backbone, TopDown(backbone.channels, _WIDTH), levels, design)
