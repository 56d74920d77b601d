"""CornerNet: an object is two corners with like tags, found by corner pooling. Published on hourglass."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models import keypoint
from edgewright.models.keypoint import NOTHING, STRIDE, Branches, Keypoint
from edgewright.models.network import Design, Targets
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import conv
from edgewright.runtime.spec import Head

BACKBONE = "hourglass"
_CORNERS = 100
_PAIRS = 1000
_TAG_DISTANCE = 0.5
_OVERLAP = 0.3


def running_maximum(x: Tensor, axis: int, ahead: bool) -> Tensor:
    """Of values from 0 up: each one's maximum with all that follow it, if `ahead`, or else with all before it.

    ONNX has no such operator. Each step here doubles how far the maximum reaches.
    """
    side = x.shape[axis]
    reach = 1
    while reach < side:
        padding = [0, 0] * (3 - axis) + ([0, reach] if ahead else [reach, 0])
        shifted = x.narrow(axis, reach if ahead else 0, side - reach)
        x = torch.maximum(x, functional.pad(shifted, padding))
        reach *= 2
    return x


class _Corner(nn.Module):
    """Gives logits, offsets and tags. A top left corner looks ahead, down and to the right, for its object's edges."""

    def __init__(self, width: int, classes: int, ahead: bool) -> None:
        super().__init__()
        self.ahead = ahead
        half = (width + 1) // 2
        self.edges = nn.ModuleList(conv(width, half, 3) for _ in range(2))
        self.pooled = conv(half, width, 3, act=nn.Identity)
        self.direct = conv(width, width, act=nn.Identity)
        self.blend = conv(width, width, 3)
        self.branches = Branches(width, width, classes, [0.5, 0.5], [0.0])

    def forward(self, x: Tensor) -> list[Tensor]:
        down, across = (running_maximum(edge(x), axis, self.ahead) for axis, edge in zip((2, 3), self.edges))
        return self.branches(self.blend((self.pooled(down + across) + self.direct(x)).relu()))


class _Corners(nn.ModuleList):
    def forward(self, x: Tensor) -> list[Tensor]:
        return [values for corner in self for values in corner(x)]


class CornerNet(Keypoint):
    """Pairs the best corners inside the graph, so that the runtime gets finished boxes."""

    def ending(self, maps: list[Tensor]) -> list[Tensor]:
        first = _best_corners(*maps[:3])
        second = _best_corners(*maps[3:])
        score, label, x, y, tag = (values[:, :, None] for values in first)
        other_score, other_label, other_x, other_y, other_tag = (values[:, None] for values in second)
        fits = (label == other_label) & ((tag - other_tag).abs() < _TAG_DISTANCE) & (other_x > x) & (other_y > y)
        # Published as the plain mean, by which a sure corner scores 0.5 with any partner at all.
        products = torch.where(fits, score * other_score, 0.0).flatten(1)
        products, pairs = products.topk(min(_PAIRS, products.shape[1]))
        one, other = _unravelled(pairs, score.shape[1], score.shape[1])
        sides = [
            values.gather(1, index) for corners, index in ((first, one), (second, other)) for values in corners[2:4]
        ]
        score = products.sqrt().clamp(1e-3, 0.999)[:, None]
        real = score > 2e-3
        classes = torch.arange(maps[0].shape[1], device=score.device)[:, None]
        logits = torch.where(real & (first[1].gather(1, one)[:, None] == classes), (score / (1 - score)).log(), NOTHING)
        return [torch.where(real, torch.stack(sides, 1) * STRIDE, 0.0)[..., None], logits[..., None]]


def _best_corners(logits: Tensor, offsets: Tensor, tags: Tensor) -> list[Tensor]:
    """Score, class, x, y and tag of the highest peaks, each [picture, corner]."""
    _, classes, height, width = logits.shape
    logits = keypoint.peaks(logits).flatten(2)
    count = min(_CORNERS, height * width)
    # The best peaks lie in the best cells, which are far fewer to sort.
    cells = logits.amax(1).topk(count).indices
    best, index = logits.gather(2, cells[:, None].expand(-1, classes, -1)).flatten(1).topk(count)
    labels, slots = _unravelled(index, classes, count)
    cells = cells.gather(1, slots)
    y, x = _unravelled(cells, height, width)
    right, down, tag = (values.flatten(1).gather(1, cells) for values in (offsets[:, 0], offsets[:, 1], tags))
    return [best.sigmoid(), labels, x + right, y + down, tag]


def _unravelled(index: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """Row and column of each flat index. By a table, since engines do not divide whole numbers alike."""
    table = torch.arange(rows, device=index.device)[:, None].expand(rows, columns).reshape(-1)
    row = table.index_select(0, index.flatten()).view_as(index)
    return row, index - row * columns


def build(backbone: Backbone, classes: int, width: int = 256) -> Keypoint:
    def head(inputs: int) -> nn.Module:
        return _Corners(_Corner(inputs, classes, ahead) for ahead in (True, False))

    return CornerNet(backbone, width, head, Design(Head("boxes", (1,)), loss, iou=0.5, size=512))


def loss(maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
    """The losses of the heat maps and offsets, and those that pull an object's tags together and push others apart."""
    corners = (targets.xyxy / STRIDE).split(2, 1)
    size = (corners[1] - corners[0]).ceil()
    # How far both corners may move inwards, and still overlap the box enough.
    radius = (size.sum(1) - (size.sum(1).square() - 4 * (1 - _OVERLAP) * size.prod(1)).sqrt()) / 4
    heat = []
    offset = []
    tags = []
    for points, (logits, offsets, tag_map) in zip(corners, (maps[:3], maps[3:])):
        cells = keypoint.cells_of(points, logits)
        heat.append(keypoint.heat_loss(logits, targets, cells, radius))
        found = keypoint.values_at(offsets, targets, cells)
        offset.append(functional.smooth_l1_loss(found, points - cells, reduction="sum") / max(len(cells), 1))
        tags.append(keypoint.values_at(tag_map, targets, cells)[:, 0])
    together = targets.picture[:, None] == targets.picture
    count = together.sum(1)
    mean = (tags[0] + tags[1]) / 2
    near = (1 - (mean[:, None] - mean).abs()).relu() * together.fill_diagonal_(False)
    return {
        "heat": heat[0] + heat[1],
        "offset": offset[0] + offset[1],
        "pull": 0.1 * ((tags[0] - tags[1]).square() / 2 / count).sum() / len(maps[0]),
        "push": 0.1 * (near.sum(1) / (count * (count - 1)).clamp(min=1)).sum() / len(maps[0]),
    }
