"""The query skeleton: a fixed number of learnt queries, each of which gives one box or none. There is no NMS."""

from __future__ import annotations

from torch import Tensor, nn

from edgewright.models.network import Design, Network, Targets
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.losses.hungarian import set_loss
from edgewright.runtime.spec import Head, Input

SIZE = 640
# Both were published with a tenth or less of the rate that small convolutional detectors take.
_RATE = 5e-4


class Query(Network):
    """A detector that predicts one box, or none, for each query.

    Frames are stretched: attention would spread padding over every cell, and a mask is no part of a fixed graph.
    """

    def __init__(self, backbone: Backbone, width: int, classes: int, class_layers: int = 1) -> None:
        pixels = Input(0, 0, "rgb", backbone.mean, backbone.std, "stretch")
        head = Head("detr", (1,), ((SIZE, SIZE),))
        super().__init__(backbone, Design(head, set_loss, 1.0, SIZE, pixels=pixels, rate=_RATE))
        self.box = nn.Sequential(*_hidden(width, 2), Prediction(width, [0.0] * 4))
        self.classes = nn.Sequential(*_hidden(width, class_layers - 1), Classifier(width, classes, background=True))
        self._sides = SIZE, SIZE

    def queries(self, pixels: Tensor) -> list[Tensor]:
        """[picture, query, channel] after the last layer. In training, those of earlier layers may follow."""
        raise NotImplementedError

    def maps(self, pixels: Tensor) -> list[Tensor]:
        self._sides = pixels.shape[3], pixels.shape[2]
        columns = [x.transpose(1, 2)[..., None] for x in self.queries(pixels)]
        return [layers(x) for x in columns for layers in (self.box, self.classes)]

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        """Boxes are shares of the input, whose size the maps do not show. It is that of the last call of `maps`."""
        return super().loss(maps, targets._replace(xyxy=targets.xyxy / targets.xyxy.new_tensor(self._sides * 2)))


def _hidden(width: int, count: int) -> list[nn.Module]:
    return [layer for _ in range(count) for layer in (nn.Conv2d(width, width, 1), nn.ReLU())]
