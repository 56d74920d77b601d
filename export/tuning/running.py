"""Running a `Graph` in torch, so that gradients pass through it. Rounding passes them straight through."""

from __future__ import annotations

import functools
from typing import Any, Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgewright.export.graph.core import Graph, Node
from edgewright.export.graph.execute import unoptimised


class Runner:
    """Runs one graph on torch tensors."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._constants = {name: torch.tensor(value) for name, value in graph.constants.items()}
        self._fallbacks: dict[Node, Callable[..., dict[str, np.ndarray]]] = {}

    def __call__(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Every tensor of the graph. `given` has its inputs, and may stand in for constants."""
        values = {**self._constants, **given}
        for node in self._graph.nodes:
            inputs = [values[name] if name else None for name in node.inputs]
            results = _OPERATORS[node.op](*inputs, **node.attrs) if node.op in _OPERATORS else NotImplemented
            if results is NotImplemented:
                results = self._without_gradient(node, values)
            values.update(zip(node.outputs, [results] if isinstance(results, Tensor) else results))
        return values

    def _without_gradient(self, node: Node, values: Mapping[str, Tensor]) -> list[Tensor]:
        """Run an operator that has no torch form in ONNX Runtime. Layers before it learn only along other paths."""
        arrays = {name: values[name].detach().numpy() for name in self._graph.variables(node)}
        if node not in self._fallbacks:
            inputs = {name: ((None,) * value.ndim, value.dtype) for name, value in arrays.items()}
            self._fallbacks[node] = unoptimised(
                Graph([node], self._graph.constants, inputs, node.outputs, self._graph.opset)
            )
        return list(map(torch.from_numpy, self._fallbacks[node](arrays).values()))


def rounded(x: Tensor) -> Tensor:
    """Round a fresh tensor in place, unseen by autograd."""
    x.data.round_()
    return x


def _quantise(x: Tensor, scale: Tensor, zero: Tensor, **_: Any) -> Any:
    """Gives the codes less the zero point, as floats. What is clipped gets no gradient."""
    if scale.ndim:
        return NotImplemented
    limits = torch.iinfo(zero.dtype)
    return rounded(functional.hardtanh(x / scale, limits.min - int(zero), limits.max - int(zero)))


def _dequantise(x: Tensor, scale: Tensor, zero: Tensor, **_: Any) -> Any:
    if scale.ndim:
        return NotImplemented
    return (x if x.is_floating_point() else x.float() - zero) * scale


def _padded(x: Tensor, pads: list[int], value: float = 0.0) -> tuple[Tensor, Any]:
    """Torch's layers take only even padding. Returns the map, and the padding that is left to them."""
    top, left, bottom, right = pads
    if (top, left) == (bottom, right):
        return x, (top, left)
    return functional.pad(x, (left, right, top, bottom), value=value), 0


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **attrs: Any) -> Any:
    if x.ndim != 4 or attrs.get("auto_pad", b"NOTSET") != b"NOTSET":
        return NotImplemented
    x, padding = _padded(x, attrs.get("pads", [0] * 4))
    strides, dilations = attrs.get("strides", 1), attrs.get("dilations", 1)
    return functional.conv2d(x, weight, bias, strides, padding, dilations, attrs.get("group", 1))


def _conv_transpose(x: Tensor, weight: Tensor, bias: Tensor | None = None, **attrs: Any) -> Any:
    pads = attrs.get("pads", [0] * 4)
    if x.ndim != 4 or pads[:2] != pads[2:] or "output_shape" in attrs or attrs.get("auto_pad", b"NOTSET") != b"NOTSET":
        return NotImplemented
    geometry = attrs.get("strides", 1), pads[:2], attrs.get("output_padding", 0)
    return functional.conv_transpose2d(x, weight, bias, *geometry, attrs.get("group", 1), attrs.get("dilations", 1))


def _pool(x: Tensor, mean: bool, **attrs: Any) -> Any:
    kernel, pads = attrs["kernel_shape"], attrs.get("pads", [0] * 4)
    uneven, counted = pads[:2] != pads[2:], bool(attrs.get("count_include_pad"))
    if x.ndim != 4 or attrs.get("auto_pad", b"NOTSET") != b"NOTSET" or (mean and uneven and not counted):
        return NotImplemented
    x, padding = _padded(x, pads, 0.0 if mean else -np.inf)
    strides, ceil = attrs.get("strides", 1), bool(attrs.get("ceil_mode"))
    if mean:
        return functional.avg_pool2d(x, kernel, strides, padding, ceil, counted)
    return functional.max_pool2d(x, kernel, strides, padding, attrs.get("dilations", 1), ceil)


