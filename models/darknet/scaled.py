"""The networks of Scaled-YOLOv4 and YOLOR, whose necks are cross-stage partial too."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from edgewright.models.darknet.stacks import V4_ANCHORS, cross_stage
from edgewright.models.darknet.writer import Writer


class Form(NamedTuple):
    """The widths, depths and anchors of one published size."""

    stem: str
    """How it reaches stride 2: through a `residual` block, a `partial` stage, or a `focus`."""
    widths: Sequence[int]
    """At strides 2, 4, 8 and on."""
    depths: Sequence[int]
    neck_depth: int
    anchors: Sequence[Sequence[int]]
    pyramid_depth: int = 1


CSP = Form("residual", (64, 128, 256, 512, 1024), (1, 2, 8, 8, 4), 2, V4_ANCHORS)
CSP_X = Form("residual", (80, 160, 320, 640, 1280), (1, 3, 10, 10, 5), 3, V4_ANCHORS, 2)


def write(w: Writer, form: Form, implicit: bool = False) -> None:
    """Write a form's layers. `implicit` gives YOLOR's variant."""
    w.activation = "silu" if implicit else "mish"
    w.sections[0].options["letter_box"] = "1"
    maps = w.taps(form.widths[2:]) if w.backbone else _backbone(w, form)
    halves = [width // 2 for width in form.widths[2:]]
    down = [_partial(w, halves[-1], form.pyramid_depth, pyramid=True)]
    for source, half in zip(maps[-2::-1], halves[-2::-1]):
        above = w.up(half)
        w.route(w.conv(half, at=source), above)
        down.append(_partial(w, half, form.neck_depth))
    levels = [down.pop()]
    for half in halves[1:]:
        w.route(w.conv(half, 3, 2), down.pop())
        levels.append(_partial(w, half, form.neck_depth))
    shifts = [w.add("implicit_add", filters=w.scaled(2 * half)) for half in halves if implicit]
    gains = [w.add("implicit_mul", filters=len(each) // 2 * (5 + w.classes)) for each in form.anchors if implicit]
    for index, (level, half, anchors) in enumerate(zip(levels, halves, form.anchors)):
        w.conv(2 * half, 3, at=level)
        w.predict("yolo", anchors, (shifts[index], gains[index]) if implicit else (), new_coords=1, scale_x_y=2)


def _backbone(w: Writer, form: Form) -> list[int]:
    first = form.widths[0]
    if form.stem == "focus":
        w.add("focus", stride=2)
        w.conv(first, 3)
    elif form.stem == "partial":
        w.conv(32, 3)
        cross_stage(w, first, form.depths[0])
    else:
        w.conv(32, 3)
        w.conv(first, 3, 2)
        w.residuals(first // 2, first, form.depths[0])
    stages = zip(form.widths[1:], form.depths[1:])
    return [cross_stage(w, width, depth, transition=form.stem != "focus") for width, depth in stages][1:]


def _partial(w: Writer, filters: int, depth: int, pyramid: bool = False) -> int:
    source = w.last if pyramid else w.conv(filters)
    skip = w.conv(filters)
    w.route(source)
    if pyramid:
        w.pairs(filters, filters, 3)
        w.pyramid()
    w.route(w.pairs(filters, filters, 2 * depth), skip)
    return w.conv(filters)
