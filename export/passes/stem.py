"""Passes that move the work ahead of a convolution into its weights."""

from __future__ import annotations

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.passes.moves import trace


def fold_focus(graph: Graph) -> None:
    """Space-to-depth (YOLOX's Focus), or a change of channel order, becomes part of the convolution after it."""
    shapes, consumers = graph.shapes(), graph.consumers()
    for name, (picks, step, starts) in trace(graph).items():
        source = picks[0][0]
        whole = set(picks) == {(source, index) for index in range(shapes[source][1])}
        if not whole or not all(graph.is_dense(n) and n.attrs["dilations"] == [1, 1] for n in consumers[name]):
            continue
        for conv in consumers[name]:
            weight, bias = graph.weights(conv)
            wide = np.zeros((len(weight), shapes[source][1], weight.shape[2] * step, weight.shape[3] * step))
            for index, ((_, channel), (row, column)) in enumerate(zip(picks, starts)):
                wide[:, channel, row::step, column::step] += weight[:, index]
            conv.inputs[0] = source
            graph.set_weights(conv, wide, bias)
            for key in ("pads", "strides"):
                conv.attrs[key] = [value * step for value in conv.attrs[key]]


def fold_scale(graph: Graph) -> None:
    """A factor for each channel, such as the input's 1 / std, goes into the convolutions that read it."""
    consumers = graph.consumers()
    for node in graph.nodes:
        factor = graph.constants.get(node.inputs[-1]) if node.op == "Mul" else None
        if factor is None or not (factor.size == 1 or factor.shape == (1, factor.size, 1, 1)):
            continue
        if all(graph.is_dense(user) for user in consumers[node.output]):
            for conv in consumers[node.output]:
                weight, bias = graph.weights(conv)
                conv.inputs[0] = node.inputs[0]
                graph.set_weights(conv, weight * factor, bias)
