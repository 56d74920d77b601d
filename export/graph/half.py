"""Typed FP16 graphs, in which the layers that could overflow stay FP32."""

from __future__ import annotations

from typing import Iterable

import numpy as np
from onnx import TensorProto

from edgewright.export.graph.core import Graph
from edgewright.export.graph.execute import unoptimised

# A quarter of FP16's range, since other pictures will go further than the calibration pictures did.
_SAFE = 65504 / 4


def to_half(source: Graph, inputs: Iterable[np.ndarray]) -> tuple[Graph, list[str]]:
    """The FP16 graph, with FP32 outputs; and the nodes that were kept in FP32."""
    highest = _magnitudes(source, inputs)
    graph = source.copy()
    in_half: set[str] = set()
    converted: dict[str, str] = {}
    kept = []

    def in_other_type(name: str, half: bool) -> str:
        """The tensor in FP16 if `half`, and otherwise in FP32. Each is converted once."""
        if name not in converted and name in graph.constants:
            converted[name] = graph.constant(graph.constants[name], np.float16)
        elif name not in converted:
            converted[name] = graph.add("Cast", [name], to=TensorProto.FLOAT16 if half else TensorProto.FLOAT)
        return converted[name]

    for node in list(graph.nodes):
        # Resize takes its factors in FP32 whatever its data is.
        operands = node.inputs[:1] if node.op == "Resize" else node.inputs
        data = [name for name in operands if name in highest]
        results = [name for name in node.outputs if name in highest]
        half = all(highest[name] < _SAFE for name in data + results)
        mismatched = {name for name in data if (name in in_half) != half}
        node.inputs = [in_other_type(name, half) if name in mismatched else name for name in node.inputs]
        if not half:
            kept.append(node.output)
            continue
        if node.op == "Cast" and results:
            node.attrs["to"] = TensorProto.FLOAT16
        in_half.update(results)
    for name in [name for name in dict.fromkeys(graph.outputs) if name in in_half]:
        node = graph.producers()[name]
        inner = f"{name}~half"
        node.outputs[node.outputs.index(name)] = inner
        graph.redirect(name, inner)
        graph.add("Cast", [inner], name, to=TensorProto.FLOAT)
    return graph.tidy(), kept


def _magnitudes(graph: Graph, inputs: Iterable[np.ndarray]) -> dict[str, float]:
    """For each float tensor and constant, the largest magnitude that FP16 would have to hold."""
    highest = peaks(graph, inputs)
    highest |= {
        name: np.abs(value).max(initial=0) for name, value in graph.constants.items() if value.dtype == np.float32
    }
    producers, consumers = graph.producers(), graph.consumers()
    for node in graph.nodes:
        # An INT8 convolution sums in integers, so all that can overflow is a result that its ReLU then drops.
        weights = producers.get(node.inputs[1]) if node.op == "Conv" else None
        if weights and weights.op == "DequantizeLinear" and [user.op for user in consumers[node.output]] == ["Relu"]:
            highest[node.output] = highest[consumers[node.output][0].output]
    return highest


def peaks(graph: Graph, inputs: Iterable[np.ndarray]) -> dict[str, float]:
    """The largest magnitude of each float tensor."""
    names = [name for name, dtype in graph.types().items() if dtype == np.float32]
    probe = graph.with_open_size()
    probe.outputs = [probe.add("ReduceMax", [probe.add("Abs", [name])], keepdims=0) for name in names]
    run = unoptimised(probe.tidy())
    return dict(zip(names, np.max([list(run({graph.input: pixels}).values()) for pixels in inputs], axis=0)))
