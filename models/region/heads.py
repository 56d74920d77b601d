"""The layers that look at one region each."""

from __future__ import annotations

from typing import Sequence

from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation

from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.runtime.hosts.region import BINS


def unbiased(layer: Classifier) -> Classifier:
    """A dense head starts sure of the background. Among sampled regions, objects are not rare."""
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return layer


class PerClass(Classifier):
    """`count` values for each class, with classes last. They follow their class through fine-tuning.

    Published weights have values for the background too. It keeps them, and leaves them out of what it gives.
    """

    def __init__(self, inputs: int, classes: int, count: int) -> None:
        super().__init__(inputs, classes, count, background=True)
        unbiased(self)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = (values.unflatten(0, (self.anchors, -1))[:, 1:].flatten(0, 1) for values in self.parameters())
        return self._conv_forward(x, weight, bias)


class Predictor(nn.Module):
    """From [region, width] features to class logits, less the background's, and deltas. `shared` ones serve all."""

    def __init__(self, width: int, classes: int, shared: bool = False) -> None:
        super().__init__()
        self.classes = Classifier(width, classes, background=True)
        self.box = Prediction(width, [0.0] * 4) if shared else PerClass(width, classes, 4)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        x = features[:, :, None, None]
        return self.classes(x).flatten(1), self.box(x).flatten(1)


class Dense(nn.Linear):
    """Reads a pooled region whole, with channels last. Engines hold it that way, so they move nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1).flatten(1))


class BoxHead(nn.Module):
    """Some convolutions with norms, then dense layers of the `hidden` widths, and a predictor."""

    def __init__(self, width: int, hidden: Sequence[int], classes: int, convs: int = 0, shared: bool = False) -> None:
        super().__init__()
        self.convs = tower(width, convs, True)
        layers = [Dense(width * BINS**2, hidden[0]), *(nn.Linear(*pair) for pair in zip(hidden, hidden[1:]))]
        self.dense = nn.ModuleList(layers)
        self.predictor = Predictor(hidden[-1], classes, shared)
        unbiased(self.predictor.classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.convs(x)
        for layer in self.dense:
            x = layer(x).relu()
        return self.predictor(x)


class MaskHead(nn.Module):
    """Gives each class's logits, at twice the side of what it reads."""

    def __init__(self, width: int, hidden: int, classes: int, norms: bool) -> None:
        super().__init__()
        self.convs = tower(width, 4, norms)
        self.doubling = nn.ConvTranspose2d(width, hidden, 2, 2)
        self.logits = PerClass(hidden, classes, 1)

    def forward(self, x: Tensor) -> tuple[Tensor]:
        return (self.logits(self.doubling(self.convs(x)).relu()),)


def tower(width: int, depth: int, norms: bool, inputs: int = 0) -> nn.Sequential:
    """3×3 convolutions, each with a ReLU."""
    widths = [inputs or width, *[width] * depth][:depth]
    layers = [Conv2dNormActivation(count, width, norm_layer=nn.BatchNorm2d if norms else None) for count in widths]
    for layer in layers:
        nn.init.kaiming_normal_(layer[0].weight)
    return nn.Sequential(*layers)
