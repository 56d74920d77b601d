"""Outputs that list boxes, each with one score and one label, as graphs with NMS or a top-k inside give them."""

from __future__ import annotations

import itertools
from typing import Iterator, NamedTuple, Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.spec import Spec
from edgewright.verify.external.forms import BoxForm, Classes, Shape, box_forms, detections, numberings

# A letter stands for a column: `i` for the picture's index in the batch, `b` for the box, `s` score and `l` label.
_DETECTION_OUTPUT = "ilsbbbb"
# The columns of a list that is one output, by its width.
_JOINED = {
    6: ("bbbbsl", "lsbbbb"),  # Ultralytics; PaddleDetection
    7: ("ibbbbls", _DETECTION_OUTPUT, "ibbbbsl"),  # YOLOv7; Caffe and OpenVINO; TensorFlow's EfficientDet
}


class Listed(NamedTuple):
    """The `Reading` of a list of boxes."""

    pieces: tuple[int, ...]
    """The outputs that give the columns, side by side."""
    widths: tuple[int, ...]
    columns: str
    counter: int | None
    """The output that says how many rows are filled."""
    form: BoxForm
    classes: Classes
    final: bool

    def __call__(self, outputs: Sequence[np.ndarray], score: float) -> Detections:
        rows = np.hstack([outputs[i].reshape(-1, n).astype(np.float32) for i, n in zip(self.pieces, self.widths)])
        if self.counter is not None:
            rows = rows[: max(0, int(np.nan_to_num(outputs[self.counter].item(), posinf=0)))]
        if "i" in self.columns:
            # DetectionOutput ends its list with -1, and leaves what follows as it was.
            rows = rows[(rows[:, 0] == 0) & np.logical_and.accumulate(rows[:, 0] >= 0)]
        box, at_score, at_label = map(self.columns.index, "bsl")
        rows = rows[rows[:, at_score] >= score]
        # Cut off as applications do, so that a quantised label of 2.9 is as wrong here as it is there.
        which, labels = (np.trunc(rows[:, at_label, None]) == self.classes.kept).nonzero()
        return detections(self.form(rows[which, box : box + 4]), rows[which, at_score], labels)

    def __str__(self) -> str:
        what = "final boxes" if self.final else "all predictions"
        return f"a list of {what} with scores and labels; {self.form}{self.classes.description}"


def readings(shapes: Sequence[Shape], spec: Spec, model_names: Sequence[str], dense: int) -> Iterator[Listed]:
    """Every way to read outputs of these shapes as a list.

    `dense` is the number of the model's predictions. A list of them all has not been through NMS.
    """
    single = [index for index, shape in enumerate(shapes) if set(shape) <= {1}]
    for pieces, widths, columns in _layouts(shapes):
        counter = next((index for index in single if index not in pieces), None)
        final = _length(shapes[pieces[0]], widths[0]) != dense
        numbered = list(numberings(spec, model_names))
        if columns == _DETECTION_OUTPUT:
            # That layer keeps 0 for the background unless it is told otherwise, whatever the model's family.
            numbered.append(numbered[0].from_one())
        for classes, form in itertools.product(numbered, box_forms(spec, "xyxy")):
            yield Listed(pieces, widths, columns, counter, form, classes, final)


def _layouts(shapes: Sequence[Shape]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...], str]]:
    """The `pieces`, `widths` and `columns` of each `Listed` that these shapes allow."""
    for index, shape in enumerate(shapes):
        width = (shape[-1] or 0) if len(shape) > 1 else 0
        length = _length(shape, width)
        if not length:
            continue
        for columns in _JOINED.get(width, ()):
            yield (index,), (width,), columns
        vectors = [other for other in range(len(shapes)) if _length(shapes[other], 1) == length]
        if width in (4, 5):
            for others in itertools.permutations(vectors, 6 - width):
                yield (index, *others), (width, *[1] * len(others)), "bbbbsl"


def _length(shape: Shape, width: int) -> int:
    """How many rows of this width an output lists: -1 if that changes, and 0 if it is no such list."""
    sides = [side for side in (shape if width == 1 else shape[:-1]) if side != 1] or [1]
    if len(sides) != 1:
        return 0
    return sides[0] or -1
