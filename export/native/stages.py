"""Fusing elementwise work into stages.

A map stays a formula for as long as it can. It is stored only when an operation has to read it, and then by the stage
whose result it was computed from.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Iterable, Sequence, cast

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.checker import MAX_STAGE_STEPS, MAX_STORES
from edgewright.compiler.expressions import RESULT, Expr, load, walk

Size = tuple[int, int, int]
"""Height, width and channels."""

# A longer formula is stored before more is added to it, so that a stage's stores together stay within their limit.
_LONG_FORMULA = MAX_STAGE_STEPS // 3

# NumPy's own types do not allow for formulas.
maximum, minimum = (cast(Callable[[Any, Any], Expr], function) for function in (np.maximum, np.minimum))


class UnsupportedOperator(Exception):
    """The compiler has no such operator, or not this form of it."""

    def __init__(self, op: str = "", node: str = "") -> None:
        super().__init__(op, node)
        self.op, self.node = op, node


@dataclass(eq=False)
class OpenStage:
    """A stage that may still gain stores."""

    name: str
    operation: p.Operation | None
    needs: set[OpenStage]
    stores: list[p.Store] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Value:
    """A map: `base * scale + offset`, with a scale and an offset for each channel."""

    base: Expr
    size: Size
    scale: np.ndarray
    offset: np.ndarray
    stage: OpenStage | None = None
    """The one whose result `base` reads, if any."""
    rectified: tuple[Value, float] | None = None
    """If `base` is a leaky ReLU: its argument and slope. A positive scale then moves inside, where it is free."""

    @classmethod
    def of(cls, base: Expr, size: Size, stage: OpenStage | None = None) -> Value:
        return cls(base, size, np.ones(size[2]), np.zeros(size[2]), stage)

    @property
    def view(self) -> p.View | None:
        """Where `base` is stored, if it is."""
        return self.base.value if self.base.op == "load" else None

    def times(self, factor: Any) -> Value:
        return replace(self, scale=self.scale * factor, offset=self.offset * factor)

    def plus(self, shift: Any) -> Value:
        return replace(self, offset=self.offset + shift)

    def apply(self, base: Expr) -> Value:
        """A map of the same size and stage, from a formula of this one's."""
        return Value.of(base, self.size, self.stage)

    def leaky(self, slope: float) -> Value:
        """The larger of x and slope * x."""
        x = self.formula
        return replace(self.apply(maximum(x, x * slope if slope else 0)), rectified=(self, slope))

    @functools.cached_property
    def formula(self) -> Expr:
        x = self.base
        if (self.scale != 1).any():
            if self.rectified and (self.scale > 0).all():
                x = self.rectified[0].times(self.scale).leaky(self.rectified[1]).base
            else:
                x = x * _compact(self.scale)
        return x + _compact(self.offset) if self.offset.any() else x


