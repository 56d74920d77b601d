"""Implicit knowledge, as in YOLOR: one learnt vector is added before the output layers, and one multiplies after."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from edgewright.models.dense import Level
from edgewright.models.parts.layers.basic import Classifier, Prediction


class ImplicitLevel(Level):
    """Each layer holds its own `gain`, so that fine-tuning resizes that of the classes with their kernels."""

    def __init__(self, inputs: int, classes: int, anchors: int, box_bias: list[float]) -> None:
        super().__init__(Prediction(inputs, box_bias), Classifier(inputs, classes, anchors))
        self.shift = nn.Parameter(torch.zeros(inputs))
        for layer in self._layers():
            layer.gain = nn.Parameter(torch.ones(layer.out_channels))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        box, classes = (nn.functional.conv2d(x, *self._folded(layer)) for layer in self._layers())
        return box, classes

    def merged(self) -> Level:
        plain = [nn.Conv2d(layer.in_channels, layer.out_channels, 1) for layer in self._layers()]
        for new, old in zip(plain, self._layers()):
            new.weight, new.bias = map(nn.Parameter, self._folded(old))
        return Level(*plain)

    def _layers(self) -> list[nn.Conv2d]:
        return [layer for layer in self.children() if isinstance(layer, nn.Conv2d)]

    def _folded(self, layer: nn.Conv2d) -> tuple[Tensor, Tensor]:
        weight, bias, gain = map(layer.get_parameter, ("weight", "bias", "gain"))
        return weight * gain.view(-1, 1, 1, 1), (weight.flatten(1) @ self.shift + bias) * gain
