"""What a detector found in one frame."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

import numpy as np

from edgewright.runtime.annotate import draw
from edgewright.runtime.errors import InputError, require

if TYPE_CHECKING:
    from edgewright.runtime.masks import Piece

# COCO numbers its 80 classes from 1 to 90.
COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


@dataclass(frozen=True, eq=False, init=False)
class Detections:
    """The boxes of one frame, as parallel arrays, best score first. No engine writes to them again."""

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
    """The frame's width and height, from a detector of masks."""

    def __init__(
        self,
        xyxy: np.ndarray,
        scores: np.ndarray,
        labels: np.ndarray,
        names: Sequence[str] = (),
        landmarks: np.ndarray | None = None,
        patches: np.ndarray | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        if xyxy.shape != (len(scores), 4) or labels.shape != scores.shape:
            raise ValueError(f"shapes disagree: {xyxy.shape}, {scores.shape}, {labels.shape}")
        # A frozen dataclass's own way to set a field is several times slower, and each frame makes a few of these.
        fields = self.__dict__
        fields["xyxy"] = xyxy
        fields["scores"] = scores
        fields["labels"] = labels
        fields["names"] = names
        fields["landmarks"] = landmarks
        fields["patches"] = patches
        fields["size"] = size

    @classmethod
    def empty(cls, names: Sequence[str] = ()) -> Detections:
        """A result with no boxes."""
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64), names)

    @classmethod
    def join(cls, parts: Sequence[Detections]) -> Detections:
        """The boxes of all the parts, best first. Masks and landmarks stay if all the boxes have them, of one size."""
        if not parts:
            return cls.empty()
        whole = concatenated(parts)
        return whole[np.argsort(-whole.scores, kind="stable")]

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detections]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Detections:
        """Select by integer, slice, mask, index array or class name."""
        index = self._rows(index)
        landmarks = None if self.landmarks is None else self.landmarks[index]
        patches = None if self.patches is None else self.patches[index]
        rows = self.xyxy[index], self.scores[index], self.labels[index]
        return Detections(*rows, self.names, landmarks, patches, self.size)

    def _rows(self, index: Any) -> Any:
        if isinstance(index, str):
            return np.isin(self.labels, labels_of(index, self.names))
        return [index] if isinstance(index, (int, np.integer)) else index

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
        """A copy of the frame with boxes, captions, masks and landmarks. A class always has the same colour."""
        captions = [f"{name} {score:.2f}" for name, score in zip(self.class_names, self.scores)]
        return draw(frame, self.xyxy, self.labels, captions, list(self.pieces()), self.landmarks)

    def to_records(self) -> list[dict[str, Any]]:
        """For each box its `name`, `label`, `score` and `xyxy`, and any `mask` and `landmarks`, as plain Python values.

        A mask is COCO's compressed runs, which `pycocotools.mask.decode` reads.
        """
        columns = self.class_names, self.labels.tolist(), _rounded(self.scores, 4), _rounded(self.xyxy, 2)
        records = [
            {"name": name, "label": label, "score": score, "xyxy": box} for name, label, score, box in zip(*columns)
        ]
        return self._with_masks_and_landmarks(records, "mask", "landmarks", list)

    def to_json(self) -> str:
        """`to_records` as JSON text."""
        return json.dumps(self.to_records())

    def to_coco(self, image_id: int | str, category_ids: Sequence[Any] | None = None) -> list[dict[str, Any]]:
        """Entries of a COCO results file. `category_ids` has an id for each of `names`, or None to leave one out.

        By default COCO's 80 classes get COCO's ids, and any others their labels.
        """
        is_coco = len(self.names) == 80 and self.names[0] == "person" and self.names[79] == "toothbrush"
        if category_ids is None and is_coco:
            category_ids = COCO_IDS
        ids = [label if category_ids is None else category_ids[label] for label in self.labels.tolist()]
        xywh = np.hstack([self.xyxy[:, :2], self.xyxy[:, 2:] - self.xyxy[:, :2]])
        entries = [
            {"image_id": image_id, "category_id": key, "bbox": box, "score": score}
            for key, box, score in zip(ids, _rounded(xywh, 3), _rounded(self.scores, 5))
        ]
        self._with_masks_and_landmarks(entries, "segmentation", "keypoints", _coco_keypoints)
        return [entry for entry in entries if entry["category_id"] is not None]

    def _with_masks_and_landmarks(
        self, records: list[dict[str, Any]], mask: str, landmarks: str, form: Callable[[Any], Any]
    ) -> list[dict[str, Any]]:
        """Add any masks and landmarks to the records, under these keys. `form` lays out one box's landmarks."""
        if self.size:
            from edgewright.runtime.masks import compress

            width, height = map(int, self.size)
            for record, piece in zip(records, self.pieces()):
                record[mask] = {"size": [height, width], "counts": compress(piece.edges(height), self.size)}
        if self.landmarks is not None:
            for record, points in zip(records, _rounded(self.landmarks, 2)):
                record[landmarks] = form(points)
        return records

    def to_yolo(self, width: int, height: int, scores: bool = False) -> str:
        """The text of a YOLO label file for a frame of this size: label, centre, size, and perhaps the score."""
        low, high = self.xyxy[:, :2] / (width, height), self.xyxy[:, 2:] / (width, height)
        rows = np.hstack([(low + high) / 2, high - low])
        if scores:
            rows = np.column_stack([rows, self.scores])
        return "".join(f"{label} {' '.join(f'{x:.6f}' for x in row)}\n" for label, row in zip(self.labels, rows))

    def to_supervision(self) -> Any:
        """A copy as `supervision.Detections`, for its trackers, zones and annotators."""
        landmarks = {} if self.landmarks is None else {"landmarks": self.landmarks.copy()}
        return require("supervision", "supervision").Detections(
            xyxy=self.xyxy.copy(),
            mask=self.masks,
            confidence=self.scores.copy(),
            class_id=self.labels.copy(),
            data={"class_name": np.array(self.class_names, str), **landmarks},
        )


