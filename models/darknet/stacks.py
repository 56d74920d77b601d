"""Backbones and heads that several of the published networks share. A backbone gives its maps from stride 8 on."""

from __future__ import annotations

from typing import Any, Sequence

from edgewright.models.darknet.writer import Writer

TINY_ANCHORS = (10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319)
V4_ANCHORS = ((12, 16, 19, 36, 40, 28), (36, 75, 76, 55, 72, 146), (142, 110, 192, 243, 459, 401))
V4_LOSS: dict[str, Any] = {"iou_loss": "ciou", "iou_normalizer": 0.07, "ignore_thresh": 0.7}
REGION: dict[str, Any] = {"softmax": 1, "object_scale": 5, "thresh": 0.6}


def tiny(w: Writer, last_stride: int = 1) -> list[int]:
    """Darknet's reference network: one convolution between each two pools."""
    maps = []
    for filters in (16, 32, 64, 128, 256, 512):
        maps.append(w.conv(filters, 3))
        w.pool(last_stride if filters == 512 else 2)
    return [*maps[3:5], w.conv(1024, 3)]


def darknet19(w: Writer) -> list[int]:
    """Darknet-19, or the writer's own backbone if it has one."""
    if w.backbone:
        return w.taps((256, 512, 1024))
    maps = [w.conv(32, 3)]
    for filters, more in ((64, 0), (128, 2), (256, 2), (512, 4), (1024, 4)):
        w.pool()
        w.conv(filters, 3)
        maps.append(w.pairs(filters // 2, filters, more))
    return maps[3:]


def cross_stage(w: Writer, filters: int, count: int, inner: int = 0, transition: bool = True) -> int:
    """Halves the sides. One part of the channels goes through `count` residual blocks, and the other goes round."""
    source = w.conv(filters, 3, 2)
    inner = inner or filters // 2
    skip = w.conv(inner)
    w.conv(inner, at=source)
    w.residuals(filters // 2, inner, count)
    w.route(w.conv(inner) if transition else w.last, skip)
    return w.conv(filters)


def tiny_heads(w: Writer, fine: int, anchors: Sequence[Sequence[int]], **options: Any) -> None:
    """Two levels, the finer first in `anchors`."""
    narrow = w.conv(256)
    w.conv(512, 3)
    w.predict("yolo", anchors[1], **options)
    w.route(w.up(128, narrow), fine)
    w.conv(256, 3)
    w.predict("yolo", anchors[0], **options)
