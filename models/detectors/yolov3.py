"""YOLOv3: three levels from the top down, one anchor for each object, and a sigmoid for each class."""

from __future__ import annotations

from functools import partial
from typing import Any

from edgewright.models.darknet import stacks
from edgewright.models.darknet.network import assemble
from edgewright.models.darknet.writer import Writer
from edgewright.models.dense import Dense
from edgewright.models.parts.backbone import Backbone

BACKBONE = "darknet53"
FORMS = {"full": {}, "tiny": {"tiny": True}, "spp": {"spp": True, "size": 608}}
_WIDTHS = (256, 512, 1024)
_ANCHORS = ((10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326))


def build(
    backbone: Backbone | None, classes: int, tiny: bool = False, spp: bool = False, size: int = 416, **options: Any
) -> Dense:
    return assemble(_tiny if tiny else partial(_write, spp=spp), backbone, classes, size, **options)


def _tiny(w: Writer) -> None:
    stacks.tiny_heads(w, stacks.tiny(w)[1], (stacks.TINY_ANCHORS[:6], stacks.TINY_ANCHORS[6:]), ignore_thresh=0.7)


def _write(w: Writer, spp: bool) -> None:
    maps = w.taps(_WIDTHS) if w.backbone else _darknet53(w)
    above = None
    for source, width, anchors in zip(maps[::-1], _WIDTHS[::-1], _ANCHORS[::-1]):
        pooled = spp and above is None
        if pooled:
            w.pairs(width // 2, width, 3)
            w.pyramid()
        elif above is not None:
            w.route(w.up(width // 2, above), source)
        above = w.pairs(width // 2, width, 3 if pooled else 5)
        w.conv(width, 3)
        w.predict("yolo", anchors, ignore_thresh=0.7)


def _darknet53(w: Writer) -> list[int]:
    maps = [w.conv(32, 3)]
    for width, count in zip((64, 128, *_WIDTHS), (1, 2, 8, 8, 4)):
        w.conv(width, 3, 2)
        maps.append(w.residuals(width // 2, width, count))
    return maps[3:]
