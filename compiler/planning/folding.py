"""Shortens a stage's formulas, by folding runs of constant factors and terms into single multiply-adds.

A factor is pushed down into a formula until something absorbs it. So `relu(RESULT * a + b) / scale`, stored as bytes,
becomes one multiply-add and at most one maximum.
"""

from __future__ import annotations

from collections import Counter
from typing import Callable, Sequence, Union

import numpy as np

from edgewright.compiler.expressions import Expr, constant, evaluate, walk

_ONE, _ZERO = np.ones(1), np.zeros(1)
_Term = Union[np.ndarray, Expr]


class Folder:
    """Its results may hold the operations `fma` and `silu_table`, and their loads give bytes as they are stored."""

    def __init__(
        self, roots: Sequence[Expr], zero_of: Callable[[Expr], np.ndarray | None], table_scale: float | None
    ) -> None:
        """`zero_of` gives the zero points of a load. With `table_scale` s, `silu_table(s * x)` is `s * silu(x)`."""
        nodes = walk(roots)
        self._zero_of, self._table_scale = zero_of, table_scale
        self._uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        self._plain: dict[Expr, Expr] = {}
        self._constants: dict[Expr, np.ndarray] = {}
        for node in nodes:
            if node.op == "constant" or (node.args and all(arg in self._constants for arg in node.args)):
                self._constants[node] = evaluate([node], lambda _: _ZERO)[0].astype(np.float64)

    def floats(self, root: Expr) -> Expr:
        return self._scaled(root, _ONE, _ZERO)

    def bytes(self, root: Expr, zero: np.ndarray) -> Expr:
        """`root + zero`, without the outer bounds that clipping to a byte makes needless."""
        node = self._scaled(root, _ONE, zero.astype(np.float64))
        bounds: list[Expr] = []
        while node.op in ("minimum", "maximum") and node.args[1].op == "constant":
            node, bounds = node.args[0], [node, *bounds]
        for bound in bounds:
            limit = bound.args[1].value
            if not (limit <= 0 if bound.op == "maximum" else limit >= 255).all():
                node = Expr(bound.op, (node, bound.args[1]))
        return node

    def _scaled(self, node: Expr, factor: np.ndarray, term: _Term, shared: bool = False) -> Expr:
        """node * factor + term. Only cheap steps are repeated for each reader of a `shared` formula."""
        if node in self._constants:
            return _sum(constant(self._constants[node] * factor), term)
        if node.op == "load" and (zero := self._zero_of(node)) is not None:
            return _fma(node, factor, _shifted(term, -factor * zero))
        shared = shared or self._uses[node] > 1
        known = [self._constants.get(arg) for arg in node.args]
        if node.op in ("add", "subtract"):
            factors = (factor, factor if node.op == "add" else -factor)
            for this, other in ((0, 1), (1, 0)):
                if (value := known[other]) is not None:
                    return self._scaled(node.args[this], factors[this], _shifted(term, value * factors[other]), shared)
            if not shared:
                return self._added(node.args, factors, term)
        if node.op == "divide" and known[1] is not None and known[1].all():
            return self._scaled(node.args[0], factor / known[1], term, shared)
        for this, other in ((0, 1), (1, 0)) if len(known) == 2 else ():
            if (value := known[other]) is None:
                continue
            if node.op == "multiply":
                return self._scaled(node.args[this], factor * value, term, shared)
            if node.op in ("minimum", "maximum") and not shared and (factor > 0).all() and not isinstance(term, Expr):
                return Expr(node.op, (self._scaled(node.args[this], factor, term), constant(value * factor + term)))
        if node.op == "multiply" and not shared:
            left, right = self._scaled(node.args[0], factor, _ZERO), self.floats(node.args[1])
            return Expr("fma", (left, right, term if isinstance(term, Expr) else constant(term)))
        if node.op == "silu" and self._table_scale is not None:
            if node not in self._plain:
                self._plain[node] = Expr("silu_table", (self._scaled(node.args[0], _ONE * self._table_scale, _ZERO),))
            return _fma(self._plain[node], factor / self._table_scale, term)
        if node not in self._plain:
            self._plain[node] = Expr(node.op, tuple(map(self.floats, node.args))) if node.args else node
        return _fma(self._plain[node], factor, term)

    def _added(self, args: Sequence[Expr], factors: Sequence[np.ndarray], term: _Term) -> Expr:
        """One side becomes the other's term. A side with a load goes first, since its zero point needs a constant."""
        first = int(any(node.op == "load" for node in walk(args[1:])))
        return self._scaled(args[1 - first], factors[1 - first], self._scaled(args[first], factors[first], term))


def _shifted(term: _Term, amount: np.ndarray) -> _Term:
    return _plus(term, amount) if isinstance(term, Expr) else term + amount


def _plus(term: Expr, amount: np.ndarray) -> Expr:
    """A formula plus a constant, which joins the constant at the end of its multiply-adds if there is one."""
    if term.op == "fma":
        inner = term.args[2]
        moved = constant(inner.value + amount) if inner.op == "constant" else _plus(inner, amount)
        return Expr("fma", (*term.args[:2], moved))
    return _sum(term, amount)


def _sum(node: Expr, term: _Term) -> Expr:
    return node + term if isinstance(term, Expr) or term.any() else node


def _fma(node: Expr, factor: np.ndarray, term: _Term) -> Expr:
    if (factor == 1).all():
        return _sum(node, term)
    return Expr("fma", (node, constant(factor), term if isinstance(term, Expr) else constant(term)))
