"""From a reader's columns to a `Dataset`."""

from __future__ import annotations

import threading
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Sequence

import numpy as np

from edgewright.runtime.errors import InputError
from edgewright.runtime.io.pictures import picture_size
from edgewright.verify.datasets.dataset import FRACTIONS, Dataset, Item, items_of
from edgewright.verify.datasets.reading.builder import CROWD, DIFFICULT, GROUP, MAX_POINTS, Builder, Entry, Part
from edgewright.verify.datasets.reading.locate import Locator, key
from edgewright.verify.datasets.reading.tree import stem
from edgewright.verify.metrics.outlines import Masks, Outline
from edgewright.verify.metrics.truth import Truth

_READING = threading.Lock()


def assemble(builder: Builder, part: Part, names: Sequence[str], locator: Locator, pictures: bool) -> Dataset:
    """Make a dataset of what a builder has read, with labels that index `names`.

    Without `pictures`, the files need not be there.
    """
    if not builder.entries and not builder.faults:
        which = f"its {part.split} split " if part.split else ""
        raise InputError(f"{part.path}: {which}lists no pictures")
    if builder.wants_boxes and len({entry.source for entry in builder.entries}) > 1:
        _check_sources(builder, locator)
    index = {name: label for label, name in enumerate(names)}
    same = list(names[: len(builder.names)]) == builder.names
    new = np.array([label if same else index[name] for label, name in enumerate(builder.names)], np.int64)
    ids = dict(zip(new.tolist(), builder.ids))
    items = items_of(len(builder.entries), _Items(builder, part, new, locator, pictures))
    notes = builder.notes + builder.tally_notes()
    if locator.outside:
        notes.append(f"{part.path}: its pictures were found in {', '.join(sorted(locator.outside)[:3])}")
    if items and items[0].size == FRACTIONS:
        notes.append(f"{part.path}: its pictures are not here, so boxes are fractions of them and have no size class")
    ancestors = [sorted(index[a] for a in builder.ancestors.get(name, ()) if a in index) for name in names]
    return Dataset(
        Path(part.path),
        items,
        tuple(names),
        tuple(ids.get(label, name) for label, name in enumerate(names)),
        notes=notes,
        format=part.format,
        ancestors=tuple(map(tuple, ancestors)) if builder.ancestors else (),
    )


def _check_sources(builder: Builder, locator: Locator) -> None:
    """Report a fault for each picture that has two label files, since the second is often a model's output."""
    stems = [{key(stem(name)) for name in entry.names} for entry in builder.entries]
    counts = Counter(name for names in stems for name in names)
    sources: dict[str, str] = {}
    for entry, names in zip(builder.entries, stems):
        first = entry.source
        if any(counts[name] > 1 for name in names):
            with suppress(InputError):
                first = sources.setdefault(locator.find(entry.names, entry.source), first)
        if first != entry.source:
            builder.fault(f"{first} and {entry.source} label the same picture; give the folder of the true labels")


class _Groups:
    """The rows of each picture, in the order that they were read."""

    def __init__(self, pictures: np.ndarray, count: int) -> None:
        self._order = np.argsort(pictures, kind="stable")
        self._starts = np.concatenate([[0], np.bincount(pictures, minlength=count).cumsum()])

    def __getitem__(self, picture: int) -> np.ndarray:
        return self._order[self._starts[picture] : self._starts[picture + 1]]


class _Outlines:
    """A split's masks. Few runs need them, so its labels are read again for the first that does."""

    def __init__(self, part: Part, boxes: Builder) -> None:
        self._path, self._read = part.path, part.reread or part.read
        self._sum = zlib.crc32(boxes.corners)
        self._outlines: list[Outline | None] | None = None

    def __call__(self) -> list[Outline | None]:
        with _READING:
            if self._outlines is None:
                builder = Builder(masks=True)
                self._read(builder)
                if zlib.crc32(builder.corners) != self._sum:
                    raise InputError(f"{self._path}: its labels changed while they were in use")
                self._outlines = list(map(builder.outlines.get, range(len(builder.labels))))
            return self._outlines


