"""What a detector found in one frame."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Iterator, Sequence

import numpy as np

from edgewright.runtime.annotate import draw
from edgewright.runtime.errors import InputError, require

if TYPE_CHECKING:
    from edgewright.runtime.masks import Piece

# COCO numbers its 80 classes from 1 to 90.
COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best score first. They belong to the caller: no engine writes to them again."""

    xyxy: np.ndarray
    """float32 [n, 4]: left, top, right, bottom, in pixels of the frame."""
    scores: np.ndarray
    """float32 [n]"""
    labels: np.ndarray
    """int64 [n]: indexes into `names`."""
    names: Sequence[str] = field(default=(), repr=False)
    """All the classes of the bundle that found these boxes, even if the `Detector` has since loaded another."""
    landmarks: np.ndarray | None = field(default=None, repr=False)
    """float32 [n, points, 2]: x and y in pixels of the frame, from a detector that has them."""
    patches: np.ndarray | None = field(default=None, repr=False)
    """float32 [n, side, side], from a detector of masks: how likely each part of a box is to show its object."""
    size: tuple[int, int] | None = field(default=None, repr=False)
    """The frame's width and height, where there are `patches`."""

    def __post_init__(self) -> None:
        if self.xyxy.shape != (len(self.scores), 4) or self.labels.shape != self.scores.shape:
            raise ValueError(f"shapes disagree: {self.xyxy.shape}, {self.scores.shape}, {self.labels.shape}")

    @classmethod
    def empty(cls, names: Sequence[str] = ()) -> Detections:
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64), names)

    @classmethod
    def join(cls, parts: Sequence[Detections]) -> Detections:
        """The boxes of all the parts, best first."""
        if not parts:
            return cls.empty()
        xyxy, scores, labels = (
            np.concatenate(arrays) for arrays in zip(*((p.xyxy, p.scores, p.labels) for p in parts))
        )
        return cls(xyxy, scores, labels, parts[0].names)[np.argsort(-scores, kind="stable")]

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detections]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Detections:
        """Select by integer, slice, mask, index array or class name."""
        if isinstance(index, str):
            index = np.isin(self.labels, labels_of(index, self.names))
        elif isinstance(index, (int, np.integer)):
            index = [index]
        landmarks, patches = (None if x is None else x[index] for x in (self.landmarks, self.patches))
        rows = self.xyxy[index], self.scores[index], self.labels[index]
        return Detections(*rows, self.names, landmarks, patches, self.size)

    @property
    def masks(self) -> np.ndarray | None:
        """bool [n, height, width], from a detector of masks. They are pasted anew each time, so keep the array."""
        from edgewright.runtime.masks import stacked

        return None if self.size is None else stacked(self.pieces(), len(self), self.size)

    def pieces(self) -> Iterator[Piece]:
        """Each mask as `left`, `top` and the bool `pixels` around its box, which cost less than `masks` does."""
        if self.patches is not None and self.size:
            from edgewright.runtime.masks import paste

            yield from paste(self.patches, self.xyxy, self.size)

    @property
    def class_names(self) -> list[str]:
        """The name of each box's class."""
        return [self.names[label] if self.names else str(label) for label in self.labels.tolist()]

    def draw(self, frame: np.ndarray) -> np.ndarray:
        """A copy of the frame with boxes and captions. A class always has the same colour."""
        captions = [f"{name} {score:.2f}" for name, score in zip(self.class_names, self.scores)]
        return draw(frame, self.xyxy, self.labels, captions)

    def to_records(self) -> list[dict[str, Any]]:
        """For each box its `name`, `label`, `score` and `xyxy`, as plain Python values."""
        columns = self.class_names, self.labels.tolist(), _rounded(self.scores, 4), _rounded(self.xyxy, 2)
        return [
            {"name": name, "label": label, "score": score, "xyxy": box} for name, label, score, box in zip(*columns)
        ]

    def to_json(self) -> str:
        return json.dumps(self.to_records())

    def to_coco(self, image_id: int | str, category_ids: Sequence[Any] | None = None) -> list[dict[str, Any]]:
        """Entries of a COCO results file. `category_ids` has an id for each of `names`, or None to leave one out.

        By default COCO's 80 classes get COCO's ids, and any others their labels.
        """
        if (
            category_ids is None
            and len(self.names) == 80
            and (self.names[0], self.names[79]) == ("person", "toothbrush")
        ):
            category_ids = COCO_IDS
        ids = [label if category_ids is None else category_ids[label] for label in self.labels.tolist()]
        xywh = np.hstack([self.xyxy[:, :2], self.xyxy[:, 2:] - self.xyxy[:, :2]])
        return [
            {"image_id": image_id, "category_id": key, "bbox": box, "score": score}
            for key, box, score in zip(ids, _rounded(xywh, 3), _rounded(self.scores, 5))
            if key is not None
        ]

    def to_yolo(self, width: int, height: int, scores: bool = False) -> str:
        """The text of a YOLO label file for a frame of this size: label, centre, size, and perhaps the score."""
        low, high = self.xyxy[:, :2] / (width, height), self.xyxy[:, 2:] / (width, height)
        rows = np.hstack([(low + high) / 2, high - low, *[self.scores[:, None]] * scores])
        return "".join(f"{label} {' '.join(f'{x:.6f}' for x in row)}\n" for label, row in zip(self.labels, rows))

    def to_supervision(self) -> Any:
        """A copy as `supervision.Detections`, for its trackers, zones and annotators."""
        return require("supervision", "supervision").Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.scores.copy(),
            class_id=self.labels.copy(),
            data={"class_name": np.array(self.class_names, str)},
        )


def labels_of(key: str | int, names: Sequence[str]) -> list[int]:
    """The labels that a class's name or label stands for. A model may have two classes of one name."""
    labels = [label for label, name in enumerate(names) if key in (name, label)]
    if not labels:
        raise InputError(f"no class {key!r} among {', '.join(names[:8])}{', ...' * (len(names) > 8)}")
    return labels


def _rounded(values: np.ndarray, digits: int) -> list[Any]:
    return values.astype(np.float64).round(digits).tolist()
