"""The feature pyramid, and the network that proposes regions from each of its levels."""

from __future__ import annotations

import math
from typing import Sequence

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from edgewright.models.network import Targets
from edgewright.models.parts.layers.basic import Prediction
from edgewright.models.region.heads import tower
from edgewright.runtime.hosts.region import PROPOSAL_IOU, Options

# An anchor learns an object from this IoU, and the background below the next.
_POSITIVE = 0.7
_NEGATIVE = 0.3
# This many of a picture's anchors are sampled, and at most this share of them are objects.
_SAMPLES = 256
_POSITIVE_SHARE = 0.5


class Pyramid(FeaturePyramidNetwork):
    """torchvision's feature pyramid, on lists. With `coarser`, it ends with every other cell of its last level."""

    def __init__(self, channels: Sequence[int], width: int, norms: bool = False, coarser: bool = True) -> None:
        super().__init__(
            list(channels), width, LastLevelMaxPool() if coarser else None, nn.BatchNorm2d if norms else None
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return list(super().forward({str(level): x for level, x in enumerate(maps)}).values())


def anchors(*levels: Sequence[float]) -> tuple[tuple[float, ...], ...]:
    """Each level's sides in three shapes. They are rounded as in torchvision, whose weights expect it."""
    roots = [math.sqrt(ratio) for ratio in (0.5, 1, 2)]
    return tuple(
        tuple(2 * round(length / 2) for root in roots for side in sides for length in (side / root, side * root))
        for sides in levels
    )


class Proposer(nn.Module):
    """The region proposal network. For each level it gives objectness logits and box deltas."""

    def __init__(self, inputs: int, width: int, layout: Options, depth: int = 1) -> None:
        super().__init__()
        self.inputs = inputs
        self.layout = layout
        count = len(layout.anchors[0]) // 2
        self.convs = tower(width, depth, False, inputs)
        self.objects = Prediction(width, [0.0] * count)
        self.deltas = Prediction(width, [0.0] * 4 * count)

    def forward(self, levels: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        hidden = [self.convs(x) for x in levels]
        return [self.objects(x) for x in hidden], [self.deltas(x) for x in hidden]

    def propose_with_losses(
        self, pixels: Tensor, levels: list[Tensor], targets: Targets, count: int
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Up to `count` proposals for each picture, and the losses. torchvision's procedure is run on our layers."""
        logits, deltas = ([x.float() for x in maps] for maps in self(levels))
        maker = AnchorGenerator()
        halves = (torch.tensor(x).view(-1, 2) / 2 for x in self.layout.anchors)
        maker.cell_anchors = [torch.cat((-half, half), 1) for half in halves]
        procedure = RegionProposalNetwork(
            maker,
            lambda _: (logits, deltas),
            fg_iou_thresh=_POSITIVE,
            bg_iou_thresh=_NEGATIVE,
            batch_size_per_image=_SAMPLES,
            positive_fraction=_POSITIVE_SHARE,
            pre_nms_top_n={"training": max(count, self.layout.candidates)},
            post_nms_top_n={"training": count},
            nms_thresh=PROPOSAL_IOU,
        )
        objects = [{"boxes": targets.xyxy[targets.picture == picture]} for picture in range(len(pixels))]
        with torch.autocast(pixels.device.type, enabled=False):
            pictures = ImageList(pixels, [pixels.shape[2:]] * len(pixels))
            proposals, losses = procedure(pictures, dict(enumerate(logits)), objects)
        return proposals, {"object": losses["loss_objectness"], "proposal": losses["loss_rpn_box_reg"]}
