"""Small layers."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn


def conv(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, act: type[nn.Module] = nn.ReLU
) -> nn.Sequential:
    """A convolution with batch norm and an activation, which engines run as one layer."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), act(inplace=True))


class Residual(nn.Sequential):
    """Adds its input to what its layers give."""

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Prediction(nn.Conv2d):
    """The last layer of a head. It starts close to its bias."""

    def __init__(self, inputs: int, bias: list[float], kernel: int = 1) -> None:
        super().__init__(inputs, len(bias), kernel, padding=kernel // 2)
        nn.init.normal_(self.weight, std=0.1 / math.sqrt(inputs * kernel**2))
        self.bias = nn.Parameter(torch.tensor(bias))


class Classifier(Prediction):
    """Class logits for each anchor.

    With `background`, each anchor's first kernel is the background's, as SSD's are published. The layer gives the other
    logits less that one, which leaves the softmax as it was. Export folds the subtraction into the weights.
    """

    def __init__(self, inputs: int, classes: int, anchors: int = 1, kernel: int = 1, background: bool = False) -> None:
        bias = [math.log(100 * classes), *[0.0] * classes] if background else [-math.log(classes)] * classes
        super().__init__(inputs, bias * anchors, kernel)
        self.anchors = anchors
        self.background = background

    def rare(self, score: float = 0.01) -> Classifier:
        """Start every class at this score, as a head needs that has no objectness to say that most rows are empty."""
        self.bias = nn.Parameter(torch.full((self.out_channels,), math.log(score / (1 - score))))
        return self

    def forward(self, x: Tensor) -> Tensor:
        if not self.background:
            return super().forward(x)
        weight, bias = (values.unflatten(0, (self.anchors, -1)) for values in self.parameters())
        return self._conv_forward(x, *((values[:, 1:] - values[:, :1]).flatten(0, 1) for values in (weight, bias)))
