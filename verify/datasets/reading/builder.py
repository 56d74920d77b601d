"""Gathering what a reader finds into columns, which hold millions of boxes in little memory."""

from __future__ import annotations

import csv
import os
import unicodedata
from array import array
from contextlib import contextmanager
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Sequence

import numpy as np

from edgewright.runtime.errors import InputError, gist
from edgewright.verify.datasets.reading.syntax import number
from edgewright.verify.metrics.outlines import Outline, read_outlines

CROWD, DIFFICULT, GROUP = 1, 2, 4
MAX_POINTS = 512
"""Landmarks of one object. A dense mesh of a face has 478."""
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, csv.Error)


class Part(NamedTuple):
    """One split of a dataset, found but not yet read."""

    format: str
    split: str | None
    path: str
    read: Callable[[Builder], None]
    files: Sequence[str] = ()
    """What must be read to learn its classes. Empty where one list serves all splits."""
    reread: Callable[[Builder], None] | None = None
    """In place of a `read` that holds too much memory to be kept."""


class Entry(NamedTuple):
    """A picture as its labels describe it. `source` is the label file, and `group` the resampling group."""

    names: tuple[str, ...]
    """What its picture may be called, likeliest first."""
    source: str
    size: tuple[int, int] | None = None
    id: int | str | None = None
    group: int | None = None


class Builder:
    """What a format's reader fills: pictures, classes, and columns with a row for each box.

    Without `boxes`, readers list only the pictures. With `masks`, they keep the outlines too.
    """

    def __init__(self, boxes: bool = True, faults: list[str] | None = None, masks: bool = False) -> None:
        self.wants_boxes = boxes
        self.faults = faults
        """If given, a broken label is listed here and reading goes on."""
        self.entries: list[Entry] = []
        self.names: list[str] = []
        self.ids: list[int | str] = []
        """What the files call each class."""
        self.declared = 0
        """How many of the names the dataset lists in an order of its own."""
        self.unnamed = False
        """The files give classes by number, and nothing names them."""
        self.ancestors: dict[str, set[str]] = {}
        self.fractions = False
        """Corners are fractions of the picture's sides."""
        self.notes: list[str] = []
        self.tallies: dict[str, tuple[int, str]] = {}
        self.pictures, self.labels, self.flags = array("i"), array("i"), array("B")
        self.corners, self.areas = array("d"), array("d")
        self.wants_masks = masks
        self.has_masks = False
        self.outlines: dict[int, Outline] = {}
        """By box. Only a builder that wants masks looks at them, so they cost a detector of boxes nothing."""
        self.landmarks: list[tuple[Sequence[int], np.ndarray]] = []
        """Boxes, and their [box, point, 2]."""
        self.verified: tuple[array[int], array[int]] | None = None
        """Pairs of a picture and a class that was looked for in it."""
        self._index: dict[int | str, int] = {}

    def declare(self, names: Iterable[str], ids: Iterable[int | str] | None = None) -> None:
        """The classes in the dataset's order. Boxes then give one of `ids`, by default its name."""
        self.names = list(map(class_name, names))
        self.ids = list(self.names if ids is None else ids)
        self.declared = len(self.names)
        self._index = {key: label for label, key in enumerate(self.ids)}

    def label(self, key: int | str) -> int:
        """The label of a class's id or name. A new name becomes a new class, but a new number is an error."""
        if isinstance(key, str) and key not in self._index:
            key = class_name(key)
        if key not in self._index:
            if not key:
                raise ValueError("a box has no class")
            if not isinstance(key, str):
                raise ValueError(f"class {key} is not among the {self.declared} listed")
            self._index[key] = len(self.names)
            self.names.append(key)
            self.ids.append(key)
        return self._index[key]

    def picture(self, entry: Entry) -> int:
        """Add a picture, and return its index."""
        self.entries.append(entry)
        return len(self.entries) - 1

    def box(self, key: int | str, corners: Iterable[Any], flags: int = 0, picture: int | None = None) -> None:
        """Add a box by its left, top, right and bottom. By default it belongs to the last picture."""
        left, top, right, bottom = map(number, corners)
        if not (-1e9 < left <= right < 1e9 and -1e9 < top <= bottom < 1e9):
            raise ValueError(f"{left:g}, {top:g}, {right:g}, {bottom:g} is not a box's left, top, right and bottom")
        self.labels.append(self.label(key))
        self.pictures.append(len(self.entries) - 1 if picture is None else picture)
        self.corners.extend((left, top, right, bottom))
        self.flags.append(flags)

    def extend(self, pictures: Iterable[int], labels: Iterable[int], corners: np.ndarray, flags: Iterable[int]) -> None:
        """Add many boxes that the reader has checked."""
        self.pictures.extend(pictures)
        self.labels.extend(labels)
        self.corners.frombytes(corners.astype(np.float64).tobytes())
        self.flags.extend(flags)

    def outline(self, value: Any, row: int | None = None) -> None:
        """Add a mask as COCO writes one, by default to the last box."""
        self.has_masks = True
        if self.wants_masks:
            self.outlines[len(self.labels) - 1 if row is None else row] = read_outlines([value], self.fractions)[0]

    def polygons(self, polygons: Iterable[Iterable[Sequence[Any]]]) -> None:
        """Add a mask to the last box, as lists of points."""
        self.outline([[number(x) for point in points for x in point] for points in polygons if self.wants_masks])

    def tally(self, what: str, where: str, count: int = 1) -> None:
        """Count something that the user should hear of once."""
        before, first = self.tallies.get(what, (0, where))
        self.tallies[what] = before + count, first

    def tally_notes(self) -> list[str]:
        """A note on each thing that was counted."""
        return [f"{what}: {count:,} (first: {where})" for what, (count, where) in self.tallies.items()]

    def fault(self, message: str) -> None:
        """Report a broken label. It is an error, unless faults are being listed or no boxes are wanted."""
        if self.faults is not None:
            self.faults.append(message)
        elif self.wants_boxes:
            raise InputError(message) from None
        else:
            self.tally("broken labels, whose pictures were left out", message)

    @contextmanager
    def reading(self, where: str) -> Iterator[None]:
        """Turns what goes wrong with a file's content into a fault that names the place."""
        try:
            yield
        except InputError as error:
            self.fault(str(error))
        except _MALFORMED as error:
            self.fault(f"{where}: {cause(error)}")

    @contextmanager
    def optional(self, where: str) -> Iterator[None]:
        """For landmarks. Boxes are of use without them, so broken ones are only counted."""
        try:
            yield
        except _MALFORMED:
            self.tally("lists of landmarks that are broken, which were passed over", where)


