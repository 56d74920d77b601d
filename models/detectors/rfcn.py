"""Two stages with no layers for each region: its parts vote, each from maps of its own. It takes a ResNet."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import ps_roi_pool

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.limits import bounded
from edgewright.models.region import resnets, rpn
from edgewright.models.region.heads import unbiased
from edgewright.models.region.sampling import Regions
from edgewright.models.region.skeleton import Region
from edgewright.runtime.hosts.region import BINS, Options

BACKBONE = "resnet50"
_STRIDE = 16


class _Voters(nn.Module):
    def __init__(self, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(inputs, width, 1)
        self.classes = unbiased(Classifier(width, classes, BINS**2, background=True))
        self.box = Prediction(width, [0.0] * 4 * BINS**2)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        x = self.hidden(x).relu()
        return {"class": self.classes(x), "box": self.box(x)}


class _Voting(Region):
    def levels(self, pixels: Tensor) -> tuple[list[Tensor], dict[str, Tensor]]:
        *_, middle, last = self.backbone(pixels)
        return [middle], self.neck(last)

    def classify(self, stage: int, maps: list[Tensor], regions: Regions) -> tuple[Tensor, Tensor]:
        logits, deltas = (vote(x, regions.rois) for x in maps)
        return logits, deltas


def vote(features: Tensor, rois: Tensor) -> Tensor:
    """torchvision has the bins last among the channels, and never reads a map's last row or column."""
    features = functional.pad(features.unflatten(1, (BINS**2, -1)).transpose(1, 2).flatten(1, 2), (0, 1, 0, 1))
    return ps_roi_pool(features, rois, BINS, 1 / _STRIDE).mean((2, 3))


def build(
    backbone: Backbone, classes: int, width: int = 1024, proposals: int = 300, samples: int = 128, smallest: int = 128
) -> Region:
    """As published, it learns with OHEM, and has anchors of the `smallest` side, and twice and four times that."""
    bounded(2048, width=width, smallest=smallest)
    resnets.dilate(resnets.later_stages(backbone)[-1])
    backbone.strides = 8, _STRIDE, _STRIDE
    anchors = rpn.anchors([smallest, 2 * smallest, 4 * smallest])
    layout = Options((_STRIDE,), anchors, pooling="vote", candidates=6000, proposals=proposals)
    proposer = rpn.Proposer(backbone.channels[1], max(width // 2, 1), layout)
    network = _Voting(backbone, _Voters(backbone.channels[2], width, classes), proposer, [], 800, samples)
    network.mining = True
    return network
