"""The operations of formulas, on vectors of floats."""

from __future__ import annotations

import functools
import math
from typing import Callable, Sequence

import numpy as np

from edgewright.compiler.cpus import Cpu
from edgewright.compiler.expressions import Expr, walk
from edgewright.compiler.ir import F32, Value

_SILU_RANGE = 9.0
"""Beyond this magnitude, SiLU is within 0.0012 of ReLU."""
_MANTISSA_BITS = 23


def emit(cpu: Cpu, roots: Sequence[Expr], leaf: Callable[[Expr], Value]) -> list[Value]:
    """The values of formulas. `leaf` gives those of their leaves."""
    values: dict[Expr, Value] = {}
    for node in walk(roots):
        values[node] = _apply(cpu, node, [values[arg] for arg in node.args]) if node.args else leaf(node)
    return [values[root] for root in roots]


def _apply(cpu: Cpu, node: Expr, args: Sequence[Value]) -> Value:
    if node.op == "silu_table":
        return _silu_table(cpu, args[0])
    if node.op == "power" and node.args[1].op == "constant" and (node.args[1].value == 2).all():
        return args[0] * args[0]
    if node.op in ("sqrt", "rint"):
        return args[0].function.intrinsic(node.op, args[0])
    operations: dict[str, Callable[..., Value]] = {
        "add": lambda x, y: x + y,
        "subtract": lambda x, y: x - y,
        "multiply": lambda x, y: x * y,
        "divide": lambda x, y: x / y,
        "minimum": Value.minimum,
        "maximum": Value.maximum,
        "fma": fma,
        "exp": lambda x: exp(cpu, x),
        "sigmoid": lambda x: 1 / (exp(cpu, x * -1) + 1),
        "silu": lambda x: x / (exp(cpu, x * -1) + 1),
        "tanh": lambda x: 1 - 2 / (exp(cpu, x + x) + 1),
        "power": lambda x, y: exp(cpu, _log(cpu, x) * y),
    }
    return operations[node.op](*args)


def fma(x: Value, factor: Value | float, term: Value | float) -> Value:
    return x.function.intrinsic("fma", x, factor, term)


def _polynomial(x: Value, coefficients: Sequence[Value | float]) -> Value:
    """The highest power comes first."""
    total = x.function.value(coefficients[0], x.type)
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def exp(cpu: Cpu, x: Value) -> Value:
    """Good to a few parts in a million. It levels off where float32 would overflow or underflow."""
    exponent = (x * math.log2(math.e)).minimum(127).maximum(-125)
    whole = cpu.round(exponent)
    series = [math.log(2) ** power / math.factorial(power) for power in range(6, -1, -1)]
    fraction = _polynomial(exponent - whole.cast("sitofp", F32), series)
    return (fraction.view(cpu.integers) + (whole << _MANTISSA_BITS)).view(cpu.floats)


def _log(cpu: Cpu, x: Value) -> Value:
    bits = x.view(cpu.integers)
    # This leaves a mantissa between √½ and √2, where the series converges fastest.
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> _MANTISSA_BITS
    mantissa = (bits - (exponent << _MANTISSA_BITS)).view(cpu.floats)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / 7, 2 / 5, 2 / 3, 2])
    return (x > 0).select(fma(exponent.cast("sitofp", F32), math.log(2), series * ratio), -1e30)


def silu_scale(cpu: Cpu) -> float:
    """How many segments of the table span one unit."""
    return cpu.table_size / _SILU_RANGE


def _silu_table(cpu: Cpu, x: Value) -> Value:
    """SiLU is ReLU plus a small dip that depends only on |x|. The dip is a polynomial in each segment of a table."""
    magnitude = cpu.magnitude(x, cpu.table_size - 1e-3)
    segment = magnitude.cast("fptosi", "i32")
    coefficients = [cpu.lookup(table, segment) for table in _dip_tables(cpu.table_size, silu_scale(cpu))]
    return x.maximum(0) + _polynomial(magnitude, coefficients)


@functools.lru_cache(None)
def _dip_tables(segments: int, scale: float) -> list[list[float]]:
    degree = 1 if segments >= 32 else 2
    # Chebyshev's nodes keep the largest error small.
    nodes = 0.5 + 0.5 * np.cos(np.pi * (np.arange(16) + 0.5) / 16)
    points = [segment + nodes for segment in range(segments)]
    return np.transpose([np.polyfit(x, -x / (1 + np.exp(x / scale)), degree) for x in points]).tolist()