class Builder:
    """Collects the tensors and stages of one program."""

    def __init__(self, height: int, width: int) -> None:
        self.tensors = [p.Tensor(height, width, 3, np.zeros(3, np.uint8))]
        self.name = ""
        """What new stages are called."""
        self._stages: list[OpenStage] = []
        self._writers: dict[int, OpenStage] = {}
        self._floats: dict[tuple[OpenStage | None, Expr], p.View] = {}

    def read(self, view: p.View) -> Value:
        return Value.of(load(view), (*p.size(self.tensors, view), p.channels(view)))

    def zeros(self, view: p.View) -> np.ndarray | None:
        """The zero point of each channel, if they are all bytes."""
        parts = [(self.tensors[index].zero, start, stop) for index, start, stop in view]
        found = [zero[start:stop] for zero, start, stop in parts if zero is not None]
        return np.concatenate(found) if len(found) == len(parts) else None

    def operate(self, operation: p.Operation, size: Size) -> Value:
        """The result of a new stage."""
        return Value.of(RESULT, size, self._new_stage(operation, p.sources(operation)))

    def store(self, value: Value, zero: np.ndarray | None = None) -> p.View:
        """Write a value to a new tensor: of bytes if there are zero points, and otherwise of floats."""
        if zero is not None and not zero.any() and value.rectified and not value.offset.any():
            argument, slope = value.rectified
            if slope == 0 and (value.scale > 0).all():
                # Bytes stop at 0 anyway.
                value = argument.times(value.scale)
        stage = value.stage or self._new_stage(None, _loads(value.formula))
        if len(stage.stores) == MAX_STORES:
            raise UnsupportedOperator
        index = len(self.tensors)
        self.tensors.append(p.Tensor(*value.size, zero))
        stage.stores.append(p.Store(index, value.formula))
        self._writers[index] = stage
        return (p.Part(index, 0, value.size[2]),)

    def floats(self, value: Value) -> p.View:
        """A view that holds just this value, as floats."""
        view = value.formula.value if value.formula.op == "load" else ()
        if view and all(self.tensors[part.tensor].zero is None for part in view):
            return view
        key = value.stage, value.formula
        if key not in self._floats:
            self._floats[key] = self.store(value)
        return self._floats[key]

    def stored(self, value: Value) -> tuple[p.View, np.ndarray, np.ndarray]:
        """A view, and the scale and offset that turn it into this value."""
        if value.view:
            return value.view, value.scale, value.offset
        return self.floats(value), np.ones(value.size[2]), np.zeros(value.size[2])

    def scaled(self, value: Value) -> tuple[p.View, np.ndarray]:
        """As `stored`, for an operation whose padding must stand for 0."""
        if value.view and not value.offset.any():
            return value.view, value.scale
        return self.floats(value), np.ones(value.size[2])

    def pick(self, value: Value, channels: np.ndarray) -> Value:
        """These channels of a map, in this order."""
        if np.array_equal(channels, np.arange(value.size[2])):
            return value
        view, scale, offset = self.stored(value)
        picks = p.picks(view)
        return self.read(as_view(picks[index] for index in channels)).times(scale[channels]).plus(offset[channels])

    def concatenate(self, values: Sequence[Value]) -> Value:
        views, scales, offsets = zip(*map(self.stored, values))
        view = as_view(pick for view in views for pick in p.picks(view))
        return self.read(view).times(np.concatenate(scales)).plus(np.concatenate(offsets))

    def together(self, first: Value, second: Value) -> tuple[Expr, Expr, Value]:
        """Formulas for two maps that one stage can compute, and a value that has that stage and the larger size."""
        values = [self._loaded(x) if len(walk([x.formula])) > _LONG_FORMULA else x for x in (first, second)]
        size = max(first.size, second.size)
        # A map of one cell, such as a gate, is computed once and then loaded for every cell.
        values = [x if x.size == size else self.read(self.floats(x)) for x in values]
        stages = [x.stage for x in values if x.stage]
        host = max(stages, key=self._stages.index, default=None)
        values = [x if x.stage in (None, host) else self._loaded(x) for x in values]
        needs = self._writers_of(view for x in values for view in _loads(x.formula))
        if host and host in _ancestors(needs):
            # The other map is computed from what this stage stores, so it comes too late to be fused.
            values, host = [self._loaded(x) if x.stage else x for x in values], None
        elif host:
            host.needs |= needs
        return values[0].formula, values[1].formula, Value.of(RESULT, size, host)

    def finish(self) -> tuple[tuple[p.Tensor, ...], tuple[p.Stage, ...]]:
        """The tensors, and the stages in an order in which each follows those that it reads."""
        ordered: dict[OpenStage, None] = {}
        pending = self._stages[::-1]
        while pending:
            waiting = sorted(pending[-1].needs - ordered.keys(), key=self._stages.index, reverse=True)
            if waiting:
                pending += waiting
            else:
                ordered[pending.pop()] = None
        stages = (p.Stage(stage.name, stage.operation, tuple(stage.stores)) for stage in ordered if stage.stores)
        return tuple(self.tensors), tuple(stages)

    def _loaded(self, value: Value) -> Value:
        return self.read(self.floats(value))

    def _new_stage(self, operation: p.Operation | None, views: Iterable[p.View]) -> OpenStage:
        self._stages.append(OpenStage(self.name, operation, self._writers_of(views)))
        return self._stages[-1]

    def _writers_of(self, views: Iterable[p.View]) -> set[OpenStage]:
        return {self._writers[part.tensor] for view in views for part in view if part.tensor != p.IMAGE}


def as_view(picks: Iterable[tuple[int, int]]) -> p.View:
    """The fewest parts that hold these pairs of a tensor and a channel."""
    runs = itertools.groupby(enumerate(picks), lambda item: (item[1][0], item[1][1] - item[0]))
    spans = ([pick for _, pick in run] for _, run in runs)
    return tuple(p.Part(span[0][0], span[0][1], span[-1][1] + 1) for span in spans)


def _loads(formula: Expr) -> list[p.View]:
    return [node.value for node in walk([formula]) if node.op == "load"]


def _ancestors(stages: set[OpenStage]) -> set[OpenStage]:
    """These stages, and all that have to run before them."""
    found, pending = set(stages), list(stages)
    while pending:
        new = pending.pop().needs - found
        found |= new
        pending += new
    return found


def _compact(values: np.ndarray) -> np.ndarray:
    """One number, if all channels have the same."""
    return values[:1] if (values == values[0]).all() else values
