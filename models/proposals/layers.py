"""The layers around the pooled features of a region. These are flat, with channels last."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.parts.layers.basic import Classifier
from edgewright.models.region.heads import Predictor

PYRAMID = (6, 3, 2, 1)


class Levelled(nn.Module):
    """Shifts and scales each channel by constants, so that the dense layers learn at one rate on any backbone.

    Maxima pass through it unchanged, so it can stand before the pooling and be measured after it.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(channels))
        self.gain = nn.Buffer(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean[:, None, None]) * self.gain[:, None, None]

    def measure(self, features: Tensor) -> None:
        """Set the constants from a sample of pooled features."""
        variance, mean = torch.var_mean(features.view(-1, len(self.mean)), 0, correction=0)
        self.mean.copy_(mean)
        # A channel that is nearly silent in these few regions must not be blown up.
        self.gain.copy_((variance + variance.mean() / 10 + 1e-12).rsqrt())


def flat(x: Tensor) -> Tensor:
    """[region, channel, row, column] as one vector for each region, with channels last."""
    return x.permute(0, 2, 3, 1).flatten(1)


def pyramid(x: Tensor) -> Tensor:
    """From the finest grid to all four. Each coarser bin is exactly a union of fine ones, so a host pools just once."""
    coarser = (functional.max_pool2d(x, PYRAMID[0] // grid) for grid in PYRAMID[1:])
    return torch.cat([flat(level) for level in (x, *coarser)], 1)


class Head(nn.Module):
    """fc6 and fc7, and what reads them. It gives class values and deltas as `pooling.classified` takes them."""

    def __init__(self, features: int, width: int, dropout: float) -> None:
        super().__init__()
        self.fc6 = nn.Linear(features, width)
        self.fc7 = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def dense(self, pooled: Tensor) -> Tensor:
        """The output of fc7."""
        return self.dropout(self.fc7(self.dropout(self.fc6(pooled).relu())).relu())

    def training_outputs(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the deltas that back-propagation works on."""
        return self(pooled)


class Joint(Head):
    """A softmax and box offsets, learnt together."""

    def __init__(self, features: int, width: int, dropout: float, classes: int) -> None:
        super().__init__(features, width, dropout)
        self.predictor = Predictor(width, classes)

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        return self.predictor(self.dense(pooled))


class Separate(Head):
    """SVMs on fc7, and ridge regression on the pooled features. The softmax only serves to tune the layers first."""

    def __init__(self, features: int, width: int, dropout: float, classes: int) -> None:
        super().__init__(features, width, dropout)
        self.softmax = Classifier(width, classes, background=True)
        self.svms = nn.Linear(width, classes)
        self.ridge = nn.Linear(features, 4 * classes)

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        return self.svms(self.dense(pooled)), self.ridge(pooled)

    def training_outputs(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        return self.softmax(self.dense(pooled)[:, :, None, None]).flatten(1), pooled.new_zeros(len(pooled), 4)
