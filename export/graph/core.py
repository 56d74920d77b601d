"""An ONNX graph in the form that passes edit: a list of nodes, with constants as NumPy arrays."""

from __future__ import annotations

import copy
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Iterable, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

Shape = tuple[Any, ...]
"""None stands for a size that is left open."""
# A constant of more values is a weight, since no list of sizes or axes is so long.
_LARGE = 4096


@dataclass(eq=False)
class Node:
    """One operator. It names its tensors, and an input that is left out has the empty name."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def output(self) -> str:
        """The first output, after which the node is named."""
        return self.outputs[0]


@dataclass
class Graph:
    """Nodes in the order in which they run, their constants, and the shape and type of each input.

    `serial` numbers the names that `fresh` makes.
    """

    nodes: list[Node]
    constants: dict[str, np.ndarray]
    inputs: dict[str, tuple[Shape, np.dtype]]
    outputs: list[str]
    opset: int = 17
    serial: int = 0

    @classmethod
    def from_onnx(cls, model: onnx.ModelProto) -> Graph:
        """The graph of an ONNX model. Constant nodes become constants."""
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        nodes = []
        for proto in model.graph.node:
            attrs = {attr.name: helper.get_attribute_value(attr) for attr in proto.attribute}
            if proto.op_type == "Constant" and "value" in attrs:
                constants[proto.output[0]] = numpy_helper.to_array(attrs["value"])
            else:
                nodes.append(Node(proto.op_type, list(proto.input), list(proto.output), attrs))
        inputs = {v.name: (_shape(v), _dtype(v)) for v in model.graph.input if v.name not in constants}
        opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        return cls(nodes, constants, inputs, [value.name for value in model.graph.output], opset)

    def to_onnx(self) -> onnx.ModelProto:
        """The model, with every shape inferred. A node is named after its first output."""
        model = self._outline()
        del model.graph.initializer[:]
        model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in self._used().items())
        return model

    def _used(self) -> dict[str, np.ndarray]:
        return {name: self.constants[name] for node in self.nodes for name in node.inputs if name in self.constants}

    def _outline(self) -> onnx.ModelProto:
        """The model without its weights, which inference would copy several times and never read."""
        used = self._used()
        weights = {name: (value.shape, value.dtype) for name, value in used.items() if value.size > _LARGE}
        graph = helper.make_graph(
            [helper.make_node(n.op, n.inputs, n.outputs, n.output, **n.attrs) for n in self.nodes],
            "edgewright",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
                for name, (shape, dtype) in (self.inputs | weights).items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs],
            [numpy_helper.from_array(value, name) for name, value in used.items() if name not in weights],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets), producer_name="edgewright"
        )
        model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        del model.graph.input[len(self.inputs) :]
        return model

    def to_bytes(self) -> bytes:
        """The content of its ONNX file."""
        return self.to_onnx().SerializeToString()

    def copy(self) -> Graph:
        """A graph that can be edited apart from this one. Arrays are shared, so they are never changed in place."""
        nodes = [Node(n.op, list(n.inputs), list(n.outputs), copy.copy(n.attrs)) for n in self.nodes]
        return Graph(nodes, dict(self.constants), dict(self.inputs), list(self.outputs), self.opset, self.serial)

    def part(self, inputs: dict[str, Shape], outputs: Iterable[str]) -> Graph:
        """The nodes between some float tensors and others."""
        part = self.copy()
        part.nodes = [node for node in part.nodes if not inputs.keys() & node.outputs]
        part.inputs = {name: (shape, np.dtype(np.float32)) for name, shape in inputs.items()}
        part.outputs = list(outputs)
        return part.tidy()

    @property
    def input(self) -> str:
        """The name of the first input."""
        return next(iter(self.inputs))

    def with_input_shape(self, shape: Shape) -> Graph:
        """A copy whose one input has this shape. No node is changed."""
        other = self.copy()
        other.inputs = {self.input: (shape, self.inputs[self.input][1])}
        return other

    def with_open_size(self) -> Graph:
        """A copy that takes a picture of any size. A stage that reads rows of crops or features keeps its shape."""
        shape, dtype = self.inputs[self.input]
        takes_picture = shape[0] == 1 and dtype == np.uint8
        return self.with_input_shape((1, None, None, 3) if takes_picture else shape)

    def shapes(self) -> dict[str, Shape]:
        """The inferred shape of each tensor that is not a constant. An unknown size is 0."""
        graph = self._outline().graph
        return {value.name: _shape(value) for value in (*graph.input, *graph.value_info, *graph.output)}

    def types(self) -> dict[str, np.dtype]:
        """The inferred type of each tensor that is not a constant."""
        graph = self._outline().graph
        return {value.name: _dtype(value) for value in (*graph.input, *graph.value_info, *graph.output)}

    def producers(self) -> dict[str, Node]:
        """For each tensor, the node that writes it."""
        return {name: node for node in self.nodes for name in node.outputs}

    def consumers(self) -> dict[str, list[Node]]:
        """For each tensor, the nodes that read it. One that nothing reads gives an empty list."""
        users = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                users[name].append(node)
        return users

    def variables(self, node: Node) -> list[str]:
        """The inputs of a node that are not constant."""
        return [name for name in node.inputs if name and name not in self.constants]

    def fresh(self, hint: str) -> str:
        """A tensor name that is not in use, and starts with `hint`."""
        self.serial += 1
        return f"{hint}~{self.serial}"

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        """Add a constant and return its name."""
        name = self.fresh("const")
        self.constants[name] = np.asarray(value, dtype)
        return name

    def add(self, op: str, inputs: Sequence[str], output: str | None = None, **attrs: Any) -> str:
        """Append a node and return its output. `tidy` puts it in order."""
        self.nodes.append(Node(op, list(inputs), [output or self.fresh(op.lower())], attrs))
        return self.nodes[-1].output

    def reduce(self, op: str, source: str, axes: list[int]) -> str:
        """Append a reduction over `axes`, written as this opset needs, and return its output."""
        if self.opset < (13 if op == "ReduceSum" else 18):
            return self.add(op, [source], axes=axes)
        return self.add(op, [source, self.constant(axes, np.int64)])

    def redirect(self, old: str, new: str) -> None:
        """Make every node that reads `old` read `new`."""
        for node in self.nodes:
            node.inputs = [new if name == old else name for name in node.inputs]

    def is_conv(self, node: Node) -> bool:
        """Whether the node is a 2D convolution with constant weights."""
        return node.op == "Conv" and len(self.variables(node)) == 1 and self.constants[node.inputs[1]].ndim == 4

    def is_dense(self, node: Node) -> bool:
        """Whether the node is such a convolution with one group."""
        return self.is_conv(node) and node.attrs.get("group", 1) == 1

    def is_depthwise(self, node: Node) -> bool:
        """Whether the node is such a convolution with a group for each channel."""
        group = node.attrs.get("group", 1)
        return self.is_conv(node) and group > 1 and self.constants[node.inputs[1]].shape[:2] == (group, 1)

    def weights(self, conv: Node) -> tuple[np.ndarray, np.ndarray]:
        """A convolution's kernel and bias. The bias is zeros if it has none."""
        weight = self.constants[conv.inputs[1]]
        if len(conv.inputs) > 2 and conv.inputs[2]:
            return weight, self.constants[conv.inputs[2]]
        return weight, np.zeros(len(weight), np.float32)

    def set_weights(self, conv: Node, weight: np.ndarray, bias: np.ndarray) -> None:
        """Give a convolution this kernel and bias, as new constants, since other nodes may share the old ones."""
        conv.inputs[1:] = [self.constant(weight), self.constant(bias)]
        conv.attrs["kernel_shape"] = list(weight.shape[2:])

    def multiply_adds(self) -> dict[str, int]:
        """The work of each convolution and matrix product, by node name."""
        shapes = {name: value.shape for name, value in self.constants.items()} | self.shapes()
        work = {}
        for node in self.nodes:
            if node.op in ("Conv", "ConvTranspose"):
                rows, _, *pixels = shapes[node.output if node.op == "Conv" else node.inputs[0]]
                work[node.output] = int(np.prod(shapes[node.inputs[1]]) * np.prod(pixels)) * max(rows, 1)
            elif node.op in ("MatMul", "Gemm"):
                inner = shapes[node.inputs[0]][0 if node.attrs.get("transA") else -1]
                work[node.output] = int(np.prod(shapes[node.output]) * inner)
        return work

    def tidy(self) -> Graph:
        """Drop what no output needs, and sort the nodes so that each follows its inputs."""
        producers = self.producers()
        ordered: dict[Node, None] = {}
        needed: set[Node] = set()
        names = list(self.outputs)
        while names:
            node = producers.get(names.pop())
            if node and node not in needed:
                needed.add(node)
                names.extend(node.inputs)
        stack = [node for node in reversed(self.nodes) if node in needed]
        while stack:
            waiting = [producers[n] for n in stack[-1].inputs if n in producers and producers[n] not in ordered]
            if waiting:
                stack.extend(waiting[::-1])
            else:
                ordered[stack.pop()] = None
        self.nodes = list(ordered)
        used = {name for node in self.nodes for name in node.inputs}
        self.constants = {name: value for name, value in self.constants.items() if name in used}
        return self


def _dtype(value: onnx.ValueInfoProto) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def _shape(value: onnx.ValueInfoProto) -> Shape:
    return tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)
