"""No anchors: scores and four distances at stride 4, for objects of one size, on a pyramid of the picture."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.dense import Dense, Level, Rows
from edgewright.models.network import Design, Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.limits import bounded
from edgewright.models.parts.losses import decoding
from edgewright.runtime.spec import Head

BACKBONE = "vgg19"
FORMS = {
    "vgg19": {"backbone": "vgg19", "coarse": 8},
    "patch": {"backbone": "vgg19", "coarse": 8, "octaves": 1},
}
# The side, in cells, of the objects that it learns: 50 pixels.
_SIDE = 12.5
_RADIUS = 0.3
_MARGIN = 2
_HARDEST = 0.01
_BOX_WEIGHT = 3
# Its score is fitted to 0 and 1 by least squares. This many logits lie between them, so the sigmoid keeps both ends.
_SPAN = 12


class _DenseBox(Dense):
    """One head serves every octave.

    The octaves lie side by side in one picture. The backbone then runs once, and its norms see the same mixture in
    training as afterwards.
    """

    def maps(self, pixels: Tensor) -> list[Tensor]:
        octaves = [pixels]
        for _ in self.design.head.strides[1:]:
            octaves.append(functional.avg_pool2d(octaves[-1], 2))
        fine, coarse = self.backbone(_tiled(octaves))
        joined = torch.cat((functional.interpolate(coarse, fine.shape[2:], mode="bilinear"), fine), 1)
        maps: list[Tensor] = []
        top = left = 0
        for octave in octaves:
            rows, columns = (side // 4 for side in octave.shape[2:])
            maps += self.levels[0](joined[:, :, top : top + rows, left : left + columns])
            if left:
                top += rows
            else:
                left = columns
        return maps


def _tiled(octaves: list[Tensor]) -> Tensor:
    """The first, and to its right the others, one under another."""
    first, *rest = octaves
    if not rest:
        return first
    column = torch.cat([functional.pad(x, (0, rest[0].shape[3] - x.shape[3])) for x in rest], 2)
    return torch.cat((first, functional.pad(column, (0, 0, 0, first.shape[2] - column.shape[2]))), 3)


def build(backbone: Backbone, classes: int, coarse: int = 16, octaves: int = 3, width: int = 512) -> Dense:
    """`coarse` is the stride of the map that gives context. VGG19's at 8 sees a whole object; few others' do."""
    bounded(4, octaves=octaves)
    bounded(1024, width=width)
    backbone = backbone.at(4, coarse)
    logits = Classifier(width, classes).rare(1 / (1 + math.exp(_SPAN / 2)))
    box, scores = (
        nn.Sequential(nn.Conv2d(sum(backbone.channels), width, 1), nn.ReLU(), last)
        for last in (Prediction(width, [_SIDE / 2] * 4), logits)
    )
    head = Head("gfl", tuple(4 << octave for octave in range(octaves)), offset=0.5)
    design = Design(head, _loss, iou=0.5, size=240 if octaves == 1 else 480, multiple=16 if octaves == 1 else 32)
    return _DenseBox(backbone, nn.Identity(), [Level(box, scores)], design)


def _loss(rows: Rows, targets: Targets) -> dict[str, Tensor]:
    picture, row, objects, near = _assign(rows, targets)
    distances = decoding.distances(targets.xyxy[objects], rows.priors[row])
    scores = 0.5 + rows.logits / _SPAN
    # As many negatives count as positives: half from the hardest, half from all. This is that sample's expectation.
    wrong = scores[~near].square()
    hardest = wrong.detach().topk(math.ceil(_HARDEST * len(wrong)), sorted=False).indices
    count = max(len(row), 1)
    return {
        "box": _BOX_WEIGHT * ((rows.box[picture, row] - distances) / _SIDE).square().sum() / count,
        "object": (scores[picture, row, targets.labels[objects]] - 1).square().sum() / count,
        "background": (wrong[hardest].sum() / max(len(hardest), 1) + wrong.sum() / max(len(wrong), 1)) / 2,
    }


@torch.no_grad()
def _assign(rows: Rows, targets: Targets) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The picture, row and object of each positive; and [picture, row, class], true where a score is no negative.

    An object is learnt by a disc of cells about its centre, on the octave where it is nearest to the standard size.
    """
    centre, size = boxes.centre_and_size(targets.xyxy)
    point = rows.priors[:, :2]
    stride = rows.priors[:, 2]
    octave = (size.prod(1).sqrt() / (4 * _SIDE)).log2().clamp(0, len(rows.grids) - 1)
    radius = _RADIUS * size.amin(1, keepdim=True)
    near = torch.zeros_like(rows.logits, dtype=torch.bool)
    owner = torch.full_like(rows.box[..., 0], -1).long()
    for picture in targets.picture.unique():
        objects = (targets.picture == picture).nonzero()[:, 0]
        # Even the least object gets the cell of its centre.
        beyond = (point - centre[objects, None]).norm(dim=2) / stride - (radius[objects] / stride).clamp(min=0.75)
        apart = (stride / 4).log2() - octave[objects, None]
        least, which = beyond.masked_fill((apart <= -0.5) | (apart > 0.5), torch.inf).min(0)
        owner[picture] = torch.where(least <= 0, objects[which], -1)
        # Cells just outside the disc, and those of the next octave, look too like positives to be negatives.
        index, row = ((beyond <= _MARGIN) & (apart.abs() < 0.75)).nonzero(as_tuple=True)
        near[picture, row, targets.labels[objects[index]]] = True
    picture, row = (owner >= 0).nonzero(as_tuple=True)
    return picture, row, owner[picture, row], near
