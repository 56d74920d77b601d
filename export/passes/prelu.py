"""A pass for ONNX Runtime, whose PRelu branches on each value and so takes longer than the convolution before it."""

from __future__ import annotations

from edgewright.export.graph.core import Graph


def split_prelu(graph: Graph) -> None:
    """Each PRelu becomes slope * x + (1 - slope) * relu(x), all of which runs in vectors."""
    for node in [node for node in graph.nodes if node.op == "PRelu" and node.inputs[1] in graph.constants]:
        x = node.inputs[0]
        slope = graph.constants[node.inputs[1]]
        positive = graph.add("Relu", [x])
        node.op = "Add"
        node.inputs = [
            graph.add("Mul", [x, graph.constant(slope)]),
            graph.add("Mul", [positive, graph.constant(1 - slope)]),
        ]
