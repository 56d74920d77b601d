"""What RetinaNet and EfficientDet share: two towers that serve every level of a pyramid, and the focal loss."""

from __future__ import annotations

from functools import partial
from typing import Callable, Sequence

from torch import Tensor, nn

from edgewright.models.dense import Dense, Rows
from edgewright.models.network import Design
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.losses import elementwise
from edgewright.models.parts.losses.matching import Matches


class Tower(nn.Module):
    """Layers that all levels share. `norms` has, for each of them, one norm for all levels or one for each."""

    def __init__(
        self, convs: Sequence[nn.Module], norms: Sequence[Sequence[nn.Module]], act: nn.Module, last: nn.Module
    ) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convs)
        self.norms = nn.ModuleList(map(nn.ModuleList, norms))
        self.act = act
        self.last = last

    def forward(self, x: Tensor, level: int) -> Tensor:
        for conv, norms in zip(self.convs, self.norms):
            x = self.act(norms[level % len(norms)](conv(x)))  # type: ignore[index, arg-type]
        return self.last(x)


class Towered(Dense):
    """A detector whose levels share their towers.

    `tower` makes a tower that ends in the given layer, whose input is `width` wide.
    """

    def __init__(
        self,
        backbone: Backbone,
        neck: nn.Module,
        tower: Callable[[nn.Module], Tower],
        design: Design,
        width: int,
        classes: int,
        kernel: int,
    ) -> None:
        super().__init__(backbone, neck, [], design)
        anchors = design.head.per_cell(0)
        # Every score starts at one in a hundred, or the background would swamp the first steps.
        logits = Classifier(width, classes, anchors, kernel).rare(0.01)
        self.box = tower(Prediction(width, [0.0] * 4 * anchors, kernel))
        self.classes = tower(logits)

    def maps(self, pixels: Tensor) -> list[Tensor]:
        features = self.neck(self.backbone(pixels))
        return [tower(x, level) for level, x in enumerate(features) for tower in (self.box, self.classes)]


def focal(rows: Rows, matches: Matches, gamma: float) -> Tensor:
    """[picture]: the sum over its classes, and over the rows that are not ignored."""
    loss = partial(elementwise.focal, gamma=gamma)
    picture, row = matches.positive.nonzero(as_tuple=True)
    own = rows.logits[picture, row, matches.labels]
    background = (loss(rows.logits, None).sum(2) * (matches.positive | matches.negative)).sum(1)
    return background.index_add(0, picture, loss(own, own.new_ones(())) - loss(own, None))
