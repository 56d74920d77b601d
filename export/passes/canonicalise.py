"""Passes that write one operation in the form that engines and the other passes expect."""

from __future__ import annotations

import numpy as np

from edgewright.export.graph.core import Graph, Node
from edgewright.export.graph.execute import unoptimised

# Nodes that treat each value alike and on its own, if their constants are scalars.
POINTWISE = {
    "Add",
    "Clip",
    "Div",
    "Elu",
    "Erf",
    "Gelu",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Mish",
    "Mul",
    "Relu",
    "Sigmoid",
    "Softplus",
    "Sub",
    "Tanh",
}


def is_pointwise(graph: Graph, node: Node) -> bool:
    """Whether the node treats each value alike and on its own."""
    scalars = all(graph.constants[name].size == 1 for name in node.inputs if name in graph.constants)
    return node.op in POINTWISE and scalars


def activations(graph: Graph) -> dict[str, str]:
    """For each tensor that is a fixed function of a convolution's output, value by value: that output."""
    roots = {node.output: node.output for node in graph.nodes if graph.is_conv(node)}
    for node in graph.nodes:
        sources = {roots.get(name) for name in graph.variables(node)}
        if is_pointwise(graph, node) and len(sources) == 1 and (root := sources.pop()):
            roots[node.output] = root
    return roots


def fuse_hard_swish(graph: Graph) -> None:
    """Any way of writing x * clip(x + 3, 0, 6) / 6 becomes one HardSwish."""
    producers = graph.producers()
    roots = {name: root for name, root in activations(graph).items() if producers[name].op in ("Mul", "Div")}
    if not roots:
        return
    x = np.linspace(-12, 12, 97, dtype=np.float32)
    inputs = dict.fromkeys(roots.values(), x)
    values = unoptimised(graph.part(dict.fromkeys(inputs, x.shape), roots))(inputs)
    for name, root in roots.items():
        if np.allclose(values[name].ravel(), x * np.clip(x + 3, 0, 6) / 6, atol=1e-5):
            node = producers[name]
            node.op, node.inputs = "HardSwish", [root]


def free_the_size(graph: Graph) -> None:
    """A Resize to a stated size becomes one by a factor, and a mean over the map a global pool.

    The graph then takes any multiple of its stride.
    """
    shapes = graph.shapes()
    for node in graph.nodes:
        before, after = shapes.get(node.inputs[0], ()), shapes[node.output]
        if len(before) != 4 or len(after) != 4 or before[:2] != after[:2]:
            continue
        factors = np.divide(after, before)
        if node.op == "Resize" and (np.log2(factors) % 1 == 0).all() and "axes" not in node.attrs:
            node.inputs[1:] = ["", graph.constant(factors)]
        elif node.op == "ReduceMean" and after[2:] == (1, 1):
            node.op, node.inputs, node.attrs = "GlobalAveragePool", node.inputs[:1], {}


def pool_as_convolution(graph: Graph) -> None:
    """An average pool that counts its padding is a depthwise convolution, whose INT8 kernels are far faster."""
    shapes = graph.shapes()
    for node in graph.nodes:
        attrs = {"pads": [0] * 4, "strides": [1, 1], "dilations": [1, 1], **node.attrs}
        if node.op != "AveragePool" or attrs.get("ceil_mode") or attrs.get("auto_pad", b"NOTSET") != b"NOTSET":
            continue
        kernel, channels = attrs["kernel_shape"], shapes[node.output][1]
        even_weights = attrs.get("count_include_pad") or not any(attrs["pads"])
        if len(kernel) == 2 and max(kernel) <= 5 and even_weights:
            node.op = "Conv"
            node.attrs = {"group": channels, **{key: attrs[key] for key in ("pads", "strides", "dilations")}}
            graph.set_weights(node, np.full((channels, 1, *kernel), 1 / np.prod(kernel)), np.zeros(channels))
