"""The layers that look at one region each."""

from __future__ import annotations

from torch import Tensor, nn

from edgewright.models.parts.layers import Classifier, Prediction


class PerClass(Classifier):
    """`count` values for each class, with classes last. They follow their class through fine-tuning.

    Published weights have values for the background too. It keeps them, and leaves them out of what it gives.
    """

    def __init__(self, inputs: int, classes: int, count: int) -> None:
        super().__init__(inputs, classes, count, background=True)
        nn.init.zeros_(self.bias)  # type: ignore[arg-type]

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
