"""YOLOv7: ELAN blocks, RepVGG layers before the head, and YOLOv5's matches refined by dynamic k."""

from __future__ import annotations

from functools import partial
from typing import Any, Sequence

from torch import nn

from edgewright.models.dense import Dense
from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.layers.csp import SILU, Conv
from edgewright.models.parts.losses import ratios
from edgewright.models.yolo import blocks, criteria, described, family
from edgewright.models.yolo.table import Join, Table, Tabled, doubling

BACKBONE = "base"
FORMS = {"tiny": {"size": "tiny"}, "base": {"size": "base"}, "x": {"size": "x"}}
_ANCHORS = ((12, 16, 19, 36, 40, 28), (36, 75, 76, 55, 72, 146), (142, 110, 192, 243, 459, 401))
# The stem's width, the width inside each of the backbone's blocks, and how many 3×3 layers a block has.
_SIZES = {"tiny": (16, (32, 64, 128, 256), 2), "base": (32, (64, 128, 256, 256), 4), "x": (40, (64, 128, 256, 256), 6)}
_IOU = 0.65


class _Writer:
    """Adds rows to a table, and keeps count of the widths of their maps."""

    def __init__(self, widths: Sequence[int], size: str) -> None:
        self.table = Table(len(widths))
        self.widths = list(widths)
        self.size = size
        self.act = nn.LeakyReLU(0.1, inplace=True) if size == "tiny" else SILU

    def add(self, layer: nn.Module, *sources: int, width: int = 0) -> int:
        self.widths.append(width or sum(self.widths[source] for source in sources))
        return self.table.add(layer, *sources)

    def conv(self, source: int, width: int, kernel: int = 1, stride: int = 1) -> int:
        return self.add(Conv(self.widths[source], width, kernel, stride, act=self.act), source, width=width)

    def elan(self, source: int, first: int, inner: int, width: int, step: int) -> int:
        """Two 1×1 layers, and every `step`-th of a chain of 3×3 layers after the second, all joined."""
        maps = [self.conv(source, first), self.conv(source, first)]
        for _ in range(_SIZES[self.size][2]):
            maps.append(self.conv(maps[-1], inner, 3))
        return self.conv(self.add(Join(), *maps[:0:-step], maps[0]), width)

    def halved(self, source: int, width: int, *beside: int) -> int:
        """By a pool and by a stride, side by side."""
        pooled = self.conv(self.add(nn.MaxPool2d(2), source), width)
        return self.add(Join(), self.conv(self.conv(source, width), width, 3, 2), pooled, *beside)


def build(
    backbone: Backbone | None,
    classes: int,
    size: str = "base",
    anchors: family.Anchors = (),
    implicit: bool = True,
    fused: bool = False,
    layers: dict[str, Any] | None = None,
) -> Dense:
    tiny = size == "tiny"
    loss = partial(ratios.loss, assign=criteria.refined, gains=(0.05, 1.0, 0.5) if tiny else (0.05, 0.7, 0.3))
    if layers:
        return described.detector(layers, classes, loss, _IOU)
    stem = _SIZES[size][0]
    given = [stem * 8, stem * 16, stem * 32] if tiny else [stem * 16, stem * 32, stem * 32]
    backbone = backbone.widened(given) if backbone else _backbone(size, given)
    neck = _neck(size, given)
    anchors = anchors or (family.ANCHORS if tiny else _ANCHORS)
    levels = family.anchored([stem * 8, stem * 16, stem * 32], classes, anchors, implicit)
    return family.assembled(backbone, neck, levels, STRIDES, anchors, loss, _IOU, fused)


def _backbone(size: str, given: list[int]) -> Tabled:
    stem, inners, _ = _SIZES[size]
    write = _Writer([3], size)
    tiny = size == "tiny"
    x = 0
    for times, stride in [(2, 2), (4, 2)] if tiny else [(1, 1), (2, 2), (2, 1), (4, 2)]:
        x = write.conv(x, stem * times, 3, stride)
    for index, (inner, width) in enumerate(zip(inners, [given[0] // 2, *given])):
        if index:
            x = write.add(nn.MaxPool2d(2), x) if tiny else write.halved(x, write.widths[x] // 2)
        x = write.elan(x, inner, inner, width, 1 if tiny else 2)
        if index:
            write.table.outputs.append(x)
    return Tabled(write.table, given)


def _neck(size: str, given: list[int]) -> Table:
    write = _Writer(given, size)
    tiny = size == "tiny"
    widths = [_SIZES[size][0] * times for times in (4, 8, 16)]

    def elan(source: int, level: int) -> int:
        first, inner, step = {"tiny": (32, 32, 1), "base": (128, 64, 1), "x": (128, 128, 2)}[size]
        return write.elan(source, first << level, inner << level, widths[level], step)

    if tiny:
        beside = write.conv(2, widths[2])
        x = write.conv(2, widths[2])
        pools = [write.add(nn.MaxPool2d(side, 1, side // 2), x) for side in (5, 9, 13)]
        x = write.conv(write.add(Join(), *pools[::-1], x), widths[2])
        maps = [write.conv(write.add(Join(), x, beside), widths[2])]
    else:
        maps = [write.add(blocks.cross_spp(given[2], widths[2], widths[2], False), 2, width=widths[2])]
    for level in (1, 0):
        x = write.add(doubling(), write.conv(maps[0], widths[level]))
        maps.insert(0, elan(write.add(Join(), write.conv(level, widths[level]), x), level))
    for level in (1, 2):
        if tiny:
            x = write.add(Join(), write.conv(maps[level - 1], widths[level], 3, 2), maps[level])
        else:
            x = write.halved(maps[level - 1], widths[level - 1], maps[level])
        maps[level] = elan(x, level)
    last = blocks.rep if size == "base" else Conv
    write.table.outputs = [write.table.add(last(w, 2 * w, 3, act=write.act), x) for x, w in zip(maps, widths)]
    return write.table
