"""The range and spread of every channel, gathered one picture at a time."""

from __future__ import annotations

from typing import Iterable, NamedTuple

import numpy as np

from edgewright.export.execute import literal
from edgewright.export.graph import Graph


class Statistics(NamedTuple):
    """One value for each channel of a tensor."""

    low: np.ndarray
    high: np.ndarray
    variance: np.ndarray


def gather(graph: Graph, tensors: Iterable[str], inputs: Iterable[np.ndarray]) -> dict[str, Statistics]:
    """Maps are reduced inside the graph, so none outlives its picture."""
    probe = graph.with_open_size()
    names = list(dict.fromkeys(tensors))
    probe.outputs = []
    for name in names:
        pair = [probe.reduce(op, name, [2, 3]) for op in ("ReduceMin", "ReduceMax")]
        moments = [probe.add("GlobalAveragePool", [x]) for x in (name, probe.add("Mul", [name, name]))]
        probe.outputs.append(probe.add("Concat", [*pair, *moments], axis=0))
    run = literal(probe.tidy())
    totals: dict[str, np.ndarray] = {}
    count = 0
    for pixels in inputs:
        count += 1
        for name, value in zip(names, run({graph.input: pixels}).values()):
            # A stage may take many crops at once.
            low, high, *means = value.reshape(4, -1, value.shape[1]).astype(np.float64)
            new = np.array([low.min(0), high.max(0), *np.mean(means, 1)])
            old = totals.get(name)
            totals[name] = (
                new
                if old is None
                else np.array([np.minimum(old[0], new[0]), np.maximum(old[1], new[1]), *(old + new)[2:]])
            )
    return {
        name: Statistics(low, high, np.maximum(squares / count - (sums / count) ** 2, 1e-12))
        for name, (low, high, sums, squares) in totals.items()
    }
