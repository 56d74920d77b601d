"""Input and output adapters, which give a graph the input and outputs that the runtime expects.

In: `image`, uint8 [1, height, width, 3], BGR.
Out: the logits that `edgewright.runtime.inference.decode` describes.
"""

from __future__ import annotations

import itertools
from typing import Sequence

import numpy as np
import onnx

from edgewright.export.graph.core import Graph
from edgewright.export.importers.heads import Channel, Layout
from edgewright.runtime.spec import Input


def cut_decode(graph: Graph, layout: Layout, keep: Sequence[int]) -> Graph:
    """End the graph at its logits, with only the classes in `keep`, in that order."""
    graph = graph.copy()
    graph.outputs = []
    if layout.head.traits.softmax:
        # A softmax needs every logit. The runtime reports only the leading classes.
        keep = [*keep, *sorted(set(range(layout.classes)) - set(keep))]
    for index, level in enumerate(layout.levels):
        classes = [row[label] for row in level.classes for label in keep]
        maps = {"box": _gather(graph, level.box), "class": _gather(graph, classes)}
        if level.background:
            _subtract_background(graph, maps["class"], level.background, len(keep))
        if not layout.head.traits.objectness:
            maps["best"] = _best(graph, maps["class"], len(level.classes))
        # Engines keep maps with channels last, so these cost nothing.
        graph.outputs += [graph.add("Transpose", [x], f"{role}{index}", perm=[0, 2, 3, 1]) for role, x in maps.items()]
    return graph.tidy()


def _subtract_background(graph: Graph, logits: str, background: list[Channel], count: int) -> None:
    """Edit the class layer, so that the `count` logits of each anchor are measured from its background's."""
    producers = graph.producers()
    rows = [row for _, row in background for _ in range(count)]
    weight, bias = graph.weights(producers[logits])
    background_weight, background_bias = graph.weights(producers[background[0][0]])
    graph.set_weights(producers[logits], weight - background_weight[rows], bias - background_bias[rows])


def _best(graph: Graph, logits: str, anchors: int) -> str:
    """For each anchor, its cell's highest logit. Splitting the map by anchor costs more than the rows it saves."""
    best = graph.reduce("ReduceMax", logits, [1])
    return best if anchors == 1 else graph.add("Concat", [best] * anchors, axis=1)


def _gather(graph: Graph, channels: list[Channel]) -> str:
    """A tensor of just these channels, made by convolutions that compute no others."""
    producers = graph.producers()
    if not all(graph.is_dense(producers[name]) for name in {name for name, _ in channels}):
        # This happens only in a graph with an embedded spec, where each map is one tensor.
        name = channels[0][0]
        indexes = [index for _, index in channels]
        if indexes == list(range(graph.shapes()[name][1])):
            return name
        return graph.add("Gather", [name, graph.constant(indexes, np.int64)], axis=1)

    def geometry(channel: Channel) -> tuple[object, ...]:
        conv = producers[channel[0]]
        return conv.inputs[0], graph.weights(conv)[0].shape[1:], conv.attrs

    parts = []
    for _, run in itertools.groupby(channels, geometry):
        rows = [(producers[name], index) for name, index in run]
        weight = [graph.weights(conv)[0][index] for conv, index in rows]
        bias = [graph.weights(conv)[1][index] for conv, index in rows]
        first = rows[0][0]
        inputs = [first.inputs[0], graph.constant(weight), graph.constant(bias)]
        parts.append(graph.add("Conv", inputs, graph.fresh(first.output), **first.attrs))
    return parts[0] if len(parts) == 1 else graph.add("Concat", parts, axis=1)


def add_input(graph: Graph, given: Input) -> Graph:
    """The graph with an input of BGR bytes, which new nodes reorder and normalise. A pass folds those nodes away."""
    graph = graph.copy()
    order = [0, 1, 2] if given.color == "bgr" else [2, 1, 0]
    mean, std = (np.array(values)[order].reshape(1, 3, 1, 1) for values in (given.mean, given.std))
    x = graph.add("Transpose", [graph.add("Cast", ["image"], to=onnx.TensorProto.FLOAT)], perm=[0, 3, 1, 2])
    if mean.any():
        x = graph.add("Sub", [x, graph.constant(mean)])
    x = graph.add("Mul", [x, graph.constant(1 / std)])
    graph.add("Gather", [x, graph.constant(order, np.int64)], graph.input, axis=1)
    return _taking(graph, np.uint8)


def add_features(graph: Graph) -> Graph:
    """The graph with an input of floats, channels last, which are passed on as they are."""
    graph = graph.copy()
    graph.add("Transpose", ["image"], graph.input, perm=[0, 3, 1, 2])
    return _taking(graph, np.float32)


def _taking(graph: Graph, dtype: type) -> Graph:
    """Declare the input `image`, with channels last, in place of the graph's own."""
    rows, channels, height, width = graph.inputs[graph.input][0]
    graph.inputs = {"image": ((rows, height, width, channels), np.dtype(dtype))}
    return graph.tidy()
