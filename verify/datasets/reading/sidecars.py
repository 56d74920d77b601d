"""What the formats with one label file a picture have in common."""

from __future__ import annotations

import os
from functools import partial
from typing import Callable, Sequence

from edgewright.runtime.io.media import PICTURES
from edgewright.verify.datasets.reading.builder import Builder, Entry, Part, own_stem
from edgewright.verify.datasets.reading.locate import Locator, key
from edgewright.verify.datasets.reading.tree import Tree, split_in, stem

Reader = Callable[[Builder, Sequence[str]], None]
UNLABELLED = "pictures without a label file, which count as empty"
_LEFT_OUT = "pictures that lie apart from the labels and have none, which were left out"
_GLANCES = 20


def label_files(tree: Tree, suffix: str, matches: Callable[[str], bool]) -> list[str]:
    """The files of each folder that has such labels, less those that are plainly something else."""
    found = []
    for files in tree.by_folder({suffix}).values():
        if any(map(matches, files[:: -(-len(files) // _GLANCES)])):
            found += files
    # A broken file must not pass for another kind, so one that is named after a picture is always read.
    pictures = {key(stem(file)) for file in tree.files(PICTURES)} if found else set()
    return [
        file for file in found if key(stem(own_stem(file))) in pictures or not os.path.getsize(file) or matches(file)
    ]


def by_folders(format: str, tree: Tree, files: list[str], read: Reader) -> list[Part]:
    return [
        Part(format, split, tree.path, partial(_read, tree, group, files, split, read), group)
        for split, group in tree.by_split(files).items()
    ]


def _read(tree: Tree, files: list[str], everyone: list[str], split: str | None, read: Reader, builder: Builder) -> None:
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
    # Those elsewhere may be backgrounds, or may never have been looked at.
    if builder.wants_boxes and not tree.single:
        split = split or split_in(os.path.basename(tree.root))
        locator = Locator(tree, split)
        for name, pictures in (locator.inside or locator.around).items():
            for picture in () if name in taken else pictures:
                if split is None or locator.split_of(picture) in (split, None):
                    builder.tally(_LEFT_OUT, picture)


def picture_names(label_file: str, stated: str) -> tuple[str, ...]:
    """The label file's own name comes first: renaming files leaves the name inside them stale."""
    own = own_stem(label_file)
    if key(stem(stated)) == key(stem(own)):
        return (stated,)
    return (own + stated[len(os.path.splitext(stated)[0]) :] * (stem(own) == own), stated) if stated else (own,)
