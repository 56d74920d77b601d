"""Elementwise formulas, such as the scale, activation and residual after a convolution.

Build them with Python's operators and NumPy's functions: `silu(RESULT * scale + bias) + load(view) * 0.1`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Iterable, Sequence

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-x, 80)))


UNARY: dict[str, Callable[..., np.ndarray]] = {
    "exp": np.exp,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "rint": np.rint,
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
}
BINARY: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "power": np.power,
}
"""The base of a power must not be negative, unless the exponent is the constant 2."""


@dataclass(frozen=True, eq=False, repr=False)
class Expr(NDArrayOperatorsMixin):
    """One step of a formula: an operation of `UNARY` or `BINARY` on `args`, or a leaf, which may have a `value`."""

    op: str
    args: tuple[Expr, ...] = ()
    value: Any = None

    # NumPy's mixin would compare elementwise, but formulas are keys by identity.
    __eq__ = object.__eq__
    __ne__ = object.__ne__
    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Expr:
        op = "divide" if ufunc is np.true_divide else ufunc.__name__
        if op == "negative":
            return self * -1
        if method != "__call__" or (op not in UNARY and op not in BINARY):
            return NotImplemented
        return Expr(op, tuple(x if isinstance(x, Expr) else constant(x) for x in operands))


RESULT = Expr("result")
"""In a stage: what its operation gives."""
BEST = Expr("best")
"""In a decoder: the row's highest class logit."""


def constant(value: Any) -> Expr:
    """One number, or in a stage one for each channel."""
    return Expr("constant", value=np.array(value, np.float32).reshape(-1))


def load(view: Sequence[Any]) -> Expr:
    """In a stage: the same cell and channel of a view. A view of one cell serves every cell."""
    return Expr("load", value=tuple(view))


def column(source: str, index: int) -> Expr:
    """In a decoder: one number of the row's `box`, `classes` or `priors`."""
    return Expr(source, value=index)


def sigmoid(x: Expr) -> Expr:
    return Expr("sigmoid", (x,))


def silu(x: Expr) -> Expr:
    """x * sigmoid(x). Compiled code is within 0.003 of it on the way to bytes, and exact on the way to floats."""
    return Expr("silu", (x,))


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every step of these formulas once, each after its arguments."""
    ordered: dict[Expr, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            ordered[node] = None
        elif node not in ordered:
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))
    return list(ordered)


def evaluate(roots: Sequence[Expr], leaf: Callable[[Expr], np.ndarray]) -> list[np.ndarray]:
    """The formulas' values in NumPy. `leaf` gives the value of each leaf that is not a constant."""
    values: dict[Expr, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for node in walk(roots):
            if node.args:
                function = UNARY.get(node.op) or BINARY[node.op]
                values[node] = function(*(values[arg] for arg in node.args))
            else:
                values[node] = node.value if node.op == "constant" else leaf(node)
    return [values[root] for root in roots]
