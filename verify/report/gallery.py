"""The pictures on which two sets of boxes disagree most."""

from __future__ import annotations

import base64
from typing import NamedTuple, Sequence

import cv2
import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.metrics.coco import WORKING_SCORE, iou
from edgewright.verify.metrics.truth import Truth

_PICTURES, _SIDE, _QUALITY = 6, 640, 72
_MAX_DRAWN = 100


class Box(NamedTuple):
    """A box as it is drawn, in the pixels of the shrunken picture."""

    xyxy: list[int]
    caption: str
    alone: bool
    """The other side has nothing like it."""


class Exhibit(NamedTuple):
    """One picture of the gallery, with the boxes of each of its two sides."""

    name: str
    width: int
    height: int
    jpeg: str
    """In base64. It is encoded afresh, so none of the file's metadata is left."""
    sides: list[list[Box]]


class Side(NamedTuple):
    """The boxes to draw, and for each how much it differs from the other side: 0 not at all, 1 wholly."""

    boxes: Detections
    difference: np.ndarray
    scored: bool = True


def between(reference: Detections, engine: Detections) -> tuple[Side, Side]:
    """Compare the reference's boxes in one picture with the engine's.

    A box that only slips under the working score differs by just that slip, so it does not lead the gallery.
    """

    def side(these: Detections, those: Detections) -> Side:
        these = these[these.scores >= WORKING_SCORE]
        overlap = iou(these.xyxy, those.xyxy) * (these.labels[:, None] == those.labels)
        matched_score = ((overlap >= 0.5) * those.scores).max(1, initial=0)
        return Side(these, np.where(matched_score >= WORKING_SCORE, 0, these.scores - matched_score))

    return side(reference, engine), side(engine, reference)


def against_labels(truth: Truth, found: Detections, classes: np.ndarray) -> tuple[Side, Side]:
    """Compare the labels of one picture with the boxes found in it.

    `classes` are those that the set has labels for. Boxes of the others are neither right nor wrong.
    """
    found = found[(found.scores >= WORKING_SCORE) & np.isin(found.labels, classes)]
    near = (iou(found.xyxy, truth.xyxy, truth.crowd) >= 0.5) & (found.labels[:, None] == truth.labels)
    objects = Detections(truth.xyxy, np.ones(len(truth.labels)), truth.labels)[~truth.crowd]
    missed = ~near.any(0)[~truth.crowd]
    false = ~near.any(1)
    return Side(objects, missed.astype(float), scored=False), Side(found, false.astype(float))


def worst(
    dataset: Dataset, pairs: Sequence[tuple[Side, Side]], names: Sequence[str], groups: Sequence[int]
) -> list[Exhibit]:
    """The pictures whose sides differ most, worst first.

    At most one comes from each resampling group, since a video's neighbouring frames show the same thing.
    """
    differences = np.array([sum(side.difference.sum() for side in pair) for pair in pairs])
    by_group: dict[int, int] = {}
    for index in np.argsort(-differences, kind="stable")[: np.count_nonzero(differences)].tolist():
        by_group.setdefault(groups[index], index)
    chosen = list(by_group.values())[:_PICTURES]
    exhibits = {}
    for index, (item, frame, _) in zip(sorted(chosen), dataset.subset(chosen)):
        scale = _SIDE / max(frame.shape[:2])
        width, height = (max(1, round(side * scale)) for side in frame.shape[1::-1])
        small = cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA) if scale < 1 else frame
        jpeg = base64.b64encode(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1].tobytes()).decode()
        name = item.path.name if item.frame_number is None else f"{item.path.name}, frame {item.frame_number}"
        exhibits[index] = Exhibit(name, width, height, jpeg, [_drawn(side, scale, names) for side in pairs[index]])
    return [exhibits[index] for index in chosen]


def _drawn(side: Side, scale: float, names: Sequence[str]) -> list[Box]:
    """A side's boxes in the order of drawing. Those that differ come last, and so lie on top."""
    boxes = []
    for row in np.argsort(side.difference, kind="stable")[-_MAX_DRAWN:]:
        caption = names[side.boxes.labels[row]]
        if side.scored:
            caption += f" {side.boxes.scores[row]:.2f}"
        xyxy = (side.boxes.xyxy[row] * scale).round().astype(int).tolist()
        boxes.append(Box(xyxy, caption, bool(side.difference[row])))
    return boxes
