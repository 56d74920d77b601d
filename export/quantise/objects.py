"""Where a head sees objects, so that its layers can be fitted at those cells.

Nearly all cells are background, whose outputs never become a box. A head's channels may be a hundred times as large at
an object, so weights that were rounded to suit the background can be far off just where it matters.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.model.one_graph import Model
from edgewright.runtime.inference.preprocess import InputShape

# The share of a head layer's samples that is drawn by score. The rest are drawn evenly.
_BY_SCORE = 0.5


def sampling_odds(model: Model, inputs: Sequence[np.ndarray]) -> dict[str, list[np.ndarray]]:
    """For each layer that serves one level of the head, and each input: the odds of drawing each cell, 1 on average."""
    head = model.spec.head
    if model.spec.host or not head.gridded:
        return {}
    pipeline = model.pipeline("openvino")
    sessions, levels = {}, [list[np.ndarray]() for _ in head.strides]
    for pixels in inputs:
        index = model.input_shapes.index(InputShape(pixels.shape[2], pixels.shape[1]))
        if index not in sessions:
            sessions[index] = pipeline.engine(index).session()
        session = sessions[index]
        session.input[:] = pixels
        session.run()
        for level, maps in enumerate(levels):
            box = session.outputs[f"box{level}"]
            rows = box.reshape(*box.shape[:3], head.per_cell(level), -1)
            gate = rows[..., 4] if head.objectness else session.outputs[f"best{level}"]
            maps.append((1 + np.tanh(gate.max(3).astype(np.float64) / 2)) / 2 + 1e-9)
    odds = []
    for maps in levels:
        typical = np.mean([scores.mean() for scores in maps])
        odds.append([1 - _BY_SCORE + _BY_SCORE * scores / typical for scores in maps])
    return {name: odds[level] for name, level in _head_layers(model.graph, len(levels)).items()}


def _head_layers(graph: Graph, count: int) -> dict[str, int]:
    """The level of each convolution that leads to one level only, and has that level's cells."""
    shapes = graph.shapes()
    reached = {f"{role}{level}": {level} for role in ("box", "class") for level in range(count)}
    for node in reversed(graph.nodes):
        levels = {level for name in node.outputs for level in reached.get(name, ())}
        for name in node.inputs:
            reached[name] = reached.get(name, set()) | levels
    convs = [node.output for node in graph.nodes if node.op == "Conv"]
    single = {name: min(reached[name]) for name in convs if len(reached.get(name, ())) == 1}
    return {name: level for name, level in single.items() if shapes[name][2:] == shapes[f"box{level}"][1:3]}
