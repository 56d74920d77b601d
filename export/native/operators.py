"""What each ONNX operator does to the maps of a program."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable

import numpy as np
import onnx

from edgewright.compiler import program as p
from edgewright.compiler.expressions import Expr, sigmoid, silu
from edgewright.export.graph import products
from edgewright.export.graph.core import Graph, Node
from edgewright.export.graph.execute import unoptimised
from edgewright.export.native.layouts import CHANNELS_LAST, Affinities, Layout
from edgewright.export.native.stages import Builder, Size, UnsupportedOperator, Value, maximum, minimum

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
}


def _hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return minimum(maximum(x.formula * alpha + beta, 0), 1)


def _elu(x: Value, alpha: float = 1.0) -> Expr:
    return maximum(x.formula, 0) + (_exp(minimum(x.formula, 0)) - 1) * alpha


def _exp(x: Any) -> Expr:
    return np.exp(x)


def _tanh_of_softplus(x: Expr) -> Expr:
    """Mish's gate, without a logarithm."""
    power = _exp(minimum(x, 20))
    squared = power * (power + 2)
    return squared / (squared + 2)


_ACTIVATIONS: dict[str, Callable[..., Expr]] = {
    "Elu": _elu,
    "Exp": lambda x: np.exp(x.formula),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x.formula * _hard_sigmoid(x, 1 / 6),
    "Mish": lambda x: x.formula * _tanh_of_softplus(x.formula),
    "Sigmoid": lambda x: sigmoid(x.formula),
    "Sqrt": lambda x: np.sqrt(x.formula),
    "Tanh": lambda x: np.tanh(x.formula),
}


