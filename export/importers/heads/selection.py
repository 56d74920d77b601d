"""Cutting NMS, top-k and score filters off a graph. The runtime selects boxes itself, on the host."""

from __future__ import annotations

from edgewright.export.graph.core import Graph
from edgewright.export.importers.heads.layout import last_convolutions

_SELECTING = {"ArgMax", "Greater", "GreaterOrEqual", "NonMaxSuppression", "NonZero", "ReduceMax", "TopK"}


def cut_selection(graph: Graph) -> None:
    """End the graph at the first tensor that holds all predictions; or, if none does, just where selection starts."""
    last = {node.output for node in last_convolutions(graph)}
    # For each tensor, the last convolutions whose predictions it holds.
    holds = {name: {name} for name in last}
    selected: set[str] = set()
    ends: list[str] = []
    for node in graph.nodes:
        # A shape says nothing of the values.
        sources = set().union(*(holds.get(name, ()) for name in node.inputs if node.op != "Shape"))
        selects = node.op in _SELECTING or "nms" in node.op.lower()
        if selected.intersection(node.inputs) or (sources and selects):
            selected.update(node.outputs)
            ends += [name for name in node.inputs if holds.get(name)]
        elif node.output not in last:
            holds.update(dict.fromkeys(node.outputs, sources))
    if selected.intersection(graph.outputs):
        whole = [name for name, sources in holds.items() if sources == last and name not in last]
        graph.outputs = whole[:1] or list(dict.fromkeys(ends))
        graph.tidy()
