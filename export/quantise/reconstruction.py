"""Rounding the layers in order, each on the real output of the quantised layers before it."""

from __future__ import annotations

from typing import Iterator, Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgewright.export.graph.core import Graph, Node
from edgewright.export.graph.execute import Tensors, unoptimised
from edgewright.export.quantise import rounding
from edgewright.export.quantise.place import Gain, place_weights
from edgewright.export.quantise.scheme import Scheme

_SAMPLES, _WIDE_SAMPLES = 32_000, 2_000


class _Frontier:
    """Runs a graph on many pictures a few nodes at a time, holding only the tensors that later nodes need."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._pictures: list[Tensors] = []
        self._done: set[str] = set()

    def admit(self, inputs: Sequence[np.ndarray]) -> None:
        """Bring more pictures up to where the others are."""
        if not self._done:
            self._pictures += [{self._graph.input: pixels} for pixels in inputs]
            return
        so_far = self._graph.with_open_size()
        so_far.outputs = list(self._pictures[0])
        run = unoptimised(so_far.tidy())
        self._pictures += [run({so_far.input: pixels}) for pixels in inputs]

    def advance(self, name: str) -> Iterator[np.ndarray]:
        """Yield this tensor for each picture."""
        held = self._pictures[0]
        if name in held:
            yield from (picture[name] for picture in self._pictures)
            return
        step = self._graph.part(dict.fromkeys(held, (None,) * 4), [name])
        self._done.update(node.output for node in step.nodes)
        needed = {x for node in self._graph.nodes if node.output not in self._done for x in node.inputs}
        read = {x for node in step.nodes for x in node.inputs}
        step.inputs = {x: ((None,) * value.ndim, value.dtype) for x, value in held.items() if x in read}
        step.outputs = [x for node in step.nodes for x in node.outputs if x in needed or x == name]
        run = unoptimised(step)
        for index, picture in enumerate(self._pictures):
            picture = picture | run({x: picture[x] for x in step.inputs})
            self._pictures[index] = {x: value for x, value in picture.items() if x in needed}
            yield picture[name]


def reconstruct_weights(
    teacher: Graph,
    student: Graph,
    layers: Mapping[str, int],
    gains: Mapping[str, Gain],
    inputs: Sequence[np.ndarray],
    scheme: Scheme,
    random: np.random.Generator,
    odds: Mapping[str, Sequence[np.ndarray]],
) -> Iterator[str]:
    """Give the student's `layers` integer weights, yielding each as it is done.

    Each layer comes with the most pictures that there is room for. Where the first maps are large, the rest join later.
    A layer that has `odds`, for each cell of each input, is fitted on cells that are drawn by them.
    """
    taught, learnt, count = _Frontier(teacher), _Frontier(student), 0
    # Every so-manyth first, so that a few pictures span the set as all do.
    stride = -(-len(inputs) // min(layers.values(), default=1))
    order = [index for start in range(stride) for index in range(start, len(inputs), stride)]
    for conv in [node for node in student.nodes if node.output in layers]:
        if (room := min(layers[conv.output], len(inputs))) > count:
            for frontier in (taught, learnt):
                frontier.admit([inputs[index] for index in order[count:room]])
            count = room
        weight = student.weights(conv)[0]
        group = conv.attrs.get("group", 1)
        # Few weights need few samples.
        samples = min(_WIDE_SAMPLES if rounding.is_wide(weight) else _SAMPLES, 1000 * weight[0].size) // count + 1
        patches, targets = [], []
        pairs = zip(order[:count], learnt.advance(conv.inputs[0]), taught.advance(conv.output), strict=True)
        for index, given, wanted in pairs:
            grid = wanted[:, 0]
            if conv.output in odds:
                drawn = _drawn_by(odds[conv.output][index].ravel(), min(samples, grid.size), random)
            else:
                drawn = np.sort(random.choice(grid.size, min(samples, grid.size), replace=False))
            cells = np.unravel_index(drawn, grid.shape)
            patches.append(_patches(given, conv, weight.shape[2:], cells).reshape(group, -1, len(drawn)))
            targets.append(wanted.swapaxes(0, 1)[:, cells[0], cells[1], cells[2]])
        target = np.concatenate(targets, 1)
        if conv.output in gains:
            target *= gains[conv.output].factor[:, None]
            target += gains[conv.output].offset[:, None]
        by_group = target.reshape(group, -1, target.shape[1])
        rounded = rounding.fitted(weight, np.concatenate(patches, 2), by_group, scheme.saturates, scheme.finest)
        place_weights(student, conv, *rounded, scheme)
        yield conv.output


def _drawn_by(odds: np.ndarray, samples: int, random: np.random.Generator) -> np.ndarray:
    """Cells at even steps along their summed odds, so that none is drawn twice before its odds call for it."""
    total = np.cumsum(odds)
    count = max(1, round(samples * odds.mean()))
    return np.searchsorted(total, (np.arange(count) + random.random(count)) * (total[-1] / count)).clip(
        max=len(odds) - 1
    )


def _patches(x: np.ndarray, conv: Node, kernel: tuple[int, ...], cells: Sequence[np.ndarray]) -> np.ndarray:
    """What the convolution sees at these output cells: [channel, kernel row, kernel column, cell]."""
    top, left, bottom, right = conv.attrs["pads"]
    (dy, dx), (sy, sx) = conv.attrs["dilations"], conv.attrs["strides"]
    if top or left or bottom or right:
        x = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)))
    windows = sliding_window_view(x, ((kernel[0] - 1) * dy + 1, (kernel[1] - 1) * dx + 1), (2, 3))[..., ::dy, ::dx]
    crops, rows, columns = cells
    return windows.swapaxes(0, 1)[:, crops, rows * sy, columns * sx].transpose(0, 2, 3, 1)
