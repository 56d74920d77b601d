"""Folders of text files that nothing describes: YOLO's rows, or a class and four numbers in pixels."""

from __future__ import annotations

import os
from typing import NamedTuple, Sequence

import numpy as np

from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.formats import yolo
from edgewright.verify.datasets.reading import sidecars
from edgewright.verify.datasets.reading.builder import CROWD, Builder, Entry, Part, own_stem
from edgewright.verify.datasets.reading.layouts import ENOUGH
from edgewright.verify.datasets.reading.rows import cells, is_number, names_file, read_names
from edgewright.verify.datasets.reading.syntax import glance, number, read_lines
from edgewright.verify.datasets.reading.tree import Tree


class _Row(NamedTuple):
    name: str
    values: list[float]
    difficult: bool
    picture: int
    file: str


def find(tree: Tree) -> list[Part]:
    """A part for each split of text files, in whichever of the two forms the first of them has."""
    files = sidecars.label_files(tree, ".txt", lambda file: _kind(file) is not None)
    if next(filter(None, map(_kind, files)), None) == "yolo":
        return yolo.lists(tree) or sidecars.by_folders("yolo", tree, files, yolo.read_loose)
    return sidecars.by_folders("text", tree, files, _read)


def _kind(file: str) -> str | None:
    for row in map(cells, glance(file).strip().splitlines()[:5]):
        if len(row) >= 5 and all(map(is_number, row)) and max(_sizes(row[1:5])) <= yolo.MAX_FRACTION:
            return "yolo"
        row = row[:-1] if row[-1:] == ["difficult"] else row
        if 5 <= len(row) <= 8 and all(map(is_number, row[-4:])) and not any(map(is_number, row[1:-4])):
            return "text"
    return None


def _sizes(values: list[str]) -> list[float]:
    return [abs(float(value.replace(",", "."))) for value in values]


def _read_rows(builder: Builder, file: str, picture: int) -> list[_Row]:
    rows = []
    with builder.reading(file):
        for index, line in read_lines(file):
            row = cells(line)
            difficult = row[-1:] == ["difficult"]
            if difficult:
                row.pop()
            with builder.reading(f"{file}, line {index}"):
                if len(row) < 5 or any(map(is_number, row[1:-4])):
                    raise ValueError("is not a class and four numbers")
                rows.append(_Row(" ".join(row[:-4]), [number(cell) for cell in row[-4:]], difficult, picture, file))
    return rows


def _read(builder: Builder, files: Sequence[str]) -> None:
    boxes = []
    for file in files:
        picture = builder.picture(Entry((own_stem(file),), file))
        if builder.wants_boxes:
            boxes += _read_rows(builder, file, picture)
    if not boxes:
        return
    values = np.array([box.values for box in boxes])
    if abs(values).max() <= yolo.MAX_FRACTION:
        raise InputError(
            f"{files[0]}: its boxes are fractions, which may be centres or corners; "
            "write pixels, or YOLO's rows with class numbers"
        )
    sized = (values[:, 2:] < values[:, :2]).any(1).mean() > 0.05
    if not sized and len(boxes) < ENOUGH:
        raise InputError(f"{files[0]}: too few boxes to tell whether their last two numbers are a corner or a size")
    builder.notes.append(f"the rows were read as class, left, top, {'width, height' if sized else 'right, bottom'}")
    if sized:
        values[:, 2:] += values[:, :2]
    listed = names_file(os.path.dirname(files[0])) if all(box.name.isdecimal() for box in boxes) else None
    if listed:
        names = read_names(listed)
        builder.declare(names, range(len(names)))
    for box, corners in zip(boxes, values):
        with builder.reading(box.file):
            builder.box(int(box.name) if listed else box.name, corners, CROWD if box.difficult else 0, box.picture)
