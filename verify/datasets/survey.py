"""`inspect DATASET`: what is in each split, what is broken, and which pictures leak between splits."""

from __future__ import annotations

import os
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import chain
from typing import Iterator

import numpy as np

from edgewright.runtime.device import cores
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.pipeline import overlapped
from edgewright.verify.datasets import thumbnails
from edgewright.verify.datasets.classes import plain
from edgewright.verify.datasets.dataset import FRACTIONS, Dataset, Item
from edgewright.verify.datasets.reading.builder import Builder, Part
from edgewright.verify.datasets.reading.tree import SPLITS
from edgewright.verify.datasets.sources import Splits
from edgewright.verify.progress import Progress, silent

_EXAMPLES = 20
_UNREAD = "splits that are empty or cannot be read"
# COCO's bounds of small and medium objects, as the side of a square.
_SIDES = (32, 96)
# Rounding takes a box this many pixels over the edge, and harms nothing.
_SLACK = 1.5


@dataclass
class Split:
    """The counts of one split."""

    name: str
    pictures: int = 0
    empty: int = 0
    """Pictures without a box."""
    boxes: int = 0
    classes: dict[str, int] = field(default_factory=dict)
    skew: float | None = None
    """How many times as many boxes the commonest class has as the rarest that has any."""
    sizes: dict[str, int] = field(default_factory=dict)
    """How many boxes are small, medium and large."""
    sides: list[float] = field(default_factory=list)
    """The 5th, 50th and 95th percentile of the square root of a box's area, in pixels."""


@dataclass
class Problem:
    """How often one kind of problem was found, with the first few places."""

    count: int = 0
    examples: list[str] = field(default_factory=list)


@dataclass
class Survey:
    """What `inspect` reports about a dataset. The keys of `problems` are their kinds."""

    path: str
    format: str
    splits: list[Split] = field(default_factory=list)
    problems: dict[str, Problem] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, kind: str, example: str, count: int = 1) -> None:
        """Count a problem of this kind."""
        problem = self.problems.setdefault(kind, Problem())
        problem.count += count
        if len(problem.examples) < _EXAMPLES:
            problem.examples.append(example)


def survey(
    path: str | os.PathLike[str], *, split: str | None = None, pictures: bool = True, progress: Progress = silent
) -> Survey:
    """Go through every split, past whatever is broken. Without `pictures`, only the labels are checked."""
    source = Splits(path)
    parts = _parts(source, split)
    found = Survey(str(path), parts[0].format)
    read: set[str] = set()
    seen: list[tuple[str, Item, np.ndarray]] = []
    shared = Counter(part.split for part in parts)
    for part in parts:
        name = (part.split or "all") if shared[part.split] == 1 else os.path.relpath(part.path, path)
        builder = Builder(faults=[])
        try:
            dataset = source.read(part, builder, pictures)
        except InputError as error:
            found.add(_UNREAD, str(error))
            if found.problems[_UNREAD].count == sum(other.format == parts[0].format for other in parts):
                raise
            continue
        if found.format and not part.format:
            # A list may take the pictures of one split from the folder of another.
            dataset = dataset.subset(
                i for i, item in enumerate(dataset.items) if os.path.abspath(item.path) not in read
            )
            if not dataset:
                continue
            found.add("splits without labels", f"{name}: {len(dataset):,} pictures, such as {dataset.items[0].path}")
        elif not parts[-1].format:
            read.update(os.path.abspath(item.path) for item in dataset.items)
        for fault in builder.faults or ():
            found.add("broken labels", fault)
        for what, (count, where) in builder.tallies.items():
            found.add(what, where, count)
        # The tallies are already among the problems.
        repeated = {*builder.tally_notes(), *found.notes}
        found.notes += [note for note in dataset.notes if note not in repeated]
        counter = _Counter(found, dataset)
        for item, thumbnail, size in progress(_looked_at(dataset, pictures, found), f"Reading {name}", len(dataset)):
            counter.add(item, size)
            if thumbnail is not None:
                seen.append((name, item._replace(truth=None), thumbnail))
        found.splits.append(counter.split(name))
    _check_classes(found)
    _find_copies(found, seen)
    return found


def _parts(source: Splits, split: str | None) -> list[Part]:
    """The parts to go through: those with labels in the order of `SPLITS`, and then splits that have only pictures."""
    if split:
        return [source.choose(split)[0]]
    parts = source.parts
    labelled = {part.split for part in parts}
    if {"train", "val"} <= labelled:
        parts = [part for part in parts if part.split != "trainval"]
    parts = sorted(parts, key=lambda part: (*SPLITS, part.split).index(part.split))
    if None not in labelled:
        parts += [part for part in source.unlabelled if part.split in set(SPLITS) - labelled]
    return parts


