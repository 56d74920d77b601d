"""YOLOv4: pyramid pooling, a path down and up again, several anchors for each object, and CIoU."""

from __future__ import annotations

from typing import Any

from edgewright.models.darknet import stacks
from edgewright.models.darknet.network import assemble
from edgewright.models.darknet.writer import Writer
from edgewright.models.dense import Dense
from edgewright.models.detectors import scaled_yolov4
from edgewright.models.parts.backbone import Backbone

BACKBONE = "cspnet"
# Scaled-YOLOv4's forms are published under this name.
FORMS = {"full": {}, "tiny": {"tiny": True, "size": 416}, **scaled_yolov4.FORMS}
_WIDTHS = (256, 512, 1024)
_SPREADS = (1.2, 1.1, 1.05)


def build(backbone: Backbone | None, classes: int, tiny: bool = False, size: int = 608, **options: Any) -> Dense:
    if "form" in options:
        return scaled_yolov4.build(backbone, classes, size=size, **options)
    return assemble(_tiny if tiny else _write, backbone, classes, size, **options)


def _tiny(w: Writer) -> None:
    w.conv(32, 3, 2)
    w.conv(64, 3, 2)
    for width in (64, 128, 256):
        whole = w.conv(width, 3)
        w.add("route", layers=whole, groups=2, group_id=1)
        first = w.conv(width // 2, 3)
        w.route(w.conv(width // 2, 3), first)
        fine = w.conv(width)
        w.route(whole, fine)
        w.pool()
    w.conv(512, 3)
    # As published, the smallest anchor goes unused.
    stacks.tiny_heads(w, fine, (stacks.TINY_ANCHORS[2:8], stacks.TINY_ANCHORS[6:]), scale_x_y=1.05, **stacks.V4_LOSS)


def _write(w: Writer) -> None:
    maps = w.taps(_WIDTHS) if w.backbone else _backbone(w)
    w.pairs(512, 1024, 3)
    w.pyramid()
    down = [w.pairs(512, 1024, 3)]
    for source, width in ((maps[1], 512), (maps[0], 256)):
        above = w.up(width // 2)
        w.route(w.conv(width // 2, at=source), above)
        down.append(w.pairs(width // 2, width, 5))
    level = down.pop()
    for width, anchors, spread in zip(_WIDTHS, stacks.V4_ANCHORS, _SPREADS):
        if width > _WIDTHS[0]:
            w.route(w.conv(width // 2, 3, 2, at=level), down.pop())
            level = w.pairs(width // 2, width, 5)
        w.conv(width, 3)
        w.predict("yolo", anchors, scale_x_y=spread, iou_thresh=0.213, **stacks.V4_LOSS)


def _backbone(w: Writer) -> list[int]:
    w.activation = "mish"
    w.conv(32, 3)
    stacks.cross_stage(w, 64, 1, inner=64)
    maps = [stacks.cross_stage(w, width, count) for width, count in zip((128, *_WIDTHS), (2, 8, 8, 4))]
    w.activation = "leaky"
    return maps[1:]
