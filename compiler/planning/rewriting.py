"""Rewrites a program's stages as steps, each of which one kernel can run.

Kernels work on blocks of as many channels as a vector has lanes. A view that does not fall on blocks, or has the
wrong type, is first copied into a tensor that does.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.expressions import RESULT, Expr, load, walk
from edgewright.compiler.planning.steps import Copy, Pick, Step, Stores, on_blocks, substitute, whole, zeros


class Rewriter:
    """Collects steps, and the tensors that they add to a program's."""

    def __init__(self, program: p.Program, lanes: int) -> None:
        self.tensors = list(program.tensors)
        self.steps: list[Step] = []
        self._lanes = lanes
        self._name = "outputs"
        self._copies: dict[tuple[p.View, bool], p.View] = {}
        self._doubled: dict[int, p.View] = {}
        """For each tensor that only repeats the cells of a view twice along each axis, that view."""

    def add(self, stage: p.Stage) -> None:
        self._name = stage.name
        nodes = walk(store.value for store in stage.stores)
        leaves = {node: load(self.blocks(node.value)) for node in nodes if node.op == "load"}
        stores = tuple(p.Store(tensor, substitute(value, leaves)) for tensor, value in stage.stores)
        operation = stage.operation
        if operation is None:
            self._append(None, stores)
        elif isinstance(operation, p.Conv):
            operation, stores = self._before_doubling(operation, stores)
            self._append(self._conv(operation), stores)
        elif isinstance(operation, p.Mean):
            # Each thread first averages its own rows, which are in its own cache.
            source = self.blocks(operation.source)
            rows = self._temporary(p.Mean(source), RESULT, (p.size(self.tensors, source)[0], 1, p.channels(source)))
            self._append(p.Mean(rows), stores)
        elif isinstance(operation, p.Resize) and ((operation.rows % 1).any() or (operation.columns % 1).any()):
            self._append(replace(operation, source=self.blocks(operation.source)), stores)
        elif isinstance(operation, p.Attention):
            query, key, value = map(self.floats, p.sources(operation))
            self._plain(p.Attention(query, key, value, operation.heads), None, stores)
        else:
            move = self._move(operation)
            self._plain(move, zeros(self.tensors, move.source), stores)

    def floats(self, view: p.View) -> p.View:
        """A view with the same values, all stored as floats."""
        parts: list[p.Part] = []
        for part in view:
            parts += (part,) if self.tensors[part.tensor].zero is None else self._converted(part, None)
        return tuple(parts)

    def single(self, view: p.View) -> p.View:
        """A view with the same values that is one whole tensor, laid out in blocks."""
        view = self._uniform(view)
        if view == whole(self.tensors, view[0].tensor):
            return view
        if (view, True) not in self._copies:
            shape = (*p.size(self.tensors, view), p.channels(view))
            self._copies[view, True] = self._temporary(Copy(view), RESULT, shape, zeros(self.tensors, view))
        return self._copies[view, True]

    def blocks(self, view: p.View) -> p.View:
        """A view with the same values and one type, each of whose blocks is a block of a tensor."""
        view = self._uniform(view)
        return view if on_blocks(view, self._lanes) else self.single(view)

    def _uniform(self, view: p.View) -> p.View:
        """A view of one type, with neighbouring parts joined, and without the input, whose pixels are packed."""
        parts: list[p.Part] = []
        for part in self.floats(view) if zeros(self.tensors, view) is None else view:
            if part.tensor == p.IMAGE:
                (part,) = self._converted(part, self.tensors[p.IMAGE].zero)
            if parts and (parts[-1].tensor, parts[-1].stop) == (part.tensor, part.start):
                part = part._replace(start=parts.pop().start)
            parts.append(part)
        return tuple(parts)

    def _converted(self, part: p.Part, zero: np.ndarray | None) -> p.View:
        """A part of a copy of its tensor, which has these zero points."""
        view = whole(self.tensors, part.tensor)
        key = (view, zero is not None)
        if key not in self._copies:
            shape = (*p.size(self.tensors, view), p.channels(view))
            self._copies[key] = self._temporary(None, load(view), shape, zero)
        return (part._replace(tensor=self._copies[key][0].tensor),)

    def _before_doubling(self, conv: p.Conv, stores: Stores) -> tuple[p.Conv, Stores]:
        """A 1×1 convolution's sum over upsampled channels is taken before the upsampling, at a quarter of the cost.

        The rest of the convolution then loads that sum from a map of half its size.
        """
        first = self.tensors[stores[0].tensor]
        is_pointwise = conv.weights.shape[2:] == conv.strides == (1, 1) and conv.pads == (0, 0) and conv.groups == 1
        large = next((part.tensor for part in conv.source if part.tensor in self._doubled), None)
        if large is None or not is_pointwise or p.size(self.tensors, conv.source) != (first.height, first.width):
            return conv, stores
        rest, picks = tuple(part for part in conv.source if part.tensor != large), p.picks(conv.source)
        halved = (-(-first.height // 2), -(-first.width // 2))
        if not rest or p.size(self.tensors, self._doubled[large]) != halved:
            return conv, stores
        small = p.picks(self._doubled[large])
        early = tuple(_one_channel(*small[channel]) for tensor, channel in picks if tensor == large)
        is_early = np.array([tensor == large for tensor, _ in picks])
        shape = (*p.size(self.tensors, early), first.channels)
        partial = load(self._temporary(self._conv(p.Conv(early, conv.weights[:, is_early])), RESULT, shape))
        return p.Conv(rest, conv.weights[:, ~is_early]), _with_result(stores, RESULT + partial)

    def _conv(self, conv: p.Conv) -> p.Conv:
        source = conv.source if conv.weights.dtype == np.int8 else self.floats(conv.source)
        if p.is_depthwise(conv):
            return replace(conv, source=self.blocks(source))
        if any(part.tensor != p.IMAGE for part in source):
            source = self._uniform(source)
        outputs, inputs = len(conv.weights) // conv.groups, conv.weights.shape[1]
        weights = np.zeros((len(conv.weights), inputs * conv.groups, *conv.weights.shape[2:]), conv.weights.dtype)
        for group in range(conv.groups):
            rows = slice(group * outputs, (group + 1) * outputs)
            weights[rows, group * inputs : (group + 1) * inputs] = conv.weights[rows]
        return replace(conv, source=source, weights=weights, groups=1)

    def _move(self, operation: p.MaxPool | p.Resize | p.DepthToSpace) -> p.MaxPool | Pick:
        if isinstance(operation, p.MaxPool):
            return replace(operation, source=self.blocks(operation.source))
        if isinstance(operation, p.Resize):
            rows, columns = operation.rows.astype(int), operation.columns.astype(int)
            return Pick(self.blocks(operation.source), rows, columns, 0 * rows, 0 * columns)
        factor, source = operation.factor, operation.source
        depth = p.channels(source) // factor**2
        zero = zeros(self.tensors, source)
        if zero is not None and (zero.reshape(-1, depth) != zero[:depth]).any():
            source = self.floats(source)
        # Each group is padded to whole blocks, with copies of its last channel.
        blocks, picks = -(-depth // self._lanes), p.picks(source)
        order = np.minimum(np.arange(blocks * self._lanes), depth - 1) + depth * np.arange(factor**2)[:, None]
        padded = tuple(_one_channel(*picks[index]) for index in order.ravel())
        (rows, down), (columns, across) = (
            np.divmod(np.arange(n * factor), factor) for n in p.size(self.tensors, source)
        )
        return Pick(self.single(padded), rows, columns, down * factor * blocks, across * blocks)

    def _plain(self, operation: Any, zero: np.ndarray | None, stores: Stores) -> None:
        """Add an operation whose kernel applies no formula. Its result has the zero points `zero`."""
        target = self.tensors[stores[0].tensor]
        zero = None if zero is None else zero[: target.channels]
        same_type = target.zero is zero if zero is None or target.zero is None else (target.zero == zero).all()
        # Attention is not shared out by rows, so it could not be followed by a border.
        if len(stores) == 1 and stores[0].value.op == "result" and same_type and not isinstance(operation, p.Attention):
            self._append(operation, stores)
            if isinstance(operation, Pick) and operation.is_doubling:
                self._doubled[stores[0].tensor] = operation.source
            return
        result = load(self._temporary(operation, RESULT, (target.height, target.width, target.channels), zero))
        self._append(None, _with_result(stores, result))

    def _temporary(
        self, operation: Any, value: Expr, shape: tuple[int, int, int], zero: np.ndarray | None = None
    ) -> p.View:
        self.tensors.append(p.Tensor(*shape, zero))
        self._append(operation, (p.Store(len(self.tensors) - 1, value),))
        return whole(self.tensors, len(self.tensors) - 1)

    def _append(self, operation: Any, stores: Stores) -> None:
        first = self.tensors[stores[0].tensor]
        self.steps.append(Step(self._name, operation, stores, (first.height, first.width, first.channels)))


def _with_result(stores: Stores, result: Expr) -> Stores:
    leaves = {node: result for node in walk(store.value for store in stores) if node.op == "result"}
    return tuple(p.Store(tensor, substitute(value, leaves)) for tensor, value in stores)


def _one_channel(tensor: int, channel: int) -> p.Part:
    return p.Part(tensor, channel, channel + 1)
