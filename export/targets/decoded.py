"""Graphs that decode their own boxes, in the form that `edgewright.runtime.inference.rows` reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgewright.export.graph.core import Graph, Node
from edgewright.export.graph.trace import Traced
from edgewright.runtime import heads
from edgewright.runtime.engines.base import EXACT
from edgewright.runtime.inference.rows import ROWS, TOP
from edgewright.runtime.spec import Spec

# 24 kB to copy back. TensorRT's TopK stops at 3,840.
TOP_ROWS = 1000


def all_rows(graph: Graph, spec: Spec) -> Any:
    """Append the decode, in FP32, and return its [row, 6]."""
    shapes, head, levels = graph.shapes(), spec.head, []
    for level in range(len(head.strides)):
        priors = heads.priors(head, level, *shapes[f"box{level}"][1:3])
        maps: list[Any] = [Traced(graph, x, shapes[x], prefix=EXACT) for x in (f"box{level}", f"class{level}")]
        box, logits = (x.reshape(len(priors), -1) for x in maps)
        kept = logits[:, : len(spec.names)]
        labels = kept.apply("ArgMax", shape=(len(kept), 1), axis=1)
        labels.dtype = np.int64
        scores = heads.scores(head, box, logits, kept.max(1))[:, None]
        levels.append(np.concatenate((heads.boxes(head, box, priors), scores, labels.astype(np.float32)), 1))
    return np.concatenate(levels, 0)


def best_rows(rows: Traced, count: str) -> Traced:
    """The rows with the highest scores, best first. `count` is a tensor of one integer."""
    graph = rows.graph
    top = Node("TopK", [rows[:, 4].reshape(1, -1).name, count], [graph.fresh(f"{EXACT}topk") for _ in range(2)])
    graph.nodes.append(top)
    return rows.apply("Gather", top.outputs[1], shape=(1, None, 6), axis=0)


def with_top(source: Graph, spec: Spec) -> Graph:
    """The graph with its decode: it gives `rows`, and `top` too if those are many."""
    graph = source.copy()
    rows = all_rows(graph, spec)
    graph.outputs = [rows.reshape(1, -1, 6).named(ROWS)]
    if len(rows) > TOP_ROWS:
        graph.outputs.insert(0, best_rows(rows, graph.constant([TOP_ROWS], np.int64)).named(TOP))
    return graph.tidy()


def taking_bytes(source: Graph) -> Graph:
    """A graph that takes a float picture, behind the input that the runtime feeds."""
    shape, dtype = source.inputs[source.input]
    if dtype == np.uint8:
        return source
    graph, inner = source.copy(), f"{source.input}~float"
    graph.redirect(graph.input, inner)
    planar = shape[1] == 3
    pixels = Traced(graph, "image", shape, np.uint8).astype(np.float32)
    (pixels.apply("Transpose", perm=[0, 3, 1, 2]) if planar else pixels).named(inner)
    graph.inputs = {"image": ((1, *shape[2:], 3) if planar else shape, np.dtype(np.uint8))}
    return graph.tidy()