class Lowering:
    """Runs a graph's nodes on formulas instead of numbers."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._shapes = graph, graph.shapes()
        self._producers, self._consumers = graph.producers(), graph.consumers()
        (count, height, width, depth), dtype = graph.inputs[graph.input]
        if (count, depth, dtype) != (1, 3, np.uint8):
            raise UnsupportedOperator("input", graph.input)
        self.builder = Builder(height, width)
        image = self.builder.read((p.Part(p.IMAGE, 0, 3),))
        self._known: dict[str, Layout | Affinities] = {graph.input: Layout.of(image, CHANNELS_LAST)}

    def outputs(self) -> dict[str, p.View]:
        """Lower every node, and give the floats of each of the graph's outputs."""
        views = {}
        for node in filter(self._graph.variables, self._graph.nodes):
            self.builder.name = node.output
            try:
                self._lower(node)
                for name in (name for name in node.outputs if name in self._graph.outputs):
                    views[name] = self.builder.floats(self._layout(name).as_map(self.builder, CHANNELS_LAST))
            except UnsupportedOperator:
                raise UnsupportedOperator(node.op, node.output) from None
        return {name: views[name] for name in self._graph.outputs}

    def _lower(self, node: Node) -> None:
        if node.op == "Split":
            edges = np.cumsum([0, *(self._shapes[name][node.attrs.get("axis", 0)] for name in node.outputs)])
            for name, start, stop in zip(node.outputs, edges, edges[1:]):
                self._known[name] = self._first(node).taken(np.arange(start, stop), node.attrs.get("axis", 0))
        elif node.op in _OPERATORS and len(node.outputs) == 1:
            self._known[node.output] = _OPERATORS[node.op](self, node)
        else:
            raise UnsupportedOperator

    def _layout(self, name: str) -> Layout:
        known = self._known.get(name)
        if not isinstance(known, Layout):
            raise UnsupportedOperator
        return known

    def _first(self, node: Node) -> Layout:
        return self._layout(node.inputs[0])

    def _map(self, node: Node) -> Value:
        return self._first(node).as_map(self.builder)

    def _size(self, node: Node) -> Size:
        _, channels, height, width = self._shapes[node.output]
        return height, width, channels

    def _constant(self, node: Node, index: int, default: Any = None) -> np.ndarray:
        name = "".join(node.inputs[index : index + 1])
        if name in self._graph.constants:
            return self._graph.constants[name]
        if name or default is None:
            raise UnsupportedOperator
        return np.asarray(default)

    def _per_channel(self, layout: Layout, values: np.ndarray) -> np.ndarray:
        """A constant that is broadcast against a tensor, if it is the same at every cell."""
        try:
            return np.broadcast_to(values, layout.channels.shape).ravel().astype(np.float64)
        except ValueError:
            raise UnsupportedOperator from None

    def _each(self, node: Node, change: Callable[[Value], Value]) -> Layout:
        layout = self._first(node)
        return layout.holding(change(layout.picked(self.builder)))

    def activation(self, node: Node) -> Layout:
        return self._each(node, lambda x: x.apply(_ACTIVATIONS[node.op](x, **node.attrs)))

    def softplus(self, node: Node) -> Layout:
        """Only as a part of Mish. The Tanh that follows does the work of both."""
        if [user.op for user in self._consumers[node.output]] != ["Tanh"] or node.output in self._graph.outputs:
            raise UnsupportedOperator
        return self._first(node)

    def tanh(self, node: Node) -> Layout:
        if self._producers[node.inputs[0]].op == "Softplus":
            return self._each(node, lambda x: x.apply(_tanh_of_softplus(x.formula)))
        return self.activation(node)

    def rectifier(self, node: Node) -> Layout:
        slope = self._constant(node, 1) if node.op == "PRelu" else node.attrs.get("alpha", 0.01)
        slopes = self._per_channel(self._first(node), np.zeros(()) if node.op == "Relu" else slope)
        if (slopes == slopes[0]).all() and slopes[0] <= 1:
            return self._each(node, lambda x: x.leaky(slopes[0]))
        return self._each(node, lambda x: x.apply(maximum(x.formula, 0) + minimum(x.formula, 0) * slopes))

    def clip(self, node: Node) -> Layout:
        widest = np.finfo(np.float32).max
        low, high = (self._constant(node, i, x).clip(-widest, widest) for i, x in ((1, -widest), (2, widest)))
        return self._each(node, lambda x: x.apply(minimum(maximum(x.formula, low), high)))

    def arithmetic(self, node: Node) -> Layout | Affinities:
        variables, function = self._graph.variables(node), _ARITHMETIC[node.op]
        if len(node.inputs) != 2 or not all(name in self._known for name in variables):
            raise UnsupportedOperator
        if len(variables) == 2:
            return self._of_two(node, function)
        known, leads = self._known[variables[0]], node.inputs[0] == variables[0]
        constant = self._constant(node, 1 if leads else 0)
        scales = node.op == "Mul" or (node.op == "Div" and leads)
        if isinstance(known, Affinities):
            if not scales or constant.size != 1 or known.normalised:
                raise UnsupportedOperator
            return replace(known, factor=function(known.factor, constant.item()))
        x, values = known.picked(self.builder), self._per_channel(known, constant)
        if scales:
            return known.holding(x.times(function(1, values)))
        if node.op == "Sub" and leads:
            return known.holding(self._centred(node, x.plus(-values)))
        if node.op in ("Add", "Sub"):
            return known.holding((x if node.op == "Add" else x.times(-1)).plus(values))
        return known.holding(x.apply(function(x.formula, values) if leads else function(values, x.formula)))

    def _centred(self, node: Node, x: Value) -> Value:
        """A mean of whole bytes becomes the picture's zero points, if nothing else reads the picture."""
        if x.view != (p.Part(p.IMAGE, 0, 3),) or not x.scale.all():
            return x
        zero, image, name = -x.offset / x.scale, self.builder.tensors[p.IMAGE], node.inputs[0]
        while len(self._consumers[name]) == 1 and name in self._producers:
            name = self._producers[name].inputs[0]
        alone = name == self._graph.input and len(self._consumers[name]) == 1
        if not alone or np.any(image.zero) or not np.array_equal(zero, np.rint(zero).clip(0, 255)):
            return x
        self.builder.tensors[p.IMAGE] = replace(image, zero=zero.astype(np.uint8))
        return x.plus(-x.offset)

    def _of_two(self, node: Node, function: Callable[[Expr, Expr], Expr]) -> Layout:
        first, second = map(self._layout, node.inputs)
        larger = first if first.cells else second
        alike = first.channels.shape == second.channels.shape and {first.cells, second.cells} <= {larger.cells, ()}
        if not alike or {x.value.size[:2] for x in (first, second)} - {larger.value.size[:2], (1, 1)}:
            raise UnsupportedOperator
        for x, gate in (node.inputs, node.inputs[::-1]):
            source = self._producers[gate]
            if node.op == "Mul" and source.op == "Sigmoid" and source.inputs == [x]:
                value = self._layout(x).picked(self.builder)
                return larger.holding(value.apply(silu(value.formula)))
        a, b, like = self.builder.together(first.picked(self.builder), second.picked(self.builder))
        return larger.holding(like.apply(function(a, b)))

    def quantise(self, node: Node) -> Layout:
        scale, zero = self._constant(node, 1), self._constant(node, 2, np.uint8(0))
        if scale.size != 1 or zero.dtype not in (np.uint8, np.int8):
            raise UnsupportedOperator

        def codes(x: Value) -> Value:
            zeros = np.full(x.size[2], zero.item() - np.iinfo(zero.dtype).min, np.uint8)
            return self.builder.read(self.builder.store(x.times(1 / scale.item()), zeros)).plus(zero.item())

        return self._each(node, codes)

    def dequantise(self, node: Node) -> Layout:
        scale, zero = self._constant(node, 1), self._constant(node, 2, 0)
        if scale.size != 1:
            raise UnsupportedOperator
        return self._each(node, lambda x: x.plus(-zero.item()).times(scale.item()))

    def cast(self, node: Node) -> Layout:
        if node.attrs["to"] != onnx.TensorProto.FLOAT:
            raise UnsupportedOperator
        return self._first(node)

    def reshape(self, node: Node) -> Layout:
        return self._first(node).reshaped(self._shapes[node.output])

    def transpose(self, node: Node) -> Layout | Affinities:
        known, rank = self._known.get(node.inputs[0]), len(self._shapes[node.output])
        order = list(node.attrs.get("perm", reversed(range(rank))))
        if isinstance(known, Affinities) and order == [*range(rank - 2), rank - 1, rank - 2]:
            return replace(known, flipped=not known.flipped)
        return self._first(node).transposed(order)

    def gather(self, node: Node) -> Layout:
        return self._first(node).taken(self._constant(node, 1), node.attrs.get("axis", 0))

    def slice(self, node: Node) -> Layout:
        layout, starts, stops = self._first(node), self._constant(node, 1), self._constant(node, 2)
        axes, steps = self._constant(node, 3, range(len(starts))), self._constant(node, 4, [1] * len(starts))
        for axis, *limits in zip(axes.tolist(), starts.tolist(), stops.tolist(), steps.tolist()):
            every = range(self._shapes[node.inputs[0]][axis])
            if (kept := every[slice(*limits)]) != every:
                layout = layout.taken(np.array(kept), axis)
        return layout

    def concat(self, node: Node) -> Layout:
        layouts = [self._layout(name) for name in node.inputs]
        axis = node.attrs["axis"] % layouts[0].channels.ndim
        if axis in layouts[0].cells or len({(x.cells, x.value.size[:2]) for x in layouts}) > 1:
            raise UnsupportedOperator
        values = [layout.picked(self.builder) for layout in layouts]
        starts = np.cumsum([0, *(value.size[2] for value in values)])
        channels = [x.holding(value).channels + start for x, value, start in zip(layouts, values, starts)]
        return Layout(self.builder.concatenate(values), np.concatenate(channels, axis), layouts[0].cells)

    def conv(self, node: Node) -> Layout:
        weights, scale = self._dequantised(node, 1)
        if weights.ndim != 4:
            raise UnsupportedOperator
        bias, bias_scale = self._dequantised(node, 2, np.zeros(1))
        window = {name: _pair(node, name, 1) for name in ("strides", "dilations")} | {"pads": _pads(node)}
        result = self._convolved(self._map(node), weights, self._size(node), node.attrs.get("group", 1), **window)
        return Layout.of(result.times(scale).plus(bias * bias_scale))

    def _dequantised(self, node: Node, index: int, default: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """A constant input, and its scale for each output channel."""
        source = self._producers.get("".join(node.inputs[index : index + 1]))
        if not source or source.op != "DequantizeLinear":
            return self._constant(node, index, default), np.ones(1)
        codes, scale, zero = self._constant(source, 0), self._constant(source, 1), self._constant(source, 2, 0)
        if zero.any() or (scale.size > 1 and source.attrs.get("axis", 1) != 0):
            raise UnsupportedOperator
        return codes, scale.ravel().astype(np.float64)

    def _convolved(self, x: Value, weights: np.ndarray, size: Size, groups: int = 1, **window: Any) -> Value:
        view, scale = self.builder.scaled(x)
        by_output = np.repeat(scale.reshape(groups, -1), len(weights) // groups, 0)
        if weights.dtype == np.int8 and self.builder.zeros(view) is not None and (by_output == by_output[:, :1]).all():
            return self.builder.operate(p.Conv(view, weights, groups, **window), size).times(by_output[:, 0])
        folded = (weights * by_output[..., None, None]).astype(np.float32)
        return self.builder.operate(p.Conv(view, folded, groups, **window), size)

    def product(self, node: Node) -> Layout | Affinities:
        if layer := products.weights(self._graph, node):
            layout = self._first(node)
            if layout.channels.size != layout.channels.shape[-1] or layout.channels.ndim - 1 in layout.cells:
                raise UnsupportedOperator
            x, (weights, bias) = layout.picked(self.builder), layer
            result = self._convolved(x, weights[..., None, None], (*x.size[:2], len(weights))).plus(bias)
            return Layout(result, np.arange(len(weights)).reshape(*layout.channels.shape[:-1], -1), layout.cells)
        if node.op != "MatMul":
            raise UnsupportedOperator
        first, second = map(self._known.get, node.inputs)
        if isinstance(first, Affinities) and not first.flipped:
            return first.weigh(self.builder, self._layout(node.inputs[1]))
        if isinstance(second, Affinities) and second.flipped:
            return second.weigh(self.builder, self._first(node))
        return Affinities.of(*map(self._layout, node.inputs))

    def softmax(self, node: Node) -> Affinities:
        known, rank = self._known.get(node.inputs[0]), len(self._shapes[node.output])
        if not isinstance(known, Affinities) or known.normalised:
            raise UnsupportedOperator
        if node.attrs.get("axis", -1) % rank != rank - (2 if known.flipped else 1):
            raise UnsupportedOperator
        return replace(known, normalised=True)

    def max_pool(self, node: Node) -> Layout:
        if len(node.attrs["kernel_shape"]) != 2 or _pair(node, "dilations", 1) != (1, 1):
            raise UnsupportedOperator
        x = self._map(node)
        x = x if (x.scale > 0).all() else self.builder.read(self.builder.floats(x))
        window = _pair(node, "kernel_shape", 1), _pair(node, "strides", 1), _pads(node)
        return self._sampled(node, x, lambda view: p.MaxPool(view, *window), copies=True)

    def average_pool(self, node: Node) -> Layout:
        """A sum over each window, divided by the number of cells that count in it."""
        if len(node.attrs["kernel_shape"]) != 2:
            raise UnsupportedOperator
        x, size, kernel = self._map(node), self._size(node), _pair(node, "kernel_shape", 1)
        window = {name: _pair(node, name, 1) for name in ("strides", "dilations")} | {"pads": _pads(node)}
        padding = np.reshape(node.attrs.get("pads", [0] * 4), (2, 2)).sum(0)
        reach = np.multiply(np.subtract(size[:2], 1), window["strides"]) + np.subtract(kernel, 1) * window["dilations"]
        overhangs, counts_padding = (reach >= x.size[:2] + padding).any(), node.attrs.get("count_include_pad")

        def summed(value: Value) -> Value:
            return self._convolved(value, np.ones((size[2], 1, *kernel), np.int8), size, size[2], **window)

        if not overhangs and (counts_padding or not padding.any()):
            return Layout.of(summed(x).times(1 / np.prod(kernel)))
        if counts_padding and padding.any():
            raise UnsupportedOperator
        total, count, like = self.builder.together(summed(x), summed(x.times(0).plus(1)))
        return Layout.of(like.apply(total / count))

    def mean(self, node: Node) -> Layout:
        x = self._map(node)
        if node.op == "ReduceMean" and sorted(self._constant(node, 1, node.attrs.get("axes", [0])) % 4) != [2, 3]:
            raise UnsupportedOperator
        view, scale, offset = self.builder.stored(x)
        result = self.builder.operate(p.Mean(view), (1, 1, x.size[2])).times(scale).plus(offset)
        return Layout.of(result).reshaped(self._shapes[node.output])

    def resize(self, node: Node) -> Layout:
        """ONNX has many rules for where a sample lies, so the node is run on a map of its own coordinates."""
        x, source, mode = self._map(node), node.inputs[0], node.attrs.get("mode", b"nearest")
        plain = mode in (b"nearest", b"linear") and not node.attrs.get("antialias")
        cropping = node.attrs.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
        if not plain or cropping or self._graph.variables(node) != [source] or self._size(node)[2] != x.size[2]:
            raise UnsupportedOperator
        shape = self._shapes[source]
        run = unoptimised(self._graph.part({source: shape}, [node.output]))
        rows, columns = (run({source: x})[node.output][0, 0] for x in np.indices(shape, np.float32)[2:])
        # Interpolation in floats may land a hair off the first or the last cell.
        positions = rows[:, 0].clip(0, shape[2] - 1), columns[0].clip(0, shape[3] - 1)
        return self._sampled(node, x, lambda view: p.Resize(view, *positions), copies=mode == b"nearest")

    def _sampled(self, node: Node, x: Value, operation: Callable[[p.View], p.Operation], copies: bool) -> Layout:
        """An operation that a scale and an offset pass through. One that only `copies` values keeps bytes as bytes."""
        view, scale, offset = self.builder.stored(x)
        result, zeros = self.builder.operate(operation(view), self._size(node)), self.builder.zeros(view)
        if copies and zeros is not None:
            result = self.builder.read(self.builder.store(result, zeros))
        return Layout.of(result.times(scale).plus(offset))


def _pair(node: Node, name: str, default: int) -> tuple[int, int]:
    first, second = node.attrs.get(name, (default, default))[:2]
    return int(first), int(second)


def _pads(node: Node) -> tuple[int, int]:
    if node.attrs.get("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID"):
        raise UnsupportedOperator
    return _pair(node, "pads", 0)


_OPERATORS: dict[str, Callable[[Lowering, Node], Layout | Affinities]] = {
    **dict.fromkeys(_ACTIVATIONS, Lowering.activation),
    **dict.fromkeys(_ARITHMETIC, Lowering.arithmetic),
    **dict.fromkeys(("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), Lowering.reshape),
    **dict.fromkeys(("Gemm", "MatMul"), Lowering.product),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), Lowering.mean),
    **dict.fromkeys(("LeakyRelu", "PRelu", "Relu"), Lowering.rectifier),
    "AveragePool": Lowering.average_pool,
    "Cast": Lowering.cast,
    "Clip": Lowering.clip,
    "Concat": Lowering.concat,
    "Conv": Lowering.conv,
    "DequantizeLinear": Lowering.dequantise,
    "Gather": Lowering.gather,
    "MaxPool": Lowering.max_pool,
    "QuantizeLinear": Lowering.quantise,
    "Resize": Lowering.resize,
    "Slice": Lowering.slice,
    "Softmax": Lowering.softmax,
    "Softplus": Lowering.softplus,
    "Tanh": Lowering.tanh,
    "Transpose": Lowering.transpose,
}
