"""HOG: one linear template of gradients for each class, trained on hard negatives. It has no network."""

from __future__ import annotations

from typing import Iterator

import numpy as np
import torch
from torch import nn

from edgewright.models.classical.templates import mined
from edgewright.models.parts.backbone import Backbone
from edgewright.models.staged import Fitted
from edgewright.models.training.training_data import TrainingData
from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.classical.gradients import DEPTH, MAX_BLOCKS, Shape
from edgewright.runtime.hosts.classical.hog import IOU
from edgewright.runtime.spec import Host, Input

BACKBONE = "linear"
FORMS: dict[str, dict] = {"linear": {}}


class Hog(Fitted):
    """One HOG template for each class. A `stock` one is OpenCV's people detector, and is run as OpenCV runs it."""

    shapes: torch.Tensor

    def __init__(self, classes: int, stock: bool) -> None:
        # OpenCV's grouping takes the place of NMS.
        super().__init__(Input(640, 640), 1.0 if stock else IOU)
        self.stock = stock
        if stock:
            self.untrainable = "OpenCV's people detectors are not trained further; `train hog` learns a new one"
        # As long as the largest window needs, so that the checkpoint's layout does not depend on the labels.
        self.weights = nn.Parameter(torch.zeros(classes, MAX_BLOCKS * DEPTH), False)
        self.bias = nn.Parameter(torch.zeros(classes), False)
        self.register_buffer("shapes", torch.zeros(classes, len(Shape._fields)))

    def set(self, label: int, shape: Shape, weights: np.ndarray, bias: float) -> None:
        """Store one class's template."""
        self.weights[label, : shape.length] = torch.from_numpy(weights)
        self.bias[label] = bias
        self.shapes[label] = torch.tensor(shape)

    def host(self, width: int, height: int) -> Host:
        return Host("hog", {"stock": self.stock})

    def tables(self) -> dict[str, np.ndarray]:
        return {name: table.numpy() for name, table in self.state_dict().items()}

    def fit(self, data: TrainingData) -> Iterator[dict[str, float]]:
        """The problem is convex and the windows follow from the labels, so a checkpoint gives it no head start."""

        for table in self.state_dict().values():
            table.zero_()
        for templates in mined(data):
            for template in templates:
                self.set(template.label, template.shape, template.svm.weights, template.svm.bias)
            yield {"hinge": sum(template.loss for template in templates)}


def build(backbone: Backbone | None, classes: int, stock: bool = False) -> Hog:
    if backbone:
        raise InputError("hog has no network, and so takes no backbone")
    return Hog(classes, bool(stock))
