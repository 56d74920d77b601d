"""Tensors of a graph that behave as NumPy arrays, so that the runtime's own formulas can be written into a graph."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper

from edgewright.export.graph.core import Graph, Shape

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "true_divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "exp": "Exp",
    "tanh": "Tanh",
    "minimum": "Min",
    "maximum": "Max",
}


class Traced(NDArrayOperatorsMixin):
    """A tensor of a graph. Each operation adds nodes, whose names start with `prefix`. Constants take its type."""

    def __init__(self, graph: Graph, name: str, shape: Shape, dtype: Any = np.float32, prefix: str = "") -> None:
        self.graph = graph
        self.name = name
        self.shape = tuple(shape)
        self.dtype = dtype
        self._prefix = prefix

    def apply(self, op: str, *others: str, shape: Shape | None = None, **attrs: Any) -> Traced:
        """Add any operator, with this tensor as its first input. Give `shape` if the result has another."""
        return self._node(op, [self.name, *others], self.shape if shape is None else shape, **attrs)

    def named(self, name: str) -> str:
        """Rename a result that nothing reads yet."""
        node = self.graph.producers()[self.name]
        node.outputs[node.outputs.index(self.name)] = name
        return name

    def astype(self, dtype: Any) -> Traced:
        """The tensor in another type, by a Cast if one is needed."""
        if np.dtype(dtype) == self.dtype:
            return self
        result = self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        result.dtype = dtype
        return result

    def reshape(self, *sizes: int) -> Traced:
        """The tensor in another shape, by a Reshape if one is needed."""
        shape = self._like().reshape(sizes).shape
        return self if shape == self.shape else self.apply("Reshape", self._integers(shape), shape=shape)

    def reduce(self, op: str, axes: list[int], keepdims: bool) -> Traced:
        """Add a reduction such as `ReduceMax` over these axes."""
        self.graph.reduce(op, self.name, axes)
        name = self.graph.nodes[-1].outputs[0] = self.graph.fresh(self._prefix + op.lower())
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shape)]
        result = Traced(self.graph, name, tuple(shape), self.dtype, self._prefix)
        return result if keepdims else result.reshape(*np.delete(shape, axes))

    def max(self, axis: int, keepdims: bool = False) -> Traced:
        """The maximum along an axis."""
        return self.reduce("ReduceMax", [axis], keepdims)

    def sum(self, axis: int, keepdims: bool = False) -> Traced:
        """The sum along an axis."""
        return self.reduce("ReduceSum", [axis], keepdims)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: tuple[Any, ...]) -> Any:
        result = self
        for axis, item in enumerate(item for item in index if item is not None):
            positions = range(self.shape[axis])
            kept = positions[item] if isinstance(item, slice) else range(positions[item], positions[item] + 1)
            if len(kept) < self.shape[axis]:
                shape = (*result.shape[:axis], len(kept), *result.shape[axis + 1 :])
                limits = (self._integers([x]) for x in (kept.start, kept.stop, axis, kept.step))
                result = result.apply("Slice", *limits, shape=shape)
        return result.reshape(*self._like()[index].shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Traced:
        if ufunc is np.matmul:
            # Only with a vector, which is all that the formulas need.
            return (operands[0] * operands[1]).sum(len(self.shape) - 1)
        shape = np.broadcast_shapes(*(x.shape if isinstance(x, Traced) else np.shape(x) for x in operands))
        return self._node(_OPERATORS[ufunc.__name__], list(map(self._name, operands)), shape)

    def __array_function__(self, function: Any, _: Any, arguments: Any, __: Any) -> Traced:
        if function is not np.concatenate:
            return NotImplemented
        parts, axis = arguments
        shape = (*self.shape[:axis], sum(part.shape[axis] for part in parts), *self.shape[axis + 1 :])
        return self._node("Concat", list(map(self._name, parts)), shape, axis=axis)

    def _node(self, op: str, inputs: list[str], shape: Shape, **attrs: Any) -> Traced:
        name = self.graph.add(op, inputs, self.graph.fresh(self._prefix + op.lower()), **attrs)
        return Traced(self.graph, name, shape, self.dtype, self._prefix)

    def _name(self, operand: Any) -> str:
        return operand.name if isinstance(operand, Traced) else self.graph.constant(operand, self.dtype)

    def _integers(self, values: Sequence[int]) -> str:
        return self.graph.constant(values, np.int64)

    def _like(self) -> np.ndarray:
        """An array of this shape that takes no memory."""
        return np.broadcast_to(np.False_, self.shape)
