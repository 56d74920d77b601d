"""The sparse head: class logits only at the cells whose objectness can reach the score.

The class layers leave the graph, and the runtime applies them to every cell that passes. There is no fixed top-k, so a
crowded frame loses nothing.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgewright.export.graph.core import Graph, Node
from edgewright.export.model.one_graph import Model

# Below this share of the multiply-adds, handing features to the host costs what it saves.
_WORTH = 0.05


def with_sparse_head(model: Model) -> Model:
    if not model.spec.head.objectness:
        return model
    graph = model.graph.copy()
    producers, work = graph.producers(), graph.multiply_adds()
    sparse, saved = {}, 0
    for level in range(len(model.spec.head.strides)):
        transpose = producers[f"class{level}"]
        conv = producers[transpose.inputs[0]]
        if layer := _as_matrix(graph, conv):
            sparse[f"weight{level}"], sparse[f"bias{level}"] = layer
            transpose.inputs = conv.inputs[:1]
            saved += work[conv.output]
    return replace(model, graph=graph.tidy(), sparse=sparse) if saved >= _WORTH * sum(work.values()) else model


def _as_matrix(graph: Graph, node: Node) -> tuple[np.ndarray, np.ndarray] | None:
    """[input, output] and the bias, if the node is a plain 1×1 convolution. Its weights may be quantised."""
    if node.op != "Conv" or node.attrs.get("group", 1) > 1 or any(node.attrs["pads"]) or max(node.attrs["strides"]) > 1:
        return None
    source = graph.producers().get(node.inputs[1])
    if graph.is_conv(node):
        weight, bias = graph.weights(node)
    elif source and source.op == "DequantizeLinear" and not graph.variables(source):
        codes, scale = (graph.constants[name] for name in source.inputs[:2])
        weight, bias = codes * scale.reshape(-1, 1, 1, 1), graph.constants[node.inputs[2]]
    else:
        return None
    return (np.ascontiguousarray(weight[:, :, 0, 0].T), bias) if weight.shape[2:] == (1, 1) else None
