"""The sparse head: class logits only at the cells whose objectness can reach the score.

The class layers leave the graph, and the runtime applies them to every cell that passes. There is no fixed top-k, so a
crowded frame loses nothing.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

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
        if graph.is_dense(conv) and not any(conv.attrs["pads"]) and conv.attrs["strides"] == [1, 1]:
            weight, bias = graph.weights(conv)
            if weight.shape[2:] == (1, 1):
                sparse[f"weight{level}"], sparse[f"bias{level}"] = np.ascontiguousarray(weight[:, :, 0, 0].T), bias
                transpose.inputs = conv.inputs[:1]
                saved += work[conv.output]
    return replace(model, graph=graph.tidy(), sparse=sparse) if saved >= _WORTH * sum(work.values()) else model
