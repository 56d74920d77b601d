"""What a program means, in plain NumPy. It is slow, and is the reference that compiled code is tested against."""

from __future__ import annotations

import itertools
from typing import Iterator, Mapping, Sequence

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.expressions import Expr, evaluate

Values = Mapping[int, np.ndarray]
"""Tensors by index, as they are stored: [height, width, channels] of uint8 or float32."""


def run(program: p.Program, image: np.ndarray) -> dict[int, np.ndarray]:
    """Every tensor's value for an input of [height, width, 3] bytes."""
    values = {p.IMAGE: image}
    for stage in program.stages:
        values.update(run_stage(program, stage, values))
    return values


def outputs(program: p.Program, values: Values) -> dict[str, np.ndarray]:
    return {output.name: read(program, output.view, values) for output in program.outputs}


def read(program: p.Program, view: p.View, values: Values) -> np.ndarray:
    """A view as float32, less its zero points."""
    pieces = []
    for index, start, stop in view:
        zero = program.tensors[index].zero
        piece = values[index][..., start:stop].astype(np.float32)
        pieces.append(piece if zero is None else piece - zero[start:stop])
    return np.concatenate(pieces, -1)


def run_stage(program: p.Program, stage: p.Stage, values: Values) -> dict[int, np.ndarray]:
    """The tensors that one stage stores."""
    first = program.tensors[stage.stores[0].tensor]
    shape = (first.height, first.width, first.channels)
    inputs = [read(program, view, values) for view in p.sources(stage.operation)]
    result = _operate(stage.operation, inputs, shape).astype(np.float32) if stage.operation else np.zeros(0)

    def leaf(node: Expr) -> np.ndarray:
        return result if node.op == "result" else read(program, node.value, values)

    stored = {}
    for store, value in zip(stage.stores, evaluate([store.value for store in stage.stores], leaf)):
        zero = program.tensors[store.tensor].zero
        value = np.broadcast_to(value, shape)
        stored[store.tensor] = value if zero is None else np.rint(value + zero).clip(0, 255).astype(np.uint8)
    return stored


def _operate(operation: p.Operation, inputs: Sequence[np.ndarray], shape: tuple[int, int, int]) -> np.ndarray:
    x = inputs[0]
    if isinstance(operation, p.Conv):
        return _convolve(operation, x, shape)
    if isinstance(operation, p.MaxPool):
        return np.max(list(_taps(x, operation, operation.kernel, (1, 1), shape, -np.inf)), 0)
    if isinstance(operation, p.Mean):
        return x.mean((0, 1), np.float64, keepdims=True)
    if isinstance(operation, p.Resize):
        return _sample(_sample(x, operation.rows).swapaxes(0, 1), operation.columns).swapaxes(0, 1)
    if isinstance(operation, p.DepthToSpace):
        return x.reshape(*x.shape[:2], operation.factor, operation.factor, -1).swapaxes(1, 2).reshape(shape)
    query, key, value = (x.reshape(shape[0] * shape[1], operation.heads, -1).swapaxes(0, 1) for x in inputs)
    logits = query @ key.swapaxes(1, 2)
    odds = np.exp(logits - logits.max(2, keepdims=True))
    return (odds @ value / odds.sum(2, keepdims=True)).swapaxes(0, 1).reshape(shape)


def _convolve(conv: p.Conv, x: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    # Doubles hold sums of bytes exactly.
    weights = conv.weights.astype(np.float64)
    inputs, kernel = weights.shape[1], weights.shape[2:]
    by_tap = weights.reshape(conv.groups, shape[2] // conv.groups, inputs, -1).transpose(3, 0, 2, 1)
    total = np.zeros(shape)
    for tap, matrices in zip(_taps(x.astype(np.float64), conv, kernel, conv.dilations, shape, 0), by_tap):
        if p.is_depthwise(conv):
            total += tap * matrices.ravel()
        else:
            groups = tap.reshape(-1, conv.groups, inputs).swapaxes(0, 1)
            total += (groups @ np.ascontiguousarray(matrices)).swapaxes(0, 1).reshape(shape)
    return total


def _taps(
    x: np.ndarray,
    operation: p.Conv | p.MaxPool,
    kernel: Sequence[int],
    dilations: Sequence[int],
    shape: Sequence[int],
    fill: float,
) -> Iterator[np.ndarray]:
    """For each position in the kernel, the value that it sees at each cell of the result."""
    strides, pads = operation.strides, operation.pads
    spans = [(shape[axis] - 1) * strides[axis] + 1 for axis in (0, 1)]
    after = [max(0, spans[i] + (kernel[i] - 1) * dilations[i] - pads[i] - x.shape[i]) for i in (0, 1)]
    padded = np.pad(x, [*zip(pads, after), (0, 0)], constant_values=fill)
    for row, column in itertools.product(range(kernel[0]), range(kernel[1])):
        yield padded[row * dilations[0] :, column * dilations[1] :][: spans[0] : strides[0], : spans[1] : strides[1]]


def _sample(x: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Linear interpolation along the first axis."""
    low, high = np.floor(positions).astype(int), np.ceil(positions).astype(int)
    return x[low] + (x[high] - x[low]) * (positions - low)[:, None, None]


def decode(program: p.Program, values: Values, score: float, floor: float, iou: float) -> p.Boxes:
    """The boxes that reach `score`, in cells whose gate reaches `floor`, after NMS within each class."""
    decoder = program.decoder
    if decoder is None:
        raise ValueError("the program has no decoder")
    levels = [_rows(program, level, values, floor) for level in decoder.levels]
    table = {name: np.concatenate([level[name] for level in levels]) for name in levels[0]}
    rows = np.flatnonzero(table["open"])
    logits = table["classes"][rows, : decoder.labels]

    def leaf(node: Expr) -> np.ndarray:
        return logits.max(1) if node.op == "best" else table[node.op][rows, node.value]

    scores, *corners = (np.broadcast_to(x, rows.shape) for x in evaluate([decoder.score, *decoder.corners], leaf))
    xyxy, labels = np.stack(corners, 1), logits.argmax(1)
    kept: list[int] = []
    for index in np.argsort(-scores, kind="stable"):
        if scores[index] >= score:
            rivals = xyxy[kept][labels[kept] == labels[index]]
            if iou >= 1 or not _overlaps(xyxy[index], rivals, iou).any():
                kept.append(index)
    return p.Boxes(xyxy[kept], scores[kept], labels[kept], rows[kept], table["extra"][rows[kept]])


def _rows(program: p.Program, level: p.Level, values: Values, floor: float) -> dict[str, np.ndarray]:
    count = len(level.priors)
    is_open = (read(program, level.gate, values) >= np.float32(floor)).any(2)
    return {
        "open": is_open.ravel().repeat(p.anchors(program.tensors, level)),
        "box": read(program, level.box, values).reshape(count, -1),
        "classes": read(program, level.classes, values).reshape(count, -1),
        "priors": level.priors,
        "extra": read(program, level.extra, values).reshape(count, -1) if level.extra else np.zeros((count, 0), "f4"),
    }


def _overlaps(box: np.ndarray, others: np.ndarray, iou: float) -> np.ndarray:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
    return shared > np.float32(iou) * union
