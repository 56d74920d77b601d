"""Open Images: a CSV of boxes in fractions, beside its class names, hierarchy and verified image-level labels."""

from __future__ import annotations

import csv
import os
import unicodedata
from array import array
from functools import lru_cache, partial
from typing import Any, Callable, Iterator, Sequence

import numpy as np

from edgewright.verify.datasets.formats.yolo import MAX_FRACTION
from edgewright.verify.datasets.reading.builder import CROWD, GROUP, Builder, Entry, Part
from edgewright.verify.datasets.reading.syntax import flag, read_json, read_lines
from edgewright.verify.datasets.reading.table import headings, numbers, read_columns
from edgewright.verify.datasets.reading.tree import Tree, nearby, split_in, stem

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_MAX_DEPTH = 64


def find(tree: Tree) -> list[Part]:
    """A part for each CSV of boxes. Those with scores are read only if there are no others."""
    files = [file for file in tree.files({".csv", ".tsv"}, 2) if headings(file) >= set(CORNERS)]
    files = [file for file in files if "score" not in headings(file)] or files
    return [
        Part("open-images", tree.split(file), file, partial(_read, file), [] if _descriptions(file) else [file])
        for file in files
    ]


def _beside(file: str, pattern: str) -> list[str]:
    folder = os.path.dirname(file)
    return nearby(folder, pattern) + nearby(os.path.join(folder, "..", "metadata"), pattern, 0)


def _descriptions(file: str) -> str | None:
    found = _beside(file, r"(.*class(es)?[-_]description.*|classes)\.csv")
    return min(found, key=lambda path: "boxable" not in os.path.basename(path), default=None)


def read_corners(builder: Builder, file: str, ids: Sequence[str], columns: Sequence[Sequence[str]]) -> np.ndarray:
    """The four `CORNERS` columns as [row, 4]. A broken row is a fault, and is left with no size."""
    corners = np.stack([numbers(column) for column in columns], 1)
    good = (np.abs(corners) <= MAX_FRACTION).all(1) & (corners[:, 2:] >= corners[:, :2]).all(1)
    for row in np.flatnonzero(~good).tolist():
        values = ", ".join(repr(column[row][:20]) for column in columns)
        builder.fault(
            f"{file}: a row of {ids[row][:80]!r} has XMin, YMin, XMax, YMax of {values}: not a box in fractions"
        )
        corners[row] = 0
    return corners


def _read(file: str, builder: Builder) -> None:
    builder.fractions = True
    descriptions = _descriptions(file)
    with builder.reading(descriptions or file):
        _declare(builder, descriptions)
    pictures: dict[str, int] = {}

    def picture(cell: str) -> int:
        # The boxes and the image-level labels may have been saved on different systems.
        name = unicodedata.normalize("NFC", stem(cell.strip()))
        if name not in pictures:
            pictures[name] = builder.picture(Entry((name if name == cell else cell.strip(),), file))
        return pictures[name]

    # Rows come picture by picture, and the few classes and flags repeat.
    owner = lru_cache(1024)(picture)
    label = lru_cache(None)(lambda cell: builder.label(cell.strip()))
    flags = lru_cache(64)(lambda cell: CROWD | GROUP if flag(cell) else 0)
    wanted = ["imageid", "labelname", *CORNERS]
    grouped = "isgroupof" in headings(file)
    if grouped:
        wanted.append("isgroupof")
    for ids, labels, *columns in read_columns(file, wanted):
        with builder.reading(file):
            owners = list(map(owner, ids))
            if builder.wants_boxes:
                corners = read_corners(builder, file, ids, columns[:4])
                marks = list(map(flags, columns[4])) if grouped else bytes(len(ids))
                builder.extend(owners, list(map(label, labels)), corners, marks)
    if builder.wants_boxes:
        _read_verified(builder, file, owner, label)
        _read_hierarchy(builder, file)


def _read_verified(builder: Builder, file: str, owner: Callable[[str], int], label: Callable[[str], int]) -> None:
    """Add which classes were looked for in which pictures. `owner` and `label` give the index of a cell."""
    for source in _image_labels(file):
        builder.verified = builder.verified or (array("i"), array("i"))
        known = set(builder.ids)
        for ids, labels in read_columns(source, ("imageid", "labelname")):
            for cell, name in zip(ids, labels):
                # A picture that is verified to hold nothing has no box, and counts all the same.
                if name.strip() in known:
                    builder.verified[0].append(owner(cell))
                    builder.verified[1].append(label(name))


def _read_hierarchy(builder: Builder, file: str) -> None:
    sources = _beside(file, r".*hierarchy.*\.json")
    if not sources:
        return
    with builder.reading(sources[0]):
        names = dict(zip(builder.ids, builder.names))
        for child, above in _lineages(read_json(sources[0]), ()):
            if child in names:
                builder.ancestors.setdefault(names[child], set()).update(names[a] for a in above if a in names)


def _declare(builder: Builder, descriptions: str | None) -> None:
    lines = [line for _, line in read_lines(descriptions)] if descriptions else []
    rows = csv.reader(lines, delimiter=max(",;\t", key="".join(lines).count), skipinitialspace=True)
    names = {}
    for row in ([cell.strip() for cell in row if cell.strip()] for row in rows):
        # The file may have a header or none, so the ids are known by their form, such as /m/01g317.
        row.sort(key=lambda cell: not cell.startswith("/"))
        if len(row) > 1 and row[0].lower() != "labelname":
            names[row[0]] = row[1]
    builder.declare(names.values(), names)


def _image_labels(file: str) -> list[str]:
    split = split_in(os.path.basename(file))
    found = nearby(os.path.dirname(file), r"(?!.*machine).*(image-?labels|classifications).*\.csv", 0)
    found = [path for path in found if split_in(os.path.basename(path)) == split]
    return [path for path in found if "boxable" in os.path.basename(path)] or found


def _lineages(node: Any, above: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each class with its ancestors. A `Part`, such as a car's wheel, is no kind of its whole."""
    if len(above) > _MAX_DEPTH:
        raise ValueError(f"nested deeper than the limit of {_MAX_DEPTH} levels")
    yield node["LabelName"], above
    for child in node.get("Subcategory", ()):
        yield from _lineages(child, (*above, node["LabelName"]))