def class_name(value: Any) -> str:
    """A class's name, normalised so that names which look the same are equal, whatever their spaces and accents."""
    if not isinstance(value, (str, int, float)):
        raise ValueError("a class has no name")
    return " ".join(unicodedata.normalize("NFC", str(value)).split())


def cause(error: Exception) -> str:
    """What an error that came up in reading a file says about that file."""
    if isinstance(error, KeyError):
        return f"an entry has no {error}"
    return gist(error) if isinstance(error, ValueError) else f"malformed ({gist(error)})"


def declared_size(width: Any, height: Any) -> tuple[int, int] | None:
    """The picture's size as its labels give it, or None. Tools that could not read a picture write 0, or nothing."""
    size = [round(number(side)) if str(side or "").strip() else 0 for side in (width, height)]
    return (size[0], size[1]) if min(size) > 0 else None


def bounds(points: Iterable[Sequence[Any]]) -> tuple[float, float, float, float]:
    """The left, top, right and bottom of the box around some points."""
    xs, ys = zip(*((number(x), number(y)) for x, y in points))
    if not np.isfinite(sum(xs) + sum(ys)):
        raise ValueError("a point is not a number")
    return min(xs), min(ys), max(xs), max(ys)


def rotated_bounds(box: Sequence[float], degrees: float, pivot: Sequence[float]) -> tuple[float, float, float, float]:
    """The axis-aligned box around one that is rotated clockwise about `pivot`."""
    if degrees % 360 == 0:
        return box[0], box[1], box[2], box[3]
    centre = complex(*pivot)
    turn = np.exp(1j * np.radians(degrees))
    corners = [(complex(x, y) - centre) * turn + centre for x in box[::2] for y in box[1::2]]
    return bounds((corner.real, corner.imag) for corner in corners)


def own_stem(label_file: str) -> str:
    """A label file's name, without its folder and suffix."""
    return os.path.splitext(os.path.basename(label_file))[0]
