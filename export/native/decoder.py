"""A program's decoder, traced from the formulas that decode everywhere else."""

from __future__ import annotations

import functools
from typing import Any, Mapping, Sequence

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.expressions import BEST, Expr, column
from edgewright.runtime import heads
from edgewright.runtime.spec import Spec

_OBJECTNESS = 4


class _Formulas(np.ndarray):
    """An array of formulas, on which NumPy's functions build longer formulas."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc is np.matmul:
            # Only with a vector, which is all that the heads need.
            return (operands[0] * operands[1]).sum(-1)
        if ufunc is np.square:
            return operands[0] * operands[0]
        each: Any = np.frompyfunc(ufunc, ufunc.nin, 1)
        arrays = [np.asarray(operand).astype(object) for operand in operands]
        if method == "reduce":
            return each.reduce(arrays[0], options["axis"], keepdims=options.get("keepdims", False)).view(_Formulas)
        return each(*arrays).view(_Formulas)


def decoder(spec: Spec, tensors: Sequence[p.Tensor], maps: Mapping[str, p.View]) -> p.Decoder:
    """`maps` holds `box{level}` and `class{level}`, as `edgewright.runtime.inference.decode` describes them."""
    head, levels = spec.head, []
    for index in range(len(head.strides)):
        box, classes = maps[f"box{index}"], maps[f"class{index}"]
        gate = classes
        if head.objectness:
            picks = p.picks(box)[_OBJECTNESS :: p.channels(box) // head.per_cell(index)]
            gate = tuple(p.Part(tensor, channel, channel + 1) for tensor, channel in picks)
        levels.append(p.Level(gate, box, classes, heads.priors(head, index, *p.size(tensors, box))))
    row = functools.partial(_row, head.per_cell(0))
    box_row, logits = row("box", p.channels(levels[0].box)), row("classes", p.channels(levels[0].classes))
    priors = _row(1, "priors", levels[0].priors.shape[1])
    score = heads.scores(head, box_row, logits, _array([BEST]))[0]
    return p.Decoder(tuple(levels), len(spec.names), score, tuple(heads.boxes(head, box_row, priors)[0]))


def _row(anchors: int, source: str, channels: int) -> np.ndarray:
    return _array([column(source, index) for index in range(channels // anchors)])[None]


def _array(formulas: Sequence[Expr]) -> np.ndarray:
    return np.array(formulas, object).view(_Formulas)
