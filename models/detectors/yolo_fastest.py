"""Yolo-Fastest: a third of a million weights in inverted residuals, with two depthwise heads and YOLOv4's loss."""

from __future__ import annotations

from functools import partial
from typing import Any

from edgewright.models.darknet import stacks
from edgewright.models.darknet.network import assemble
from edgewright.models.darknet.writer import Writer
from edgewright.models.dense import Dense
from edgewright.models.parts.backbone import Backbone

BACKBONE = "1.1"
FORMS = {"1.1": {}, "1.1-xl": {"xl": True}}
# For each stage: its first block's inner width and stride, its width, and the inner width and count of the others.
_STAGES = (
    (8, 1, 4, 8, 1),
    (24, 2, 8, 32, 2),
    (32, 2, 8, 48, 2),
    (48, 1, 16, 96, 4),
    (96, 2, 24, 136, 4),
    (136, 2, 48, 224, 5),
)
_ANCHORS = ((12, 18, 37, 49, 52, 132), (115, 73, 119, 199, 242, 238))


def build(backbone: Backbone | None, classes: int, xl: bool = False, size: int = 320, **options: Any) -> Dense:
    return assemble(partial(_write, times=2 if xl else 1), backbone, classes, size, **options)


def _write(w: Writer, times: int) -> None:
    fine = w.taps((16, 24, 48))[1] if w.backbone else _backbone(w, times)
    w.pyramid((3, 5, 9))
    coarse = w.conv(96)
    _head(w, _ANCHORS[1])
    w.route(w.add("upsample", coarse, stride=2), fine)
    _head(w, _ANCHORS[0])


def _backbone(w: Writer, times: int) -> int:
    ends = [w.conv(8 * times, 3, 2)]
    for first, stride, width, inner, count in _STAGES:
        w.conv(first * times)
        _separable(w, 3, stride, w.scaled(width * times))
        for _ in range(count):
            source = w.last
            w.conv(inner * times)
            _separable(w, 3, 1, w.scaled(width * times))
            w.add("dropout", probability=0.15 if times == 1 else 0.2)
            w.join(source)
        ends.append(w.last)
    return ends[-2]


def _separable(w: Writer, size: int, stride: int, filters: int) -> None:
    channels = w.shapes[w.last].channels
    options = {"batch_normalize": 1, "pad": 1}
    w.add("convolutional", filters=channels, groups=channels, size=size, stride=stride, activation="leaky", **options)
    w.add("convolutional", filters=filters, activation="linear", **options)


def _head(w: Writer, anchors: tuple[int, ...]) -> None:
    for _ in range(2):
        _separable(w, 5, 1, w.shapes[w.last].channels)
    w.predict("yolo", anchors, **{**stacks.V4_LOSS, "ignore_thresh": 0.5, "iou_thresh": 0.213})