def _title(item: Item) -> str:
    return str(item.path) if item.frame_number is None else f"{item.path}, frame {item.frame_number}"


def _looked_at(
    dataset: Dataset, pictures: bool, found: Survey
) -> Iterator[tuple[Item, np.ndarray | None, tuple[int, int] | None]]:
    """Each item with its thumbnail and size, where its picture can be read."""

    def look(item: Item) -> tuple[Item, np.ndarray | InputError]:
        try:
            return item, next(Dataset(dataset.path, [item]).uncropped())
        except InputError as error:
            return item, error

    if not pictures:
        yield from ((item, None, item.size) for item in dataset.items)
        return
    stills = (item for item in dataset.items if item.frame_number is None)
    filmed = Dataset(dataset.path, [] if dataset.format else [i for i in dataset.items if i.frame_number is not None])
    for item, frame in chain(overlapped(look, stills, min(cores(), 8)), zip(filmed.items, filmed.uncropped())):
        if not isinstance(frame, InputError):
            yield item, thumbnails.thumbnails([frame])[0], (frame.shape[1], frame.shape[0])
            continue
        if item.path.is_file():
            found.add("pictures that cannot be used", str(frame))
        else:
            found.add("missing pictures", str(item.path))
        yield item, None, item.size


class _Counter:
    """Counts one split's boxes, and adds their problems to the survey."""

    def __init__(self, found: Survey, dataset: Dataset) -> None:
        self._found, self._dataset = found, dataset
        self._labels, self._sides = array("i"), array("f")
        self._empty = 0

    def add(self, item: Item, size: tuple[int, int] | None) -> None:
        if item.truth is None:
            return
        boxes, labels = item.truth.xyxy, item.truth.labels.tolist()
        if not labels:
            self._empty += 1
        self._labels.extend(labels)
        if size != FRACTIONS:
            self._sides.extend(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)).tolist())
        if size and size != FRACTIONS:
            outside = int(((boxes < -_SLACK) | (boxes > np.add(size * 2, _SLACK))).any(1).sum())
            if outside:
                self._found.add("boxes that reach outside their picture", _title(item), outside)
        repeated = len(labels) - len(set(zip(labels, map(tuple, boxes.tolist()))))
        if repeated:
            self._found.add("boxes that are labelled twice", _title(item), repeated)

    def split(self, name: str) -> Split:
        names = self._dataset.names
        counts = np.bincount(np.asarray(self._labels), minlength=len(names))
        split = Split(name, len(self._dataset), self._empty, len(self._labels))
        for label in np.argsort(-counts, kind="stable"):
            split.classes[names[label]] = split.classes.get(names[label], 0) + int(counts[label])
        if split.boxes:
            split.skew = float(counts.max() / counts[counts > 0].min())
        if self._sides:
            sides = np.asarray(self._sides)
            sizes = np.bincount(np.searchsorted(_SIDES, sides, side="right"), minlength=3)
            split.sizes = dict(zip(("small", "medium", "large"), sizes.tolist()))
            split.sides = np.percentile(sides, (5, 50, 95)).round(1).tolist()
        return split


def _check_classes(found: Survey) -> None:
    used = dict.fromkeys(name for split in found.splits for name, count in split.classes.items() if count)
    spellings = defaultdict(list)
    labelled = [split for split in found.splits if split.name in SPLITS and split.classes]
    for name in used:
        spellings[plain(name)].append(name)
        lacking = [split.name for split in labelled if not split.classes.get(name)]
        if lacking:
            found.add("classes that a split lacks", f"{name} has no box in {' or '.join(lacking)}")
    for names in spellings.values():
        if len(names) > 1:
            found.add("classes that differ only in spelling", " and ".join(names))


def _find_copies(found: Survey, seen: list[tuple[str, Item, np.ndarray]]) -> None:
    if not seen:
        return
    for index, first in enumerate(thumbnails.originals(np.array([thumbnail for *_, thumbnail in seen]))):
        (split, item, _), (first_split, original, _) = seen[index], seen[first]
        if split != first_split:
            example = f"{_title(item)} ({split}) is {_title(original)} ({first_split})"
            found.add("pictures that leak between splits", example)
        # A video in which nothing moves for a while is not at fault.
        elif index != first and (item.frame_number is None or item.path != original.path):
            found.add("copies within a split", f"{_title(item)} is {_title(original)}")
