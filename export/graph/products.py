"""Matrix products with constant weights, written as the 1×1 convolutions that the quantiser and the heads work on.

Rows of [..., channel] become the cells of a map of [1, channel, rows, 1]. Engines keep such maps with channels last, so
the Transposes on either side move nothing.
"""

from __future__ import annotations

import functools
import math
from typing import Collection, Mapping, NamedTuple

import numpy as np

from edgewright.export.graph.core import Graph, Node, Shape

# What a transformer has between two layers, GELU's spellings included.
_BETWEEN = ("Add", "Div", "Erf", "Gelu", "Mul", "Pow", "Relu", "Sigmoid", "Tanh")


def weights(graph: Graph, node: Node) -> tuple[np.ndarray, np.ndarray] | None:
    """The weights as [output, input] and the bias, if the node is a matrix product with constant weights."""
    if node.op not in ("MatMul", "Gemm") or graph.variables(node) != node.inputs[:1] or node.attrs.get("transA"):
        return None
    weight = graph.constants[node.inputs[1]]
    bias = graph.constants[node.inputs[2]] if any(node.inputs[2:]) else np.zeros(1)
    if weight.ndim != 2 or weight.dtype != np.float32 or math.prod(bias.shape[:-1]) > 1:
        return None
    weight = (weight if node.attrs.get("transB") else weight.T) * np.float32(node.attrs.get("alpha", 1))
    return weight, np.broadcast_to(bias.ravel() * node.attrs.get("beta", 1), len(weight))


def is_bias(graph: Graph, node: Node, channels: int) -> bool:
    """Whether the node adds one constant to each of these channels, which come last."""
    shapes = [graph.constants[name].shape for name in node.inputs if name in graph.constants]
    if node.op != "Add" or len(shapes) != 1:
        return False
    shape = shapes[0] or (1,)
    return math.prod(shape) == channels and shape[-1] == channels


def keeps_rows(node: Node, shapes: Mapping[str, Shape]) -> bool:
    """Whether the node is a Reshape that leaves the last axis as it is."""
    return node.op == "Reshape" and shapes.get(node.inputs[0], ())[-1:] == shapes[node.output][-1:]


class _Map(NamedTuple):
    """A tensor of rows, in its form as a map."""

    name: str
    cells: Shape
    """Its shape with channels last, less the channels."""


def as_convolutions(graph: Graph, products: Collection[str]) -> None:
    """Rewrite the named products in place. Each keeps its name, and takes in the bias after it."""
    shapes, consumers = graph.shapes(), graph.consumers()
    # Each reshape that keeps the rows, and the tensor whose rows it has.
    same: dict[str, str] = {}
    maps: dict[str, _Map] = {}
    entry = functools.cache(lambda name: _as_map(graph, name, shapes[name]))
    # Each Add of a bias, and the convolution that takes it in.
    biased: dict[Node, Node] = {}
    # Each Transpose that puts channels first, and the map that has them so already.
    transposed: dict[Node, _Map] = {}
    for node in list(graph.nodes):
        name = node.output
        sources = [same.get(x, x) for x in graph.variables(node)]
        constants = [graph.constants[x] for x in node.inputs if x in graph.constants]
        if keeps_rows(node, shapes):
            same[name] = sources[0]
        elif name in products and (layer := weights(graph, node)):
            kernel, bias = layer
            given = maps.get(sources[0]) or entry(sources[0])
            maps[name] = given._replace(name=name)
            node.op, node.inputs = "Conv", [given.name]
            node.attrs = {"pads": [0] * 4, "strides": [1, 1], "dilations": [1, 1]}
            graph.set_weights(node, np.ascontiguousarray(kernel)[..., None, None], bias)
            users = consumers[name]
            if len(users) == 1 and name not in graph.outputs and is_bias(graph, users[0], len(kernel)):
                biased[users[0]] = node
        elif conv := biased.get(node):
            weight, bias = graph.weights(conv)
            graph.set_weights(conv, weight, bias + constants[0].ravel())
            maps[name] = maps[conv.output]
        elif node.attrs.get("perm") == [0, 2, 1] and shapes[name][0] == 1 and sources[0] in maps:
            transposed[node] = maps[sources[0]]
        elif (
            node.op in _BETWEEN
            and all(value.size == 1 for value in constants)
            and all(x in maps and maps[x].cells == maps[sources[0]].cells for x in sources)
            and {shapes[x] for x in graph.variables(node)} == {shapes[name]}
        ):
            inputs = [x if x in graph.constants else maps[same.get(x, x)].name for x in node.inputs]
            maps[name] = maps[sources[0]]._replace(name=graph.add(node.op, inputs, **node.attrs))
    for name, made in maps.items():
        rows = _as_rows(graph, made, shapes[name])
        for user in consumers[name]:
            if user.output not in maps:
                user.inputs = [rows if x == name else x for x in user.inputs]
        graph.outputs = [rows if x == name else x for x in graph.outputs]
    for node, made in transposed.items():
        # Channels come first in the map already. OpenVINO 2026.5 scrambles one that is transposed into rows and back.
        sizes = graph.constant([1, shapes[node.output][1], -1], np.int64)
        node.op, node.inputs, node.attrs = "Reshape", [made.name, sizes], {}
    graph.tidy()


def _as_map(graph: Graph, name: str, shape: Shape) -> _Map:
    # No count of rows is spelled out, here or on the way back, so the graph still takes the sizes that it took.
    if len(shape) != 4 or shape[0] != 1:
        name = graph.add("Reshape", [name, graph.constant([1, -1, 1, shape[-1]], np.int64)])
        shape = 1, math.prod(shape[:-1]), 1, shape[-1]
    return _Map(graph.add("Transpose", [name], perm=[0, 3, 1, 2]), shape[:-1])


def _as_rows(graph: Graph, made: _Map, shape: Shape) -> str:
    rows = graph.add("Transpose", [made.name], perm=[0, 2, 3, 1])
    if made.cells == shape[:-1]:
        return rows
    sizes = list(shape)
    sizes[np.argmax([*shape[:-1], 0])] = -1
    return graph.add("Reshape", [rows, graph.constant(sizes, np.int64)])