class _Items:
    """Makes the `Item` of each of a builder's entries. `new` maps the builder's labels to the dataset's."""

    def __init__(self, builder: Builder, part: Part, new: np.ndarray, locator: Locator, pictures: bool) -> None:
        self._builder, self._format, self._new = builder, part.format, new
        self._outlines = _Outlines(part, builder) if builder.has_masks else None
        self._locator, self._pictures = locator, pictures
        self._corners, self._labels = np.asarray(builder.corners).reshape(-1, 4), np.asarray(builder.labels)
        self._flags, self._areas = np.asarray(builder.flags), np.asarray(builder.areas)
        self._landmarks = _landmarks(builder)
        count = len(builder.entries)
        owners = np.asarray(builder.pictures)
        corners = self._corners
        empty = (corners[:, 2] == corners[:, 0]) | (corners[:, 3] == corners[:, 1])
        if empty.any():
            first = builder.entries[owners[empty.argmax()]]
            builder.tally("boxes of no size, which were dropped", first.names[0], int(empty.sum()))
        self._rows = _Groups(np.where(empty, count, owners), count)
        if builder.verified:
            self._checked_rows = _Groups(np.asarray(builder.verified[0]), count)

    def __call__(self, index: int) -> Item:
        builder = self._builder
        entry = builder.entries[index]
        path, size = self._picture(entry)
        truth = self._truth(index, size) if builder.wants_boxes else None
        group = index if entry.group is None else entry.group
        name = stem(entry.names[0]) if entry.id is None else entry.id
        return Item(Path(path), group, None, truth, size if builder.wants_boxes else None, name)

    def _picture(self, entry: Entry) -> tuple[str, tuple[int, int] | None]:
        measure = self._builder.fractions and self._builder.wants_boxes
        if not self._pictures and not measure:
            return entry.names[0], entry.size
        path = entry.names[0]
        try:
            path = self._locator.find(entry.names, entry.source)
            return path, picture_size(path) if measure else entry.size
        except InputError as error:
            if self._pictures and self._builder.faults is None:
                raise error from None
        return path, FRACTIONS if measure else entry.size

    def _truth(self, index: int, size: tuple[int, int] | None) -> Truth:
        builder = self._builder
        rows = self._rows[index]
        flags, corners = self._flags[rows], self._corners[rows]
        scale = (1, 1)
        if builder.fractions and size:
            scale = size
            corners = corners * (*scale, *scale)
        verified = landmarks = None
        if builder.verified:
            verified = self._new[np.asarray(builder.verified[1])[self._checked_rows[index]]]
        if self._landmarks is not None:
            row_of_box, table = self._landmarks
            landmarks = table[row_of_box[rows]]
        return Truth(
            xyxy=corners,
            labels=self._new[self._labels[rows]],
            crowd=(flags & CROWD) > 0,
            difficult=(flags & DIFFICULT) > 0 if self._format == "voc" else None,
            group=(flags & GROUP) > 0 if self._format == "open-images" else None,
            area=self._areas[rows] if len(self._areas) else None,
            verified=verified,
            landmarks=landmarks,
            masks=Masks(self._outlines, rows, scale) if self._outlines else None,
        )


def _landmarks(builder: Builder) -> tuple[np.ndarray, np.ndarray] | None:
    """For each box its row of a table, and the table. Its first row is for all the boxes that have none."""
    lists = [(rows, points) for rows, points in builder.landmarks if points.shape[1] <= MAX_POINTS]
    builder.landmarks = []
    if not lists:
        return None
    index = np.zeros(len(builder.labels), np.int32)
    shape = 1 + sum(len(rows) for rows, _ in lists), max(points.shape[1] for _, points in lists), 2
    table = np.full(shape, np.nan, np.float32)
    start = 1
    for rows, points in lists:
        index[rows] = range(start, start + len(rows))
        table[start : start + len(rows), : points.shape[1]] = points
        start += len(rows)
    return index, table
