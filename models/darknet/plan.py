"""A whole cfg, checked: the layers that make features, and the heads that end them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Sequence

from edgewright.models.darknet.cfg import Section
from edgewright.models.darknet.steps import ENDS, MAX_CHANNELS, Shape, Step, step
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Head

# YOLOv4-P7, the largest published form, has 287 million weights, and 1.3 billion values in its maps at 1536.
MAX_WEIGHTS = 400_000_000
MAX_VALUES = 2**33
MAX_MAP = 2**29
MAX_SIDE = 4096
_MAX_LEVELS = 8
_MAX_ANCHORS = 64


@dataclass
class End:
    """A [yolo], [region] or [detection] layer, with the layers that only it reads."""

    section: Section
    last: Step
    """The convolution, or the connected layer, that predicts."""
    feature: int
    stride: float
    anchors: tuple[float, ...]
    classes: int
    implicit: tuple[int, ...]
    """YOLOR's vectors: the one added before the convolution, and the one that multiplies after it."""

    @property
    def cells(self) -> int:
        """For how many cells `last` has channels."""
        return self.section.integer("side", 1, 64, 7) ** 2 if self.section.kind == "detection" else 1


@dataclass
class Plan:
    """A checked cfg: each layer's shape and weights, and the heads. No tensor has been allocated for it."""

    net: Section
    steps: dict[int, Step]
    ends: list[End]
    """Finest first."""
    needed: list[Step]
    """The layers that the heads' features come from."""
    head: Head
    size: tuple[int, int]
    ported: bool


def plan(sections: Sequence[Section], given: Sequence[Shape] = (), ported: bool = False) -> Plan:
    """Check a cfg's sections against each other and against the limits of size.

    The first layers may stand for maps that a backbone has `given`. `ported` reads the cfg as YOLOR's code does.
    """
    net = sections[0]
    layers = sections[1 + len(given) :]
    width, height = (net.integer(key, 32, MAX_SIDE) for key in ("width", "height"))
    if net.integer("channels", 1, 3, 3) == 2:
        raise net.error("channels must be 3, or 1 for grey")
    shapes = {-1: Shape(3, height, width), **dict(enumerate(given))}
    steps = {}
    weights = values = 0
    for section in layers:
        if ported and section.kind == "reorg":
            section = replace(section, kind="focus", options={"stride": "2"})
        made = steps[section.index] = step(section, shapes)
        shapes[section.index] = made.shape
        weights += sum(map(prod, made.stored.values()))
        values += prod(made.shape)
        if weights > MAX_WEIGHTS:
            raise section.error(f"takes the network past the limit of {MAX_WEIGHTS:,} weights")
        if values > MAX_VALUES or prod(made.shape) > MAX_MAP:
            raise section.error(f"its map of {made.shape} is past the limit of memory; lower width and height in [net]")
    ends = [_end(made.section, steps, shapes) for made in steps.values() if made.section.kind in ENDS]
    if not 0 < len(ends) <= _MAX_LEVELS:
        raise InputError(
            f"a detector has from 1 to {_MAX_LEVELS} [yolo], [region] or [detection] layers, not {len(ends)}"
        )
    ends.sort(key=lambda end: end.stride)
    return Plan(net, steps, ends, _needed(steps, ends), _head(ends, ported), (width, height), ported)


