"""Rewriting a graph in the opset and operators that a target reads, or naming the node that cannot be."""

from __future__ import annotations

import math
from typing import Callable

import numpy as np
import onnx

from edgewright.export.graph.core import Graph, Node
from edgewright.export.graph.trace import Traced
from edgewright.export.importers.onnx_file import widen
from edgewright.export.targets.profiles import TARGETS, Target
from edgewright.runtime.engines.base import EXACT
from edgewright.runtime.errors import InputError
from edgewright.runtime.layer_names import source_layer

# Between opsets these changed their meaning, not just their form.
_CHANGED = ("DFT", "GridSample", "GroupNormalization", "RoiAlign")
_MOST_RANKED = 3840


def lower(source: Graph, target: Target) -> Graph:
    """The graph as the target reads it. Raises an InputError that names a node which it cannot take."""
    graph = source.copy()
    opset = min(graph.opset, target.opset or graph.opset)
    if opset == graph.opset and all(_refusal(graph, node, target, opset) is None for node in graph.nodes):
        return _for_old_tensorrt(graph, target)
    shapes, types = graph.shapes(), graph.types()
    for node in list(graph.nodes):
        if node.op in _EXPANSIONS and _refusal(graph, node, target, opset):
            prefix = EXACT if node.op == "LayerNormalization" else ""
            x = Traced(graph, node.inputs[0], shapes[node.inputs[0]], types[node.inputs[0]], prefix)
            _EXPANSIONS[node.op](x, node).named(node.output)
            graph.nodes.remove(node)
        elif node.op == "Split" and opset < 18 and node.attrs.pop("num_outputs", None):
            # The last part may be smaller, which older opsets allow only if told the sizes.
            sizes = [shapes[name][node.attrs.get("axis", 0)] for name in node.outputs]
            node.inputs[1:] = [graph.constant(sizes, np.int64)]
    for node in graph.tidy().nodes:
        _to_opset(graph, node, opset)
        if reason := _refusal(graph, node, target, opset):
            raise InputError(f"{target.name} cannot take the {node.op} node {source_layer(node.output)}: {reason}")
    graph.opset = opset
    return _for_old_tensorrt(graph.tidy(), target)


def raised(graph: Graph, opset: int) -> Graph:
    """The graph in at least this opset."""
    if graph.opset >= opset:
        return graph
    result = Graph.from_onnx(onnx.version_converter.convert_version(graph.to_onnx(), opset))
    result.serial = graph.serial
    return result


def refusals(graph: Graph) -> dict[str, str | None]:
    """For each target, why it does not take this graph, or None."""
    found: dict[str, str | None] = dict.fromkeys(TARGETS)
    for name, target in TARGETS.items():
        try:
            lower(graph, target)
        except InputError as error:
            found[name] = str(error)
    return found


def _for_old_tensorrt(graph: Graph, target: Target) -> Graph:
    if target.tensorrt_before(10, 0):
        # TensorRT 8 takes weights as floats with a Q of their own.
        for node in [node for node in graph.nodes if node.op == "DequantizeLinear" and not graph.variables(node)]:
            codes, scale = (graph.constants[name] for name in node.inputs[:2])
            weight = graph.constant(codes * scale.reshape(-1, *[1] * (codes.ndim - 1)))
            node.inputs[0] = graph.add("QuantizeLinear", [weight, *node.inputs[1:]], **node.attrs)
    if target.tensorrt_before(8, 5):
        # 8.2 has no uint8, and misreads FP16 bounds of a Clip. Its FP16 comes from the builder's flag alone.
        widen(graph)
        graph.inputs = {graph.input: (graph.inputs[graph.input][0], np.dtype(np.float32))}
    return graph.tidy()


def _schemas(graph: Graph, node: Node, opset: int) -> tuple[onnx.defs.OpSchema, onnx.defs.OpSchema] | None:
    try:
        return onnx.defs.get_schema(node.op, graph.opset), onnx.defs.get_schema(node.op, opset)
    except onnx.defs.SchemaError:
        return None


def _to_opset(graph: Graph, node: Node, opset: int) -> None:
    """Most new versions of an operator only add a type, or an attribute whose default is the old behaviour."""
    schemas = _schemas(graph, node, opset)
    if not schemas:
        return
    new, old = schemas
    if "axes" in old.attributes and node.inputs[1:] and node.inputs[1] in graph.constants and old.max_input == 1:
        node.attrs["axes"] = graph.constants[node.inputs.pop()].tolist()
    if node.op == "Reshape" and 0 not in graph.constants.get(node.inputs[1], (0,)):
        # torch always says how a 0 would be read.
        node.attrs.pop("allowzero", None)
    for key in (node.attrs.keys() & new.attributes.keys()) - old.attributes.keys():
        default = new.attributes[key].default_value
        if default.type and onnx.helper.get_attribute_value(default) == node.attrs[key]:
            del node.attrs[key]


def _refusal(graph: Graph, node: Node, target: Target, opset: int) -> str | None:
    if not target.takes(node.op):
        return f"{target.about} has no such operator"
    if node.op == "Resize" and node.attrs.get("mode") == b"cubic" and target.tensorrt_before(8, 5):
        return "TensorRT 8.2 resizes only by nearest and linear"
    if node.op == "TopK" and target.tensorrt and np.max(graph.constants.get(node.inputs[1], 0)) > _MOST_RANKED:
        return f"TensorRT ranks at most {_MOST_RANKED} values"
    schemas = _schemas(graph, node, opset)
    if not schemas:
        return f"opset {opset} has no such operator"
    new, old = schemas
    extra = node.attrs.keys() - old.attributes.keys()
    if extra or len(node.inputs) > old.max_input or (node.op in _CHANGED and new.since_version != old.since_version):
        return f"opset {opset} lacks {', '.join(sorted(extra)) or 'this form of it'}"
    return None


def _gelu(x: Traced, node: Node) -> Traced:
    if node.attrs.get("approximate") == b"tanh":
        return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("Tanh") + 1) * 0.5
    return x * ((x * math.sqrt(0.5)).apply("Erf") + 1) * 0.5


def _layer_norm(x: Traced, node: Node) -> Traced:
    axes = list(range(len(x.shape)))[node.attrs.get("axis", -1) :]
    # Squares overflow FP16.
    wide = x.astype(np.float32)
    centred = wide - wide.reduce("ReduceMean", axes, True)
    deviation = ((centred * centred).reduce("ReduceMean", axes, True) + node.attrs.get("epsilon", 1e-5)).apply("Sqrt")
    y = (centred / deviation).astype(x.dtype)
    for op, name in zip(("Mul", "Add"), filter(None, node.inputs[1:])):
        y = y.apply(op, name)
    return y


_EXPANSIONS: dict[str, Callable[[Traced, Node], Traced]] = {
    "Gelu": _gelu,
    "HardSwish": lambda x, _: x * x.apply("HardSigmoid", alpha=1 / 6, beta=0.5),
    "LayerNormalization": _layer_norm,
    "Mish": lambda x, _: x * x.apply("Softplus").apply("Tanh"),
    "Reciprocal": lambda x, _: 1 / x,
}
