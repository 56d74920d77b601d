"""From a plan to a detector."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, Callable, Sequence

import torch
from torch import Tensor, nn

from edgewright.models.darknet import losses
from edgewright.models.darknet.cfg import Section, parse
from edgewright.models.darknet.layers import Flat, Layers
from edgewright.models.darknet.plan import MAX_WEIGHTS, End, Plan, plan
from edgewright.models.darknet.tree import Tree
from edgewright.models.darknet.writer import Writer
from edgewright.models.dense import Dense, Level
from edgewright.models.network import Design
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import Classifier, Prediction
from edgewright.models.parts.layers.implicit import ImplicitLevel
from edgewright.models.parts.losses import ratios
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.classes import placeholders

TRUNK = "backbone.stages.0."
"""What the names of a cfg's layers start with, before their numbers."""
_TINY = 1e-4


def assemble(
    write: Callable[[Writer], None],
    backbone: Backbone | None,
    classes: int,
    size: int,
    width: float = 1.0,
    cfg: str | None = None,
    ported: bool = False,
    tree: Sequence[int] = (),
) -> Dense:
    """The network that `write` describes, at `width` times its channels; or else that of the text `cfg`.

    A `tree` for another number of classes is dropped, as when fine-tuning.
    """
    if cfg is None:
        writer = Writer(backbone, classes, size, width)
        write(writer)
        made = plan(writer.sections, writer.given, ported)
        backbone = writer.backbone
    else:
        made = plan(parse(cfg), ported=ported)
        backbone = None
    first = made.ends[0].section
    hierarchy = Tree(tree) if len(tree) == classes and first.kind == "region" else None
    head, pixels, iou = _conventions(made, bool(hierarchy))
    loss = _loss(first, head, hierarchy, ported)
    cell = max((made.size[0] // step.shape.columns for step in made.needed if step.shape.columns > 1), default=1)
    fixed = first.kind == "detection"
    design = Design(head, loss, iou, max(made.size), fixed=fixed, pixels=None if backbone else pixels, multiple=cell)
    levels = [_level(end, classes, head.kind) for end in made.ends]
    trunk, neck = (backbone, Layers(made)) if backbone else (_Trunk(Layers(made)), nn.Identity())
    if hierarchy:
        return _Treed(hierarchy, trunk, neck, levels, design)
    if fixed:
        return _Squared(trunk, neck, levels, design)
    return Dense(trunk, neck, levels, design)


def _loss(section: Section, head: Head, tree: Tree | None, ported: bool) -> Any:
    if section.kind == "region":
        return losses.Region(section, head, tree or partial(torch.log_softmax, dim=1))
    if head.kind == "yolov5":
        return partial(ratios.loss, gains=(0.05, 0.7, 0.3) if ported else (0.05, 1.0, 0.5))
    if section.kind == "yolo":
        return losses.Yolo(section, head)
    return losses.Detection(section, head)


def spec(made: Plan, names: Sequence[str] | None, tree: bool) -> Spec:
    """The spec of a planned network. Without `names`, the classes get placeholders."""
    head, pixels, iou = _conventions(made, tree)
    return Spec(pixels, head, tuple(names or placeholders(made.ends[0].classes)), iou, () if names else ("names",))


def _conventions(made: Plan, tree: bool) -> tuple[Head, Input, float]:
    """The head, the input and the limit of NMS, as Darknet has them, or its PyTorch ports."""
    fit = "letterbox" if made.ported or made.net.flag("letter_box") else "stretch"
    pixels = Input(*made.size, "rgb", std=(255.0,) * 3, fit=fit, fill=114 if made.ported else 127)
    head = replace(made.head, kind="yolov3") if tree else made.head
    iou = 0.65 if made.ported else 0.45
    return head, pixels, iou


def damping(inputs: int) -> float:
    """What YOLOv1's last layer multiplies its inputs by, so that a step of so many weights moves its outputs little."""
    return min(1.0, 2.0 ** (7 - inputs.bit_length()))


def _level(end: End, classes: int, kind: str) -> Level:
    """One joint layer becomes two, so that the classes can be resized, cut, or left to the host."""
    _, inputs, kernel, _ = end.last.stored["conv.weight"]
    count = len(end.anchors) // 2
    cells = end.cells
    if inputs * kernel**2 * count * cells * classes > MAX_WEIGHTS:
        raise end.section.error(f"with {classes} classes, it passes the limit of {MAX_WEIGHTS:,} weights")
    if end.section.kind == "detection":
        return _Connected(inputs, classes, count, cells)
    # These are the odds of an object when training starts.
    if kind == "yolov5":
        odds = 8 / (640 / end.stride) ** 2
    elif end.section.kind == "region":
        # A squared error barely moves a sigmoid that is near zero.
        odds = math.exp(-2)
    else:
        odds = 1 / 99
    start = [0.0, 0.0, 0.0, 0.0, math.log(odds)] * count
    if end.implicit:
        return ImplicitLevel(inputs, classes, count, start)
    return Level(Prediction(inputs, start, kernel), Classifier(inputs, classes, count, kernel))


class _Trunk(Backbone):
    """A cfg does not say where its backbone ends, so all the layers before the heads count as one."""

    def __init__(self, layers: Layers) -> None:
        super().__init__([layers], (), published=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.stages[0](x)


class _Connected(Level):
    """YOLOv1's head sees the whole picture. A cell's boxes share its classes."""

    def __init__(self, inputs: int, classes: int, count: int, cells: int) -> None:
        # A cell's boxes start at different sizes, so that each finds its own kind of object.
        roots = [(box + 1) / (count + 2) for box in range(count)]
        start = [value for root in roots for value in (0.5, 0.5, root, root, 0.0)]
        chances = Classifier(inputs, classes, cells)
        chances.bias = nn.Parameter(torch.full((cells * classes,), 1 / classes))
        super().__init__(Prediction(inputs, start * cells), chances, Flat())
        self.count = count
        self.side = math.isqrt(cells)
        self.damping = damping(inputs)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        flat = super().forward(x * self.damping)
        box, classes = (y.reshape(len(x), self.side, self.side, -1).permute(0, 3, 1, 2) for y in flat)
        return box, torch.cat([classes] * self.count, 1)


class _Squared(Dense):
    """YOLOv1 predicts the roots of sizes, and probabilities themselves. The runtime takes logarithms and logits."""

    def ending(self, maps: list[Tensor]) -> list[Tensor]:
        box, chances = (x.reshape(len(x) * self.design.head.per_cell(0), -1, *x.shape[2:]) for x in maps)
        # Either may pass 1, and only their product counts.
        excess = chances.amax(1, keepdim=True).clamp(min=1)
        seen, chances = (x.clamp(_TINY, 1 - 10 * _TINY) for x in (box[:, 4:] * excess, chances / excess))
        seen, logits = ((x / (1 - x)).log() for x in (seen, chances))
        box = torch.cat((box[:, :2], 2 * box[:, 2:4].abs().clamp(min=_TINY).log(), seen), 1)
        return [box.reshape(maps[0].shape), logits.reshape(maps[1].shape)]


class _Treed(Dense):
    """YOLO9000, whose class logits go through a tree."""

    def __init__(self, tree: Tree, *parts: Any) -> None:
        super().__init__(*parts)
        self.tree = tree

    def ending(self, maps: list[Tensor]) -> list[Tensor]:
        box, logits = maps
        each = logits.reshape(len(box) * self.design.head.per_cell(0), -1, box.shape[2] * box.shape[3])
        return [box, self.tree.specific(each).reshape(logits.shape)]
