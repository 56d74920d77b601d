"""The table of heads: how a network's last maps become boxes and scores.

To add a head, add a file to this folder with a `KIND`. The file's name becomes the head's `kind` in a spec. The
runtime, the graphs that decode on a device and the ONNX importer all read this one table.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgewright.runtime.errors import one_of
from edgewright.runtime.heads._kind import (
    BACKGROUND_FIRST,
    BACKGROUND_LAST,
    FROM_ONE,
    INPUT_AS_ANCHOR,
    NO_ANCHORS,
    Convention,
    HeadKind,
    Priors,
    logit,
)

__all__ = [
    "BACKGROUND_FIRST",
    "BACKGROUND_LAST",
    "CONVENTIONS",
    "FROM_ONE",
    "KINDS",
    "NO_ANCHORS",
    "Convention",
    "Head",
    "boxes",
    "gate_floor",
    "priors",
    "scores",
]

KINDS: dict[str, HeadKind] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").KIND
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}
CONVENTIONS = {family: convention for kind in KINDS.values() for family, convention in kind.conventions.items()}
"""By the name of a family of detectors."""


@dataclass(frozen=True)
class Head:
    """One model's head: its kind, and the grid and anchors of each level, finest first."""

    kind: str
    strides: tuple[Any, ...]
    """Whole numbers, except that an SSD may spread its cells evenly over its stretched input."""
    anchors: tuple[tuple[float, ...], ...] = ()
    """For each level, width and height of each anchor in pixels, flat."""
    offset: float = 0.0
    """Where in its cell a point, or the centre of an anchor, sits."""
    row_strides: tuple[float, ...] = ()
    """Of an SSD whose rows are not as far apart as its columns."""
    spreads: tuple[float, ...] = ()
    """For each level of a `yolov2` or `yolov3`, how many cells wide the range of a box's centre is. By default one."""

    def __post_init__(self) -> None:
        one_of("head", self.kind, tuple(KINDS))

    @property
    def traits(self) -> HeadKind:
        """Its entry in the table."""
        return KINDS[self.kind]

    def for_input(self, width: int, height: int) -> Head:
        """The head of a model that was made for an input of this size."""
        if self.traits.anchors != INPUT_AS_ANCHOR:
            return self
        return replace(self, anchors=((width, height),) * len(self.strides))

    def per_cell(self, level: int) -> int:
        """How many rows each cell of a level has."""
        return len(self.anchors[level]) // 2 if self.anchors else 1

    @property
    def objectness(self) -> bool:
        return self.traits.objectness

    @property
    def softmax(self) -> bool:
        return self.traits.softmax

    @property
    def gridded(self) -> bool:
        return self.traits.gridded


def gate_floor(head: Head, score: float) -> float:
    """The least objectness logit, or best class logit, with which a row can reach this score."""
    return logit(score ** (1 / head.traits.gate_power))


def scores(head: Head, box: np.ndarray, logits: np.ndarray, best: np.ndarray) -> np.ndarray:
    """For each row, the score of the class whose logit is `best`. A row is one anchor of one cell."""
    return head.traits.scores(box, logits, best)


def boxes(head: Head, box: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """For each row: left, top, right and bottom, in the input's pixels."""
    return head.traits.boxes(box, Priors(priors[:, :2], priors[:, 2:4], priors[:, 4:]))


@functools.lru_cache(maxsize=64)
def priors(head: Head, level: int, rows: int, columns: int) -> np.ndarray:
    """For each row: x and y of its cell in pixels, the stride twice, and the anchor's width and height."""
    stride = head.strides[level]
    priors = np.full((rows, columns, head.per_cell(level), 6), stride, np.float32)
    priors[..., 0] = (np.arange(columns)[:, None] + head.offset) * stride
    priors[..., 1] = (np.arange(rows)[:, None, None] + head.offset) * (head.row_strides or head.strides)[level]
    if not head.gridded:
        priors[..., :2] = 0
    if head.spreads:
        # The range grows about the middle of its cell.
        priors[..., :2] -= (head.spreads[level] - 1) / 2 * stride
        priors[..., 2:4] *= head.spreads[level]
    if head.anchors:
        priors[..., 4:] = np.reshape(head.anchors[level], (-1, 2))
    return priors.reshape(-1, 6)