def _resize(x: Tensor, _: Any, factors: Any = None, sizes: Tensor | None = None, **attrs: Any) -> Any:
    if x.ndim != 4 or "axes" in attrs:
        return NotImplemented
    size = (torch.tensor(x.shape) * factors if sizes is None else sizes).long().tolist()[2:]
    mode, grid = attrs.get("mode", b"nearest"), attrs.get("coordinate_transformation_mode", b"half_pixel")
    if mode == b"linear" and grid in (b"half_pixel", b"pytorch_half_pixel", b"align_corners"):
        return functional.interpolate(x, size, mode="bilinear", align_corners=grid == b"align_corners")
    floors = grid == b"asymmetric" and attrs.get("nearest_mode") == b"floor"
    centres = grid == b"half_pixel" and not any(new % old for new, old in zip(size, x.shape[2:]))
    return functional.interpolate(x, size) if mode == b"nearest" and (floors or centres) else NotImplemented


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Any:
    if steps is not None and steps.min() < 0:
        return NotImplemented
    index = [slice(None)] * x.ndim
    for k, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
        index[axis] = slice(int(starts[k]), int(ends[k]), 1 if steps is None else int(steps[k]))
    return x[tuple(index)]


def _pad(x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Any = None, mode: bytes = b"constant") -> Any:
    if mode != b"constant" or axes is not None:
        return NotImplemented
    return functional.pad(x, pads.reshape(2, -1).T.flip(0).flatten().tolist(), value=float(value or 0))


def _reduce(how: Callable[..., Tensor], x: Tensor, axes: Any = None, keepdims: int = 1, **_: Any) -> Tensor:
    return how(x, list(range(x.ndim)) if axes is None else list(map(int, axes)), bool(keepdims))


def _gemm(a: Tensor, b: Tensor, c: Any = 0, alpha: float = 1, beta: float = 1, **attrs: Any) -> Tensor:
    return alpha * (a.T if attrs.get("transA") else a) @ (b.T if attrs.get("transB") else b) + beta * c


def _layer_norm(x: Tensor, scale: Tensor, bias: Any = 0, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], eps=epsilon) * scale + bias


def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    by_channel = x.ndim == 4 and slope.shape[-3:] == (slope.numel(), 1, 1)
    return functional.prelu(x, slope.flatten()) if by_channel else torch.where(x < 0, x * slope, x)


def _gather(x: Tensor, indexes: Tensor, axis: int = 0) -> Tensor:
    index: Any = (*[slice(None)] * (axis % x.ndim), indexes.long())
    return x[index]


def _gather_elements(x: Tensor, indexes: Tensor, axis: int = 0) -> Tensor:
    return x.gather(axis, indexes.long() % x.shape[axis])


def _grid_sample(x: Tensor, grid: Tensor, mode: bytes = b"linear", **attrs: Any) -> Any:
    if b"linear" not in mode:
        return NotImplemented
    padding = attrs.get("padding_mode", b"zeros").decode()
    return functional.grid_sample(x, grid, "bilinear", padding, bool(attrs.get("align_corners")))


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), axes.tolist()).shape)


_NAMED_AS_IN_TORCH = "Abs Add Erf Exp Log MatMul Mul Neg Pow Reciprocal Relu Sigmoid Sqrt Sub Tanh Where"
# Each takes a node's inputs and attributes. NotImplemented leaves a rare case to ONNX Runtime.
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{op: getattr(torch, op.lower()) for op in _NAMED_AS_IN_TORCH.split()},
    **{op: getattr(functional, op.lower()) for op in ("Elu", "HardSwish", "Mish", "Softplus")},
    "AveragePool": functools.partial(_pool, mean=True),
    "Clip": lambda x, low=None, high=None: x if low is None and high is None else x.clamp(low, high),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DequantizeLinear": _dequantise,
    "Div": lambda a, b: a / b if a.is_floating_point() else NotImplemented,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Gelu": lambda x, approximate=b"none": functional.gelu(x, approximate=approximate.decode()),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), True),
    "GridSample": _grid_sample,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: functional.hardtanh(x * alpha + beta, 0, 1),
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, a, b, epsilon=1e-5: functional.instance_norm(x, weight=a, bias=b, eps=epsilon),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Max": lambda *parts: functools.reduce(torch.maximum, parts),
    "MaxPool": functools.partial(_pool, mean=False),
    "Min": lambda *parts: functools.reduce(torch.minimum, parts),
    "PRelu": _prelu,
    "Pad": _pad,
    "QuantizeLinear": _quantise,
    "ReduceMax": functools.partial(_reduce, torch.amax),
    "ReduceMean": functools.partial(_reduce, torch.mean),
    "ReduceSum": functools.partial(_reduce, torch.sum),
    "Reshape": lambda x, shape, **_: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())]),
    "Resize": _resize,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": lambda x, sizes=None, axis=0, **_: NotImplemented if sizes is None else x.split(sizes.tolist(), axis),
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "Transpose": lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Unsqueeze": _unsqueeze,
}