def concatenated(parts: Sequence[Detections]) -> Detections:
    """The boxes of all the parts, in the parts' own order. `Detections.join` also sorts them."""
    xyxy, scores, labels = (np.concatenate(arrays) for arrays in zip(*((p.xyxy, p.scores, p.labels) for p in parts)))
    if all(part.size is None and part.landmarks is None for part in parts):
        return Detections(xyxy, scores, labels, parts[0].names)
    # Parts without boxes are ignored here, so that joining with `empty` keeps masks and landmarks.
    full = [part for part in parts if len(part)] or parts[-1:]

    def column(arrays: list[Any]) -> np.ndarray | None:
        alike = all(array is not None and array.shape[1:] == arrays[0].shape[1:] for array in arrays)
        return np.concatenate(arrays) if alike else None

    patches = column([part.patches for part in full])
    size = full[0].size
    if any(part.size != size for part in full) or (patches is None and len(scores)):
        patches = size = None
    return Detections(xyxy, scores, labels, parts[0].names, column([part.landmarks for part in full]), patches, size)


def labels_of(key: str | int, names: Sequence[str]) -> list[int]:
    """The labels that a class's name or label stands for. A model may have two classes of one name."""
    labels = [label for label, name in enumerate(names) if key in (name, label)]
    if not labels:
        more = ", ..." if len(names) > 8 else ""
        raise InputError(f"no class {key!r} among {', '.join(names[:8])}{more}")
    return labels


def _coco_keypoints(points: list[list[float]]) -> list[float]:
    """COCO lists x, y and a flag for each point, and 2 means visible."""
    return [value for x, y in points for value in (x, y, 2)]


def _rounded(values: np.ndarray, digits: int) -> list[Any]:
    return values.astype(np.float64).round(digits).tolist()
