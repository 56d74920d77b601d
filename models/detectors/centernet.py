"""CenterNet: an object is a peak in a heat map, with a size. Published on hourglass and resnet18."""

from __future__ import annotations

import torch
from torch import Tensor

from edgewright.models import keypoint
from edgewright.models.backbones.hourglass import Hourglass
from edgewright.models.keypoint import STRIDE, Branches, Keypoint
from edgewright.models.network import Design, Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.backbone import Backbone
from edgewright.runtime.spec import Head

BACKBONE = "resnet18"
_OVERLAP = 0.7


class CenterNet(Keypoint):
    """Turns each peak's size and offset into the four distances that the runtime decodes."""

    def ending(self, maps: list[Tensor]) -> list[Tensor]:
        logits, size, offset = maps
        half = size.relu() * 0.5
        return [torch.cat((half - offset, half + offset), 1), keypoint.peaks(logits)]


def build(backbone: Backbone, classes: int, width: int = 256) -> Keypoint:
    def head(inputs: int) -> Branches:
        return Branches(inputs, inputs if isinstance(backbone, Hourglass) else 64, classes, [4.0, 4.0], [0.5, 0.5])

    # It was published without NMS. But rounding can leave a step on a peak's flank, which looks like a second peak.
    return CenterNet(backbone, width, head, Design(Head("gfl", (STRIDE,)), loss, iou=0.7, size=512))


def loss(maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
    """A focal loss on the heat map, and L1 losses on each centre's size and offset."""
    logits, sizes, offsets = maps
    centre, size = boxes.centre_and_size(targets.xyxy / STRIDE)
    cells = keypoint.cells_of(centre, logits)
    count = max(size.numel(), 1)
    # The published radius: 0.27 of a square's side.
    span = _OVERLAP * size.ceil().sum(1)
    area = size.ceil().prod(1)
    radius = (span.square() + 4 * _OVERLAP * (1 - _OVERLAP) * area).sqrt() - span
    return {
        "heat": keypoint.heat_loss(logits, targets, cells, radius),
        "size": 0.1 * (keypoint.values_at(sizes, targets, cells) - size).abs().sum() / count,
        "offset": (keypoint.values_at(offsets, targets, cells) - (centre - cells)).abs().sum() / count,
    }
