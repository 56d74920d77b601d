"""What an entry in the table of heads holds, and the pieces that their formulas share.

Formulas take arrays with one row for each anchor of each cell. They are also traced into graphs that decode on the
device, so they keep to arithmetic, slices, `reshape`, `max`, `sum`, `@`, and NumPy's `exp`, `tanh`, `minimum`,
`maximum` and `concatenate`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Callable, Mapping, NamedTuple

import numpy as np

NO_ANCHORS, LISTED_ANCHORS, INPUT_AS_ANCHOR = "none", "listed", "input"
BACKGROUND_FIRST, FROM_ONE, BACKGROUND_LAST = "background first", "from one", "background last"


class Priors(NamedTuple):
    """What a row's place in the grid says before the network does. Each is [row, 2], as x and y in pixels."""

    point: np.ndarray
    stride: np.ndarray
    anchor: np.ndarray
    """The stride again, in a head without anchors."""


class Convention(NamedTuple):
    """How a family of detectors usually prepares its input, for a file that does not say."""

    color: str
    range: str
    """A key of the importer's `RANGES`, such as `0-1` or `imagenet`."""
    fit: str
    fill: int
    interpolation: str
    iou: float
    offset: float = 0.0


@dataclass(frozen=True)
class HeadKind:
    """All that edgewright knows about one kind of head."""

    boxes: Callable[[np.ndarray, Priors], np.ndarray]
    """From a row's box channels to left, top, right and bottom."""
    scores: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    """From a row's box channels, its class logits and the best of those, to the score of that class."""
    objectness: bool = False
    """Whether a row's fifth box channel bounds its score. Otherwise its best class logit does."""
    gate_power: float = 1.0
    """A score is at most the sigmoid of that channel to this power."""
    softmax: bool = False
    """Whether a class's score depends on the logits of all classes."""
    gridded: bool = True
    """Whether rows belong to cells of the input. Otherwise there is one level, a list of a fixed length."""
    anchors: str = NO_ANCHORS
    """Or `LISTED_ANCHORS`, which each model has its own of; or `INPUT_AS_ANCHOR`, for sizes that are shares of it."""
    distances: bool = False
    """Whether a box is four distances from a point. Each may be given as bins, and the point's offset varies."""
    sigmoid_boxes: bool = False
    """Whether other tools' exports may end after a sigmoid over the box channels, with the rest of the decode left."""
    class_numberings: tuple[str, ...] = ()
    """How other tools' exports may number the classes, if not from 0: `BACKGROUND_FIRST`, `BACKGROUND_LAST`, or
    `FROM_ONE`, where 0 is unused but is no background."""
    raw_outputs: tuple[str, ...] = ()
    """How to recognise it in an ONNX file that has no decode of its own: patterns over a level's channels.

    A channel is `r` if it leaves the file raw, `s` through a sigmoid, and `m` through a softmax. The groups `box`,
    `classes` and, if the head has it, `objectness` say which is which. A file that fits the patterns of
    two heads is refused. A head without anchors or objectness is also
    recognised in a file that does decode, wherever its formulas give the file's numbers.
    """
    conventions: Mapping[str, Convention] = field(default_factory=dict)
    """By family. A head that is recognised in ONNX files needs one under its own name, which such a file is given.

    Where families share a head, `export/importers/families.py` tells them apart instead.
    """


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-x, 80)))


def logit(probability: float) -> float:
    """A little low, so that rounding never hides a cell."""
    probability = min(max(probability, 1e-30), 1 - 1e-6)
    return math.log(probability / (1 - probability)) - 1e-3


def exponential(x: np.ndarray, limit: float = 20) -> np.ndarray:
    """It stops growing at `limit`, so that nothing overflows."""
    return np.exp(np.minimum(x, limit))


def corners(
    point: np.ndarray, offset: np.ndarray, unit: np.ndarray, size: np.ndarray, anchor: np.ndarray
) -> np.ndarray:
    """The box whose centre is `offset` units from `point`, and whose size is `size` anchors."""
    centre, half = point + offset * unit, size * anchor * 0.5
    return np.concatenate((centre - half, centre + half), 1)


def inverse_softmax(logits: np.ndarray, best: np.ndarray) -> np.ndarray:
    """One over the softmax of the best class."""
    return exponential(logits - best[:, None], 60).sum(1)


def class_score(box: np.ndarray, logits: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Each class has a sigmoid of its own."""
    return sigmoid(best)


def objectness_score(box: np.ndarray, logits: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Objectness times the class's own sigmoid."""
    return sigmoid(box[:, 4]) * sigmoid(best)


def background_score(box: np.ndarray, logits: np.ndarray, best: np.ndarray) -> np.ndarray:
    """A softmax with a background class. The logits are measured from the background's, which is therefore 0."""
    return 1 / (inverse_softmax(logits, best) + exponential(-best, 60))