def _end(section: Section, steps: dict[int, Step], shapes: dict[int, Shape]) -> End:
    def kinds(*indexes: int) -> list[str]:
        return [steps[index].section.kind if index in steps else "" for index in indexes]

    at = section.index - 1
    implicit: tuple[int, ...] = ()
    if kinds(at - 2, at) == ["shift_channels", "control_channels"]:
        implicit = steps[at - 2].reads[1], steps[at].reads[1]
        at -= 1
    wanted = "connected" if section.kind == "detection" else "convolutional"
    if kinds(at) != [wanted]:
        raise section.error(f"must follow a [{wanted}] layer")
    last = steps[at]
    feature = at - 2 if implicit else at - 1
    activations = ("linear", "logistic") if section.flag("new_coords") else ("linear",)
    if last.settings["activation"] not in activations:
        raise last.section.error(f"its activation must be linear before [{section.kind}]")
    if section.kind != "detection":
        _, _, size, *rest = last.settings["geometry"]
        if last.settings["norm"] or rest != [1, size // 2, 1, 1] or size % 2 == 0 or (implicit and size > 1):
            raise last.section.error(f"must be a plain convolution, without batch norm, before [{section.kind}]")
    vectors = [Shape(shapes[index].channels, 1, 1) for index in (feature, at)]
    if implicit and (kinds(*implicit), [shapes[i] for i in implicit]) != (["implicit_add", "implicit_mul"], vectors):
        raise section.error("its implicit vectors do not fit its convolution")
    classes = section.integer("classes", 1, MAX_CHANNELS, 1 if section.kind == "detection" else 20)
    stride, anchors, channels = _layout(section, classes, shapes[-1], last.shape)
    if last.shape.channels != channels:
        raise last.section.error(
            f"gives {last.shape.channels} channels, but {classes} classes and {len(anchors) // 2} boxes a cell "
            f"in {section} need {channels}"
        )
    return End(section, last, feature, stride, anchors, classes, implicit)


def _layout(section: Section, classes: int, picture: Shape, grid: Shape) -> tuple[Any, tuple[float, ...], int]:
    """The stride, the anchors in pixels, and the channels that the layer reads."""
    count = section.integer("num", 1, _MAX_ANCHORS, 1)
    if section.kind != "yolo" and section.integer("coords", 0, 99, 4) != 4:
        raise section.error("coords must be 4")
    if section.kind == "detection":
        side = section.integer("side", 1, 64, 7)
        if picture.rows != picture.columns or picture.rows % side:
            raise section.error(f"needs a square input that its side of {side} divides")
        return picture.rows // side, (float(picture.rows),) * 2 * count, side**2 * (5 * count + classes)
    stride = picture.columns // grid.columns
    if (grid.rows * stride, grid.columns * stride) != picture[1:]:
        raise section.error(f"its {grid.columns}x{grid.rows} cells do not divide width and height in [net]")
    sizes = section.numbers("anchors", 0, 10 * MAX_SIDE)
    mask = section.integers("mask", 0, count - 1, range(count)) if section.kind == "yolo" else range(count)
    if len(sizes) < 2 * max(mask) + 2:
        raise section.error(f"anchors has {len(sizes)} numbers, and it needs {2 * max(mask) + 2}")
    unit = stride if section.kind == "region" else 1
    anchors = tuple(round(sizes[2 * index + side] * unit, 4) for index in mask for side in (0, 1))
    if min(anchors) == 0:
        raise section.error("one of its anchors has no size")
    return stride, anchors, len(mask) * (5 + classes)


def _needed(steps: dict[int, Step], ends: list[End]) -> list[Step]:
    own = {index for end in ends for index in range(end.feature + 1, end.section.index + 1)}
    own |= {index for index, made in steps.items() if not made.reads}
    wanted = {end.feature: end.section for end in ends}
    found = []
    for index in sorted(wanted.keys() | steps.keys(), reverse=True):
        if index in wanted and index in steps:
            if index in own:
                raise wanted[index].error(f"reads {steps[index].section}, which belongs to a head")
            wanted.update(dict.fromkeys(steps[index].reads, steps[index].section))
            found.append(steps[index])
    return found[::-1]


def _head(ends: list[End], ported: bool) -> Head:
    kind = _kind(ends[0].section, ported)
    for end in ends[1:]:
        if ends[0].section.kind != "yolo" or _kind(end.section, ported) != kind or end.section.kind != "yolo":
            raise end.section.error(f"decodes its boxes in another way than {ends[0].section}, or repeats it")
        if end.classes != ends[0].classes:
            raise end.section.error(f"has {end.classes} classes, but {ends[0].section} has {ends[0].classes}")
    spreads = tuple(end.section.number("scale_x_y", 0.5, 4, 1) for end in ends) if kind == "yolov3" else ()
    strides = tuple(end.stride for end in ends)
    anchors = tuple(end.anchors for end in ends)
    return Head(kind, strides, anchors, spreads=spreads if set(spreads) - {1} else ())


def _kind(section: Section, ported: bool) -> str:
    if section.kind == "detection":
        if section.flag("softmax") or not section.flag("sqrt"):
            raise section.error("only softmax=0 with sqrt=1, as in YOLOv1, is supported")
        return "yolox"
    if section.kind == "region":
        if not section.flag("softmax"):
            raise section.error("only softmax=1 is supported")
        return "yolov2"
    if ported:
        return "yolov5" if section.integer("new_coords", 0, 1, 1) else "yolov3"
    if section.flag("new_coords") and section.number("scale_x_y", 0.5, 4, 1) != 2:
        raise section.error("new_coords=1 is supported only with scale_x_y=2")
    return "yolov5" if section.flag("new_coords") else "yolov3"
