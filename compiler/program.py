"""A program: one detector at one input shape, as plain data.

Stages run in order. Each applies one operation to a view of earlier tensors, then stores formulas of the result.
Scales are only constants in those formulas, so any scale for each channel is free.

A program says what is computed, never how. Layout, buffer reuse and threads are the compiler's business, and so is
leaving out cells that cannot become boxes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Sequence, Tuple, Union, get_args

import numpy as np

from edgewright.compiler.expressions import Expr, walk

IMAGE = 0
"""The tensor that holds the input: bytes, with three channels in the frame's order."""


class ProgramError(ValueError):
    """A program is damaged, does not add up, or is past a limit."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A map of [height, width, channels]: of float32, or of uint8 if it has zero points.

    Reading a byte gives `byte - zero`. Storing `x` writes `clip(rint(x + zero), 0, 255)`. Padding reads as 0.
    """

    height: int
    width: int
    channels: int
    zero: np.ndarray | None = None
    """uint8, one for each channel."""


class Part(NamedTuple):
    """Channels `start` to `stop` of a tensor, which is named by its index."""

    tensor: int
    start: int
    stop: int


View = Tuple[Part, ...]
"""Parts of one height and width, side by side. Splits, concatenations and channel shuffles are views."""


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution with no bias. The size of the stored tensors decides the padding below and to the right."""

    source: View
    weights: np.ndarray
    """[outputs, inputs / groups, rows, columns]: int8, which needs a source of bytes, or float32."""
    groups: int = 1
    strides: tuple[int, int] = (1, 1)
    pads: tuple[int, int] = (0, 0)
    """Above, and to the left."""
    dilations: tuple[int, int] = (1, 1)


@dataclass(frozen=True, eq=False)
class MaxPool:
    """The largest value in each window. Padding never wins."""

    source: View
    kernel: tuple[int, int]
    strides: tuple[int, int] = (1, 1)
    pads: tuple[int, int] = (0, 0)


@dataclass(frozen=True, eq=False)
class Mean:
    """Each channel's mean over the whole map, as a map of one cell."""

    source: View


@dataclass(frozen=True, eq=False)
class Resize:
    """Bilinear samples of the source. Whole positions make it a nearest-neighbour resize, which is faster."""

    source: View
    rows: np.ndarray
    """float32: for each row of the result, its position in the source, from 0 to the source's last row."""
    columns: np.ndarray


@dataclass(frozen=True, eq=False)
class DepthToSpace:
    """Cell (y * factor + i, x * factor + j) is group `i * factor + j` of the channels of cell (y, x).

    After a 1×1 convolution, it makes a transposed convolution whose kernel equals its stride.
    """

    source: View
    factor: int


@dataclass(frozen=True, eq=False)
class Attention:
    """For each head, softmax(query @ key.T) @ value, over all cells. Each view holds its heads one after another.

    Values are used as they are read, so scales belong in the stage that stores them.
    """

    query: View
    key: View
    value: View
    heads: int


Operation = Union[Conv, MaxPool, Mean, Resize, DepthToSpace, Attention]
OPERATIONS = get_args(Operation)


class Store(NamedTuple):
    """Fills a whole tensor, which nothing else writes."""

    tensor: int
    value: Expr


@dataclass(frozen=True, eq=False)
class Stage:
    """All of its stores have the shape of the operation's result. With no operation, it is elementwise."""

    name: str
    operation: Operation | None
    stores: tuple[Store, ...]


@dataclass(frozen=True, eq=False)
class Level:
    """One map of a head. Each cell has a row for each anchor; the views hold floats, anchor after anchor."""

    gate: View
    """A cell is decoded only if one of these channels reaches the call's floor: objectness, or the class logits."""
    box: View
    classes: View
    priors: np.ndarray
    """float32 [cells * anchors, any]: constants of each row."""
    extra: View = ()
    """Channels that are handed back with each box as they are, such as mask coefficients or keypoints."""


@dataclass(frozen=True, eq=False)
class Decoder:
    """Turns rows into boxes, by formulas of `column` and `BEST`."""

    levels: tuple[Level, ...]
    labels: int
    """A row's label is the best of its first `labels` class logits."""
    score: Expr
    corners: tuple[Expr, ...]
    """Left, top, right and bottom, in the input's pixels."""


class Output(NamedTuple):
    """A whole map that the caller can read after a run."""

    name: str
    view: View


@dataclass(frozen=True, eq=False)
class Program:
    tensors: tuple[Tensor, ...]
    stages: tuple[Stage, ...]
    outputs: tuple[Output, ...] = ()
    decoder: Decoder | None = None


class Boxes(NamedTuple):
    """What a decoder found, best first."""

    xyxy: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    rows: np.ndarray
    """Each box's row, counted through all levels."""
    extra: np.ndarray


def channels(view: View) -> int:
    return sum(part.stop - part.start for part in view)


def size(tensors: Sequence[Tensor], view: View) -> tuple[int, int]:
    """A view's height and width."""
    first = tensors[view[0].tensor]
    return first.height, first.width


def picks(view: View) -> list[tuple[int, int]]:
    """The tensor and the channel behind each channel of a view."""
    return [(part.tensor, channel) for part in view for channel in range(part.start, part.stop)]


def is_depthwise(conv: Conv) -> bool:
    """Whether each output channel reads only the input channel in the same place."""
    return conv.weights.shape[:2] == (conv.groups, 1)


def sources(operation: Operation | None) -> list[View]:
    """The views that an operation reads."""
    if isinstance(operation, Attention):
        return [operation.query, operation.key, operation.value]
    return [operation.source] if operation else []


def loads(stores: Sequence[Store]) -> list[View]:
    """The views that the formulas of these stores read."""
    return [node.value for node in walk(store.value for store in stores) if node.op == "load"]


def anchors(tensors: Sequence[Tensor], level: Level) -> int:
    """How many rows each cell of a level has."""
    height, width = size(tensors, level.box)
    return len(level.priors) // (height * width)


def multiply_adds(operation: Operation | None, cells: int) -> int:
    """What an operation takes for a result of this many cells."""
    if isinstance(operation, Attention):
        return cells * cells * (channels(operation.key) + channels(operation.value))
    return cells * operation.weights.size if isinstance(operation, Conv) else 0
