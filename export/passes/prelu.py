"""A pass for ONNX Runtime, whose PRelu branches on each value and so takes longer than the convolution before it."""

from __future__ import annotations

from edgewright.export.graph.core import Graph


def split_prelu(graph: Graph) -> None:
    """It becomes slope * x + (1 - slope) * relu(x), all of which runs in vectors."""
    for node in [node for node in graph.nodes if node.op == "PRelu" and node.inputs[1] in graph.constants]:
        x, slope = node.inputs[0], graph.constants[node.inputs[1]]
        terms = (x, slope), (graph.add("Relu", [x]), 1 - slope)
        node.op, node.inputs = "Add", [graph.add("Mul", [name, graph.constant(gain)]) for name, gain in terms]
