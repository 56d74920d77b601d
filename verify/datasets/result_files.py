"""Files of detections that some other program made, matched to a dataset's pictures and classes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.classes import match
from edgewright.verify.datasets.dataset import FRACTIONS, Dataset
from edgewright.verify.datasets.formats import coco, open_images
from edgewright.verify.datasets.reading import layouts
from edgewright.verify.datasets.reading.builder import Builder, declared_size, own_stem
from edgewright.verify.datasets.reading.locate import key
from edgewright.verify.datasets.reading.rows import cells, is_number, names_file, read_names
from edgewright.verify.datasets.reading.syntax import number, read_json, read_lines
from edgewright.verify.datasets.reading.table import headings, numbers, read_columns
from edgewright.verify.datasets.reading.tree import Tree, stem
from edgewright.verify.metrics.masked import has_masks, with_masks

SUFFIXES = (".json", ".csv", ".tsv")


class _Rows(NamedTuple):
    pictures: np.ndarray
    labels: np.ndarray
    """-1 for a class that the dataset lacks."""
    scores: np.ndarray
    corners: np.ndarray


def is_results(path: str | os.PathLike[str]) -> bool:
    """Whether this is a file or a folder of results, as against a model or a bundle."""
    if Path(path).is_dir():
        return not Path(path, "bundle.json").exists() and bool(Tree(path).files({".txt"}, 1))
    return Path(path).suffix.lower() in SUFFIXES


def read_results(
    path: str | os.PathLike[str], dataset: Dataset, boxes: str | None = None, names: Sequence[str] | None = None
) -> list[Detections]:
    """Detections for each of the dataset's pictures, best first. What was assumed goes into its notes.

    `boxes` is the layout of text rows, and `names` says what class numbers mean.
    """
    file = str(path)
    checker = Builder()
    reader = _Reader(file, dataset, names)
    with checker.reading(file):
        if os.path.isdir(file):
            rows = reader.text(boxes)
        elif file.lower().endswith(".json"):
            rows = reader.json()
        else:
            rows = reader.table(checker)
        bad = coco.broken(rows.corners) | ~np.isfinite(rows.scores)
        if bad.any():
            name = dataset.items[rows.pictures[bad.argmax()]].id
            raise ValueError(f"image {name} has a score that is not a number, or a bbox of negative size")
    kept = np.flatnonzero(rows.labels >= 0)
    if len(kept) < len(rows.labels):
        if not len(kept):
            raise InputError(f"{file}: none of its classes is among the dataset's ({', '.join(dataset.names[:4])})")
        dataset.notes.append(f"detections of classes that the dataset lacks: {len(rows.labels) - len(kept):,}")
    order = kept[np.lexsort((-rows.scores[kept], rows.pictures[kept]))]
    ends = np.searchsorted(rows.pictures[order], np.arange(len(dataset) + 1))
    whole = Detections(rows.corners[order], rows.scores[order], rows.labels[order])
    found = [whole[start:end] for start, end in zip(ends, ends[1:])]
    if not reader.segmentations:
        return found
    masked = []
    try:
        for index, item in enumerate(dataset.items):
            values = [reader.segmentations[row] for row in order[ends[index] : ends[index + 1]].tolist()]
            with checker.reading(f"{file}, a segmentation in image {item.id}"):
                masked.append(with_masks(found[index], values, item.size, reader.boxed))
        # This reads the labelled ones.
        has_masks(masked, [item.truth for item in dataset.items if item.truth])
    except InputError as error:
        if not reader.boxed:
            raise
        dataset.notes.append(f"only boxes are scored: {error}")
        return found
    return masked


def _ids_and_classes(boxes: list[Any]) -> tuple[list[Any], list[Any]]:
    return [box["image_id"] for box in boxes], [box["category_id"] for box in boxes]


class _Reader:
    """Reads one file or folder of results into rows that index a dataset's pictures and classes."""

    def __init__(self, file: str, dataset: Dataset, names: Sequence[str] | None) -> None:
        self._file, self._dataset, self._names = file, dataset, names
        self.segmentations: list[Any] = []
        """One for each row, if they are needed: to score against the labels' masks, or for want of boxes."""
        self.boxed = True
        """False if the results have only masks."""
        self._by_id: dict[Any, list[int]] = {}
        self._by_name: dict[str, list[int]] = {}
        self._sizes = np.full((len(dataset), 2), np.nan)
        for index, item in enumerate(dataset.items):
            self._by_id.setdefault(coco.read_id(item.id), []).append(index)
            self._by_name.setdefault(key(stem(item.path.name)), []).append(index)
            self._sizes[index] = item.size or np.nan

    def json(self) -> _Rows:
        """COCO's list of results, or a whole COCO file whose annotations have scores."""
        data = read_json(self._file)
        if coco.is_annotations(data):
            boxes = data["annotations"]
            pictures, labels, corners = self._annotations(data)
        elif isinstance(data, list):
            boxes = data
            ids, classes = _ids_and_classes(boxes)
            index = {id: self._numbered(id) for id in set(ids)}
            pictures = np.array([index[id] for id in ids], np.int64)
            corners = self._corners_and_masks(boxes)
            labels = self._labels(classes)
        else:
            raise ValueError("not COCO results, which are a list of image_id, category_id, bbox and score")
        self._check_pixels(pictures)
        return _Rows(pictures, labels, np.array([box["score"] for box in boxes], float).reshape(len(boxes)), corners)

    def _annotations(self, data: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pictures, labels and corners of a whole COCO file. Its ids are its own, so names are matched."""
        ids, classes = _ids_and_classes(data["annotations"])
        images = {coco.read_id(image["id"]): image for image in data["images"]}
        index = {id: self._named(images[coco.read_id(id)]["file_name"]) for id in set(ids)}
        pictures = np.array([index[id] for id in ids], np.int64)
        corners = self._corners_and_masks(data["annotations"])
        listed = {coco.read_id(category["id"]): str(category["name"]) for category in data["categories"]}
        labels = self._labels([listed[coco.read_id(id)] for id in classes], numbered=False)
        # Where the labels are fractions, the sizes in this file turn its boxes into fractions too.
        image_of = {index[id]: images[coco.read_id(id)] for id in index}
        for picture, image in image_of.items():
            size = declared_size(image.get("width"), image.get("height"))
            if size and tuple(self._sizes[picture]) == FRACTIONS:
                self._sizes[picture] = np.reciprocal(size, dtype=float)
        scale = np.tile(self._sizes[pictures], 2)
        return pictures, labels, np.where(scale < 1, corners * scale, corners)

    def _corners_and_masks(self, boxes: list[Any]) -> np.ndarray:
        """Return the corners of COCO's boxes, and keep their `segmentations` if those are needed."""
        if any(map(coco.segmentation, boxes)):
            self.boxed = any(box.get("bbox") for box in boxes)
            first = self._dataset.items[0]
            labels_have_masks = first.truth is not None and first.truth.masks is not None and first.size != FRACTIONS
            if labels_have_masks or not self.boxed:
                self.segmentations = list(map(coco.segmentation, boxes))
        return coco.read_corners(boxes) if self.boxed else np.zeros((len(boxes), 4))

    def table(self, checker: Builder) -> _Rows:
        """An Open Images CSV with a column of scores."""
        header = headings(self._file)
        score = "confidence" if "confidence" in header and "score" not in header else "score"
        batches = [_Rows(np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros((0, 4)))]
        known = dict(zip(self._dataset.category_ids, self._dataset.names))
        classes: dict[str, int] = {}
        for ids, names, scores, *columns in read_columns(
            self._file, ("imageid", "labelname", score, *open_images.CORNERS)
        ):
            index = {name: self._named(name.strip()) for name in set(ids)}
            pictures = np.array([index[name] for name in ids], np.int64)
            corners = open_images.read_corners(checker, self._file, ids, columns) * self._scale(pictures)
            labels = np.array([classes.setdefault(name.strip(), len(classes)) for name in names])
            batches.append(_Rows(pictures, labels, numbers(scores), corners))
        rows = _Rows(*map(np.concatenate, zip(*batches)))
        return rows._replace(
            labels=match([known.get(name, name) for name in classes], self._dataset.names)[rows.labels]
        )

    def text(self, layout: str | None) -> _Rows:
        """A folder with a text file for each picture. Without a `layout`, it is worked out from the values."""
        owners, classes, rows = [], [], []
        for file in Tree(self._file).files({".txt"}, 1):
            if key(own_stem(file)) not in self._by_name and own_stem(file).lower() in ("classes", "labels", "names"):
                continue
            picture = self._named(own_stem(file))
            for index, line in read_lines(file):
                row = cells(line)
                if len(row) < 6 or not all(map(is_number, row[-5:])) or any(map(is_number, row[1:-5])):
                    raise InputError(f"{file}, line {index}: is not a class, a score and four numbers")
                owners.append(picture)
                classes.append(" ".join(row[:-5]))
                rows.append([number(cell) for cell in row[-5:]])
        pictures, values = np.array(owners, np.int64), np.array(rows).reshape(-1, 5)
        if layout is None:
            layout = layouts.infer(values, self._sizes[pictures])
            self._dataset.notes.append(f"{self._file}: read as {layouts.LAYOUTS[layout]}; see --boxes")
        scores, corners = layouts.split(values, layout)
        if layout in layouts.RELATIVE:
            corners = corners * self._scale(pictures)
        else:
            self._check_pixels(pictures)
        listed = names_file(self._file, 0) if not self._names and all(name.isdecimal() for name in classes) else None
        if listed and classes:
            self._names = read_names(listed)
            self._dataset.notes.append(f"{self._file}: its class numbers are named by {listed}")
        return _Rows(pictures, self._labels(classes, ordinal=True), scores, corners)

    def _numbered(self, id: Any) -> int:
        """The index of the picture with this id, or failing that, with this name."""
        found = self._by_id.get(coco.read_id(id), [])
        if len(found) == 1:
            return found[0]
        if not found and key(stem(str(id))) not in self._by_name:
            raise ValueError(f"a box has image_id {id!r}, which the dataset does not list")
        return self._named(str(id))

    def _named(self, name: str) -> int:
        """The index of the one picture with this name."""
        found = self._by_name.get(key(stem(name)), [])
        if len(found) > 1:
            found = [index for index in found if key(str(self._dataset.items[index].path)).endswith(key(name))] or found
        if len(found) != 1:
            raise ValueError(f"the picture {name} is {'more than once' if found else 'not'} in {self._dataset.path}")
        return found[0]

    def _labels(self, classes: list[Any], numbered: bool = True, ordinal: bool = False) -> np.ndarray:
        """Names are matched. Numbers are places in the names given, or else the dataset's own ids."""
        dataset, distinct = self._dataset, list(dict.fromkeys(classes))
        ids = [coco.read_id(value) for value in distinct]
        if numbered and not any(isinstance(id, str) for id in ids) and not set(distinct) <= set(dataset.names):
            own = {id: label for label, id in enumerate(dataset.category_ids) if not isinstance(id, str)}
            index = dict(enumerate(match(self._names, dataset.names).tolist())) if self._names else own
            for id in ids:
                if id not in index:
                    raise ValueError(f"a box has category_id {id}, which the dataset does not list; see --names")
            # Text rows count classes from 0. JSON files count from 0 or from 1, as their maker pleased.
            may_count_from_one = dataset.format != "coco" and 0 not in ids
            doubtful = 0 not in index if ordinal else may_count_from_one
            if doubtful and ids and not self._names:
                raise ValueError("its class numbers may count from 0 or from 1; list their names from 0 with --names")
            found = [index[id] for id in ids]
        else:
            found = match([str(name).strip() for name in distinct], dataset.names).tolist()
        labels = dict(zip(distinct, found))
        return np.array([labels[value] for value in classes], np.int64)

    def _scale(self, pictures: np.ndarray) -> np.ndarray:
        if np.isnan(self._sizes[pictures]).any():
            raise ValueError(f"its boxes are fractions, and {self._dataset.path} does not give the pictures' sizes")
        return np.tile(self._sizes[pictures], 2)

    def _check_pixels(self, pictures: np.ndarray) -> None:
        if (self._sizes[pictures] == FRACTIONS).all(1).any():
            raise ValueError(
                f"its boxes are in pixels, so the pictures of {self._dataset.path} must be there to measure"
            )
