"""NanoDet-Plus: GhostPAN, and soft labels from a larger head that only training runs. Forms m and m-1.5x."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor, nn

from edgewright.models.dense import Dense, Level, as_rows
from edgewright.models.network import Design, Targets
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.heads import gfl
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.layers.csp import LINEAR
from edgewright.models.parts.limits import bounded
from edgewright.models.parts.losses import assign
from edgewright.models.parts.necks.pan import BINS, EvenPaths, separable
from edgewright.runtime.spec import Head

BACKBONE = "m"
FORMS: dict[str, dict[str, Any]] = {
    "m": {"backbone": "shufflenetv2", "width": 96, "teacher": 192, "original": True},
    "m-1.5x": {"backbone": "shufflenetv2_150", "width": 128, "teacher": 256, "original": True},
}
_HEAD = Head("gfl", (*STRIDES, 64))
_LOSS = gfl.loss(assign.soft_dynamic)


class _Ghost(nn.Module):
    """Half of the channels are made from the other half, one from each."""

    def __init__(self, inputs: int, outputs: int, act: nn.Module) -> None:
        super().__init__()
        half = outputs // 2
        self.primary = gfl.leaky(inputs, half, act=act)
        self.cheap = gfl.leaky(half, half, 3, 1, half, act=act)

    def forward(self, x: Tensor) -> Tensor:
        x = self.primary(x)
        return torch.cat((x, self.cheap(x)), 1)


class _Blend(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.ghost1 = _Ghost(inputs, outputs, gfl.LEAKY)
        self.ghost2 = _Ghost(outputs, outputs, LINEAR)
        self.shortcut = separable(inputs, outputs, 5, layer=lambda *shape: gfl.leaky(*shape, act=LINEAR))

    def forward(self, x: Tensor) -> Tensor:
        return self.ghost2(self.ghost1(x)) + self.shortcut(x)


class _Teacher(nn.Module):
    """A second neck, and one head for all levels that reads both necks."""

    def __init__(self, neck: nn.Module, inputs: int, width: int, classes: int) -> None:
        super().__init__()

        def tower(last: nn.Module) -> nn.Module:
            steps = (nn.Conv2d(count, width, 3, padding=1, bias=False) for count in (inputs, width, width, width))
            return nn.Sequential(*(nn.Sequential(step, nn.GroupNorm(32, width), gfl.LEAKY) for step in steps), last)

        self.neck = copy.deepcopy(neck)
        self.head = Level(tower(Prediction(width, [0.0] * 4 * BINS, 3)), tower(Classifier(width, classes, 1, 3).rare()))
        self.scales = nn.Parameter(torch.ones(len(_HEAD.strides)))

    def forward(self, maps: list[Tensor], features: list[Tensor]) -> list[Tensor]:
        found = (self.head(torch.cat(pair, 1)) for pair in zip(features, self.neck(maps)))
        return [x for (box, logits), scale in zip(found, self.scales) for x in (box * scale, logits)]

    def merged(self) -> nn.Module:
        return nn.Identity()


class NanoDetPlus(Dense):
    """In training, the teacher's maps follow the deployed head's, and assign the labels for both."""

    teacher: nn.Module | None

    def maps(self, pixels: Tensor) -> list[Tensor]:
        maps = self.backbone(pixels)
        features = self.neck(maps)
        own = [x for level, feature in zip(self.levels, features) for x in level(feature)]
        return own + self.teacher(maps, features) if self.training and self.teacher else own

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        count = 2 * len(_HEAD.strides)
        heads = [as_rows(part, _HEAD) for part in (maps[:count], maps[count:]) if part]
        matches = _LOSS.assign(heads[-1], targets)
        parts = [_LOSS(rows, targets, matches) for rows in heads]
        return {prefix + name: x for prefix, part in zip(("", "teacher_"), parts) for name, x in part.items()}


def build(backbone: Backbone, classes: int, width: int = 96, teacher: int = 192, original: bool = False) -> Dense:
    """`teacher` is the width of the larger head. With 0 there is none, and the deployed head assigns its own labels."""
    bounded(512, width=width, teacher=teacher or 1)
    backbone, pixels = gfl.prepared(backbone, original, "stretch")
    neck = EvenPaths(backbone.channels, width, gfl.leaky, _Blend, "bilinear")
    levels = [gfl.level(width, classes, 5) for _ in _HEAD.strides]
    network = NanoDetPlus(backbone, neck, levels, Design(_HEAD, _LOSS, 0.6, 320, pixels=pixels, multiple=32))
    network.teacher = _Teacher(neck, 2 * width, teacher, classes) if teacher else None
    return network
