"""Whether an exported graph computes what torch did."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.graph.execute import unoptimised

_TOLERANCE = 2e-3
_COMPARISONS = {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "TopK"}
# Rounding can break a near tie the other way. These are the shares that it may change: of the values that a comparison
# decides, and of the rows that a top-k keeps.
_TIED_VALUES, _TIED_ROWS = 0.005, 0.05


def computes(graph: Graph, sample: np.ndarray, expected: Sequence[np.ndarray]) -> bool:
    """Whether the graph's outputs for `sample` are the `expected` ones.

    Every value has to agree, except that an output which depends on a comparison may differ at a few near ties, and the
    rows of a top-k may come in another order.
    """
    found = unoptimised(graph)({graph.input: sample})
    if [x.shape for x in found.values()] != [x.shape for x in expected]:
        return False
    deciding = _comparisons_behind(graph)
    return all(_agrees(found[name], wanted, deciding.get(name, set())) for name, wanted in zip(found, expected))


def _comparisons_behind(graph: Graph) -> dict[str, set[int | None]]:
    """For each tensor, the comparisons that it depends on: the k of a top-k, and None for any other."""
    behind: dict[str, set[int | None]] = {}
    for node in graph.nodes:
        found: set[int | None] = set().union(*(behind.get(name, ()) for name in node.inputs))
        if node.op in _COMPARISONS:
            fixed_top_k = node.op == "TopK" and node.inputs[1] in graph.constants
            found.add(int(graph.constants[node.inputs[1]].item()) if fixed_top_k else None)
        behind.update(dict.fromkeys(node.outputs, found))
    return behind


def _agrees(found: np.ndarray, expected: np.ndarray, comparisons: set[int | None]) -> bool:
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    tolerance = _TOLERANCE * max(1, np.abs(expected).max(initial=0))
    close = np.abs(found - expected) <= tolerance
    if close.all():
        return True
    if comparisons and close.mean() >= 1 - _TIED_VALUES:
        return True
    ranked = [axis for axis, length in enumerate(expected.shape) if length in comparisons]
    return any(_same_rows(found.swapaxes(0, axis), expected.swapaxes(0, axis), tolerance) for axis in ranked)


def _same_rows(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    """Whether the two hold the same rows in any order, apart from a few at the edge of what was kept."""
    free = found.reshape(len(found), -1)
    missing = 0
    for row in expected.reshape(len(expected), -1):
        distances = np.abs(free - row).max(1)
        if distances.min() <= tolerance:
            free = np.delete(free, distances.argmin(), 0)
        else:
            missing += 1
    return missing <= _TIED_ROWS * len(expected)
