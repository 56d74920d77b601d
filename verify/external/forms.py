"""The forms that exporters give to boxes and classes. None has a free parameter that could make up for a fault."""

from __future__ import annotations

from typing import Iterator, NamedTuple, Optional, Protocol, Sequence, Tuple

import numpy as np

from edgewright.runtime import heads
from edgewright.runtime.detections import COCO_IDS, Detections
from edgewright.runtime.spec import Spec
from edgewright.verify.datasets.classes import match

Shape = Tuple[Optional[int], ...]
"""None stands for a size that changes from picture to picture."""
# NMS takes seconds over a broken engine's flood of boxes, and only the best 100 of a picture are ever counted.
MAX_ROWS = 3000

ORDERS = {"cxcywh": "centre and size", "xyxy": "corners", "yxyx": "corners, y first", "xywh": "corner and size"}


class Reading(Protocol):
    """One way to take an engine's outputs. As text, it says which."""

    @property
    def final(self) -> bool:
        """Whether the engine has selected its boxes itself. Our NMS must then not tidy up after it."""

    def __call__(self, outputs: Sequence[np.ndarray], score: float) -> Detections:
        """The boxes with at least this score, in the input's pixels."""


class Reordered(NamedTuple):
    """A reading, for an engine that gives the same outputs in another order."""

    reading: Reading
    order: Sequence[int]

    @property
    def final(self) -> bool:
        return self.reading.final

    def __call__(self, outputs: Sequence[np.ndarray], score: float) -> Detections:
        return self.reading([outputs[index] for index in self.order], score)

    def __str__(self) -> str:
        return str(self.reading)


class BoxForm(NamedTuple):
    """How four numbers give a box. `order` is a key of `ORDERS`."""

    order: str = "xyxy"
    scale: tuple[int, int] | None = None
    """The input's width and height, if boxes are fractions of it."""

    def __call__(self, box: np.ndarray) -> np.ndarray:
        """Corners in pixels. It is also traced into graphs, as the formulas of heads are."""
        if self.order == "yxyx":
            box = np.concatenate([box[:, column : column + 1] for column in (1, 0, 3, 2)], 1)
        elif self.order != "xyxy":
            corner = box[:, :2] - box[:, 2:] / 2 if self.order == "cxcywh" else box[:, :2]
            box = np.concatenate([corner, corner + box[:, 2:]], 1)
        return box * np.tile(self.scale, 2) if self.scale else box

    def __str__(self) -> str:
        return f"boxes as {ORDERS[self.order]} in {'fractions' if self.scale else 'pixels'}"


def box_forms(spec: Spec, usual: str) -> list[BoxForm]:
    """Every form that boxes may have, with those of the `usual` order first."""
    orders = sorted(ORDERS, key=lambda order: order != usual)
    return [BoxForm(order, scale) for order in orders for scale in (None, (spec.input.width, spec.input.height))]


class Classes(NamedTuple):
    """How an engine numbers its classes."""

    columns: int
    kept: np.ndarray
    """The engine's number for each class that is judged."""
    background: int | None = None
    description: str = ""
    """For the note that says how the outputs were read."""

    def from_one(self, background: int | None = 0) -> Classes:
        """The same classes, each with the next number."""
        return Classes(self.columns + 1, self.kept + 1, background, "; classes numbered from 1")


def numberings(spec: Spec, model_names: Sequence[str]) -> Iterator[Classes]:
    """The ways in which an export of this model may number its classes, the model's own first.

    Its head decides whether there may be a background class. Those heads may also use COCO's ids, which have gaps.
    """
    count = len(model_names)
    # Two classes may have one name.
    kept = np.arange(count) if tuple(spec.names) == tuple(model_names) else match(spec.names, model_names)
    yield Classes(count, kept)
    ids = np.array(COCO_IDS)[kept] if count == len(COCO_IDS) else None
    for numbering in spec.head.traits.class_numberings:
        if numbering == heads.BACKGROUND_LAST:
            yield Classes(count + 1, kept, count, "; a background last")
            if ids is not None:
                yield Classes(COCO_IDS[-1] + 2, ids, COCO_IDS[-1] + 1, "; classes by COCO's ids, and a background last")
        else:
            background = 0 if numbering == heads.BACKGROUND_FIRST else None
            yield Classes(count, kept).from_one(background)
            if ids is not None:
                yield Classes(COCO_IDS[-1] + 1, ids, background, "; classes by COCO's ids")


def detections(xyxy: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Detections:
    """Make valid `Detections` of whatever an engine gave. A box that is no number is put where it finds nothing."""
    xyxy = np.nan_to_num(xyxy, nan=0, posinf=0, neginf=0).clip(-1e5, 1e5).astype(np.float32)
    xyxy[:, 2:] = np.maximum(xyxy[:, 2:], xyxy[:, :2])
    found = Detections(xyxy, np.minimum(scores, 1).astype(np.float32), labels.astype(np.int64))
    return found if len(found) <= MAX_ROWS else found[np.argpartition(-scores, MAX_ROWS)[:MAX_ROWS]]
