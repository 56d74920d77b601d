"""What the formats with one label file a picture have in common."""

from __future__ import annotations

import math
import os
from functools import partial
from typing import Callable, Iterator, Sequence

from edgewright.runtime.io.media import PICTURES
from edgewright.verify.datasets.reading.builder import Builder, Entry, Part, own_stem
from edgewright.verify.datasets.reading.locate import Locator, key
from edgewright.verify.datasets.reading.tree import Tree, split_in, stem

Reader = Callable[[Builder, Sequence[str]], None]
UNLABELLED = "pictures without a label file, which count as empty"
_LEFT_OUT = "pictures that lie apart from the labels and have none, which were left out"
# This many files of a folder are looked at, to tell whether it holds labels.
_SAMPLED_FILES = 20


def label_files(tree: Tree, suffix: str, matches: Callable[[str], bool]) -> list[str]:
    """The files of each folder that has such labels, less those that are plainly something else."""
    found = []
    for files in tree.by_folder({suffix}).values():
        if any(map(matches, files[:: math.ceil(len(files) / _SAMPLED_FILES)])):
            found += files
    # A broken file must not pass for another kind, so one that is named after a picture is always read.
    pictures = {key(stem(file)) for file in tree.files(PICTURES)} if found else set()
    return [
        file for file in found if key(stem(own_stem(file))) in pictures or not os.path.getsize(file) or matches(file)
    ]


def by_folders(format: str, tree: Tree, files: list[str], read: Reader) -> list[Part]:
    """A part for each split that the folders of these label files are named for."""
    return [
        Part(format, split, tree.path, partial(_read, tree, group, files, split, read), group)
        for split, group in tree.by_split(files).items()
    ]


def _read(tree: Tree, files: list[str], everyone: list[str], split: str | None, read: Reader, builder: Builder) -> None:
    """Read one split's label `files`, and account for the pictures that have none. `everyone` has all splits' files."""
    read(builder, files)
    builder.notes += tree.merged(files)
    # Labelling tools save no file for a picture in which nothing was marked.
    own = {key(stem(name)) for entry in builder.entries for name in entry.names}
    taken = own | {key(stem(own_stem(file))) for file in everyone}
    for folder, pictures in tree.by_folder(PICTURES).items():
        stems = [key(stem(picture)) for picture in pictures]
        if (len(files) == len(everyone) or tree.split(folder) == split) and not own.isdisjoint(stems):
            for picture, name in zip(pictures, stems):
                if name not in taken:
                    builder.picture(Entry((os.path.basename(picture),), picture))
                    builder.tally(UNLABELLED, picture)
                    taken.add(name)
    if builder.wants_boxes and not tree.single:
        for picture in _left_out(tree, split, taken):
            builder.tally(_LEFT_OUT, picture)


def _left_out(tree: Tree, split: str | None, taken: set[str]) -> Iterator[str]:
    """The pictures that lie apart from the labelled ones. They may be empty, or may never have been looked at."""
    split = split or split_in(os.path.basename(tree.root))
    locator = Locator(tree, split)
    for name, pictures in (locator.inside or locator.around).items():
        if name not in taken:
            yield from (picture for picture in pictures if split is None or locator.split_of(picture) in (split, None))


def picture_names(label_file: str, declared: str) -> tuple[str, ...]:
    """What a label file's picture may be called, likeliest first.

    The label file's own name comes before the one `declared` inside it, which renaming the files leaves stale.
    """
    own = own_stem(label_file)
    if key(stem(declared)) == key(stem(own)):
        return (declared,)
    if not declared:
        return (own,)
    if stem(own) == own:
        own += os.path.splitext(declared)[1]
    return own, declared
