"""Refuses a program that does not add up. Compiled code tests no bounds, so its safety rests on this module."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.expressions import BINARY, UNARY, Expr, walk
from edgewright.compiler.program import ProgramError

MAX_STAGES = 4096
MAX_SIDE = 8192
MAX_CHANNELS = 16384
MAX_VALUES = 1 << 30
"""Of all tensors together."""
TOTALS = {"weights": 1 << 28, "parts of views": 1 << 18, "channels of views": 1 << 24, "steps in formulas": 1 << 16}
"""Of all stages together. Weights count as they are laid out: padded, and with groups made dense."""
MAX_MULTIPLY_ADDS = 1 << 42
MAX_WINDOW = 64
"""The side of a kernel or pool with its dilation; also a stride, and a padding."""
MAX_DEPTHWISE_TAPS = 256
MAX_SUM = 65536
"""Products in one sum of bytes. More could overflow 32 bits."""
MAX_STORES = 8
MAX_STAGE_STEPS = 128
MAX_DECODER_STEPS = 32768
MAX_ATTENTION_CELLS = 16384
MAX_LEVELS = 16
MAX_ANCHORS = 64
MAX_ROWS = 1 << 20
MAX_OUTPUTS = 256


def check(program: p.Program) -> None:
    """Raise `ProgramError`, naming the stage and the cause, unless the program is safe to compile and run."""
    _require(isinstance(program, p.Program), "this is not a program")
    _items(program.tensors, p.Tensor, 1, MAX_STAGES * MAX_STORES, "tensors")
    for tensor in program.tensors:
        _check_tensor(tensor)
    values = sum(tensor.height * tensor.width * tensor.channels for tensor in program.tensors)
    _require(values <= MAX_VALUES, f"the tensors hold more than {MAX_VALUES} values")
    image = program.tensors[p.IMAGE]
    _require(image.channels == 3 and image.zero is not None, "the input must be three channels of bytes")

    checker = _Checker(program.tensors)
    _items(program.stages, p.Stage, 1, MAX_STAGES, "stages")
    for index, stage in enumerate(program.stages):
        _require(isinstance(stage.name, str), f"the name of stage {index} is not text")
        try:
            checker.stage(stage)
        except ProgramError as error:
            raise ProgramError(f"stage {index} ({stage.name[:80]!r}): {error}") from None
    results = [program.tensors[stage.stores[0].tensor] for stage in program.stages]
    work = sum(p.multiply_adds(stage.operation, x.height * x.width) for stage, x in zip(program.stages, results))
    _require(work <= MAX_MULTIPLY_ADDS, f"a frame takes more than {MAX_MULTIPLY_ADDS} multiply-adds")

    _items(program.outputs, p.Output, 0, MAX_OUTPUTS, "outputs")
    for output in program.outputs:
        _require(isinstance(output.name, str), "an output's name is not text")
        checker.view(output.view)
    _require(len({output.name for output in program.outputs}) == len(program.outputs), "two outputs share a name")
    if program.decoder is not None:
        checker.decoder(program.decoder)
    _require(program.outputs or program.decoder, "the program has neither outputs nor a decoder")


class _Checker:
    """Follows which tensors have been written so far."""

    def __init__(self, tensors: Sequence[p.Tensor]) -> None:
        self._tensors = tensors
        self._written = {p.IMAGE}
        self._totals = dict.fromkeys(TOTALS, 0)

    def view(self, view: Any) -> tuple[int, int, int]:
        """Check a view, and give its height, width and channels."""
        _items(view, p.Part, 1, MAX_CHANNELS, "parts of a view")
        for part in view:
            _integer(part.tensor, 0, len(self._tensors) - 1, "a tensor's index")
            _require(part.tensor in self._written, f"tensor {part.tensor} is read before it is written")
            _integer(part.stop, 1, self._tensors[part.tensor].channels, "the end of a part")
            _integer(part.start, 0, part.stop - 1, "the start of a part")
        _require(len({p.size(self._tensors, (part,)) for part in view}) == 1, "the parts of a view differ in size")
        _integer(p.channels(view), 1, MAX_CHANNELS, "the channels of a view")
        self._count("parts of views", len(view))
        self._count("channels of views", p.channels(view))
        return (*p.size(self._tensors, view), p.channels(view))

    def _count(self, what: str, amount: int) -> None:
        self._totals[what] += amount
        _require(self._totals[what] <= TOTALS[what], f"the program has more than {TOTALS[what]} {what}")

    def _leaves(self, roots: Sequence[Any], most: int) -> list[Expr]:
        """Check the steps of formulas, and give their leaves."""
        _require(all(isinstance(root, Expr) for root in roots), "a formula is not one")
        nodes = walk(roots)
        _integer(len(nodes), 1, most, "the number of steps in a formula")
        self._count("steps in formulas", len(nodes))
        for node in nodes:
            _require(isinstance(node.op, str), "a formula's operation is not text")
            arity = 1 if node.op in UNARY else 2 if node.op in BINARY else 0
            _require(len(node.args) == arity, f"{node.op[:20]!r} does not take {len(node.args)} arguments")
        return [node for node in nodes if not node.args]

    def stage(self, stage: p.Stage) -> None:
        _items(stage.stores, p.Store, 1, MAX_STORES, "stores")
        for store in stage.stores:
            _integer(store.tensor, 0, len(self._tensors) - 1, "a tensor's index")
        targets = {store.tensor for store in stage.stores}
        _require(len(targets) == len(stage.stores) and not targets & self._written, "a tensor is written twice")
        shapes = {(tensor.height, tensor.width, tensor.channels) for tensor in (self._tensors[i] for i in targets)}
        _require(len(shapes) == 1, "its stores differ in shape")
        shape = shapes.pop()
        if stage.operation is not None:
            self._operation(stage.operation, shape)
        for leaf in self._leaves([store.value for store in stage.stores], MAX_STAGE_STEPS):
            if leaf.op == "constant":
                _array(leaf.value, ["float32"], 1, "a constant")
                _require(len(leaf.value) in (1, shape[2]), "a constant needs one value, or one for each channel")
            elif leaf.op == "load":
                _require(self.view(leaf.value) in (shape, (1, 1, shape[2])), "a loaded view has the wrong shape")
            else:
                _require(leaf.op == "result" and stage.operation is not None, f"it has no {leaf.op[:20]!r} to read")
        self._written |= targets

    def _operation(self, operation: Any, shape: tuple[int, int, int]) -> None:
        _require(isinstance(operation, p.OPERATIONS), "its operation is unknown")
        height, width, depth = [self.view(view) for view in p.sources(operation)][-1]
        if isinstance(operation, p.Conv):
            self._conv(operation, shape)
            expected = (*shape[:2], len(operation.weights))
        elif isinstance(operation, p.MaxPool):
            _pair(operation.kernel, 1, "a pool's kernel")
            self._window(operation, operation.kernel, shape)
            _require(all(pad < side for pad, side in zip(operation.pads, operation.kernel)), "a window is all padding")
            expected = (*shape[:2], depth)
        elif isinstance(operation, p.Mean):
            expected = (1, 1, depth)
        elif isinstance(operation, p.Resize):
            for positions, side in ((operation.rows, height), (operation.columns, width)):
                _array(positions, ["float32"], 1, "the positions of a resize")
                _require(positions.min() >= 0 and positions.max() <= side - 1, "a position is outside the source")
            expected = (len(operation.rows), len(operation.columns), depth)
        elif isinstance(operation, p.DepthToSpace):
            _integer(operation.factor, 1, 8, "the factor")
            _require(depth % operation.factor**2 == 0, "the channels do not divide into groups")
            expected = (height * operation.factor, width * operation.factor, depth // operation.factor**2)
        else:
            self._attention(operation)
            expected = (height, width, depth)
        _require(shape == expected, f"it gives the shape {expected}, but stores {shape}")

    def _conv(self, conv: p.Conv, shape: tuple[int, int, int]) -> None:
        _array(conv.weights, ["int8", "float32"], 4, "the weights")
        outputs, inputs, rows, columns = conv.weights.shape
        _integer(conv.groups, 1, outputs, "the number of groups")
        _require(outputs % conv.groups == 0, "the outputs do not divide into groups")
        _require(inputs * conv.groups == p.channels(conv.source), "the weights do not fit the source's channels")
        _pair(conv.dilations, 1, "a dilation")
        window = ((rows - 1) * conv.dilations[0] + 1, (columns - 1) * conv.dilations[1] + 1)
        _pair(window, 1, "a kernel's side")
        self._window(conv, window, shape)
        if conv.weights.dtype == np.int8:
            _require(all(self._tensors[part.tensor].zero is not None for part in conv.source), "int8 needs bytes")
            _integer(inputs * rows * columns, 1, MAX_SUM, "the length of a sum")
        if p.is_depthwise(conv):
            _integer(rows * columns, 1, MAX_DEPTHWISE_TAPS, "the taps of a depthwise kernel")
        depth = 1 if p.is_depthwise(conv) else max(inputs * conv.groups, 4)
        self._count("weights", max(outputs, 16) * depth * rows * columns)

    def _window(self, operation: p.Conv | p.MaxPool, window: Sequence[int], shape: Sequence[int]) -> None:
        _pair(operation.strides, 1, "a stride")
        _pair(operation.pads, 0, "a padding")
        for axis, side in enumerate(p.size(self._tensors, operation.source)):
            last_start = (shape[axis] - 1) * operation.strides[axis] - operation.pads[axis]
            _require(last_start + window[axis] <= side + MAX_WINDOW, "the result is too large for the source")
            _require(isinstance(operation, p.Conv) or last_start < side, "a window is all padding")

    def _attention(self, attention: p.Attention) -> None:
        query, key, value = (self.view(view) for view in p.sources(attention))
        _require(query == key and key[:2] == value[:2], "query, key and value do not fit each other")
        _integer(attention.heads, 1, key[2], "the number of heads")
        _require(key[2] % attention.heads == 0 and value[2] % attention.heads == 0, "the heads are unequal")
        _integer(key[0] * key[1], 1, MAX_ATTENTION_CELLS, "the number of cells")

    def decoder(self, decoder: Any) -> None:
        _require(isinstance(decoder, p.Decoder), "the decoder is not one")
        _items(decoder.levels, p.Level, 1, MAX_LEVELS, "levels")
        widths, *others = [self._level(level) for level in decoder.levels]
        _require(all(other == widths for other in others), "the rows of the levels differ in length")
        _integer(sum(len(level.priors) for level in decoder.levels), 1, MAX_ROWS, "the number of rows")
        _integer(decoder.labels, 1, widths["classes"], "the number of labels")
        _items(decoder.corners, Expr, 4, 4, "corners")
        for leaf in self._leaves([decoder.score, *decoder.corners], MAX_DECODER_STEPS):
            if leaf.op == "constant":
                _array(leaf.value, ["float32"], 1, "a constant")
                _require(len(leaf.value) == 1, "a decoder's constant must be one number")
            elif leaf.op != "best":
                _require(leaf.op in ("box", "classes", "priors"), f"a decoder has no {leaf.op[:20]!r} to read")
                _integer(leaf.value, 0, widths[leaf.op] - 1, f"a column of {leaf.op}")

    def _level(self, level: p.Level) -> dict[str, int]:
        """Check a level, and give the lengths of a row's pieces."""
        _require(isinstance(level.extra, tuple), "a level's extra channels are not a view")
        views = [level.gate, level.box, level.classes, *([level.extra] if level.extra else [])]
        sizes = {self.view(view)[:2] for view in views}
        _require(len(sizes) == 1, "the views of a level differ in size")
        _require(all(self._tensors[part.tensor].zero is None for view in views for part in view), "levels hold floats")
        height, width = sizes.pop()
        _array(level.priors, ["float32"], 2, "the priors")
        _integer(level.priors.shape[1], 1, 64, "the length of a prior")
        anchors, rest = divmod(len(level.priors), height * width)
        _require(rest == 0, "the priors do not divide among the cells")
        _integer(anchors, 1, MAX_ANCHORS, "the number of anchors")
        totals = {name: p.channels(getattr(level, name)) for name in ("box", "classes", "extra")}
        _require(all(total % anchors == 0 for total in totals.values()), "channels do not divide among the anchors")
        return {"priors": level.priors.shape[1], **{name: total // anchors for name, total in totals.items()}}


def _check_tensor(tensor: p.Tensor) -> None:
    _integer(tensor.height, 1, MAX_SIDE, "a tensor's height")
    _integer(tensor.width, 1, MAX_SIDE, "a tensor's width")
    _integer(tensor.channels, 1, MAX_CHANNELS, "a tensor's channels")
    if tensor.zero is not None:
        _array(tensor.zero, ["uint8"], 1, "zero points")
        _require(len(tensor.zero) == tensor.channels, "a tensor needs one zero point for each channel")


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ProgramError(message)


def _integer(value: Any, least: int, most: int, what: str) -> None:
    _require(type(value) is int, f"{what} must be an int, not {type(value).__name__}")
    if not least <= value <= most:
        raise ProgramError(f"{what} must be from {least} to {most}, not {value}")


def _pair(value: Any, least: int, what: str) -> None:
    _require(isinstance(value, tuple) and len(value) == 2, f"{what} needs a tuple of two numbers")
    for number in value:
        _integer(number, least, MAX_WINDOW, what)


def _items(value: Any, kind: type, least: int, most: int, what: str) -> None:
    _require(isinstance(value, tuple), f"the {what} must be a tuple")
    _integer(len(value), least, most, f"the number of {what}")
    _require(all(isinstance(item, kind) for item in value), f"each of the {what} must be a {kind.__name__}")


def _array(value: Any, dtypes: Sequence[str], dimensions: int, what: str) -> None:
    fits = isinstance(value, np.ndarray) and value.ndim == dimensions and any(value.dtype == name for name in dtypes)
    _require(fits and value.size, f"{what} must be an array of {' or '.join(dtypes)} with {dimensions} axes")
    _require(value.dtype != np.float32 or np.isfinite(value).all(), f"{what} must be finite")
