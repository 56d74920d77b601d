"""The files of a dataset, and the splits that their names tell of."""

from __future__ import annotations

import os
import re
from functools import cached_property
from typing import Container, Iterable

from edgewright.runtime.io.media import PICTURES

SPLITS = ("train", "val", "test")
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
LABEL_FOLDERS = ("annotations", "annotation", "labels")


def canonical(split: str) -> str:
    """A split's usual name, such as `val` for `Validation`."""
    return _SPELLINGS.get(split.strip().lower(), split.strip().lower())


def split_in(path: str) -> str | None:
    """The last split that a path names, as in `instances_val2017.json` or `valid/images`."""
    path = re.sub(r"(?i)train[_-]val(?![a-z])", "trainval", path).lower()
    words = [canonical(re.sub("set$", "", word)) for word in re.findall("[a-z]+", path)]
    # These mean other things too, as in `test-dev`, so they count only as a folder's whole name.
    weak = "val" if re.search(r"(^|[/\\])(eval|evaluation|dev)([ _-]?set)?($|[/\\])", path) else None
    return next((word for word in reversed(words) if word in (*SPLITS, "trainval")), weak)


def is_picture(name: str) -> bool:
    """Whether a file name ends in a picture's suffix."""
    return name[name.rfind(".") :].lower() in PICTURES


def stem(name: str) -> str:
    """A name without folders, of whichever system, and without a picture's suffix. Other dots belong to the name."""
    name = name.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if is_picture(name) else name


class Tree:
    """What lies under a folder, or one file. Paths are text: a million `Path` objects are slow and large."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.normpath(path)
        self.single = not os.path.isdir(path)
        self.root = (os.path.dirname(self.path) or ".") if self.single else self.path

    @cached_property
    def folders(self) -> dict[str, list[str]]:
        """The names of the files in each folder. Links are followed, since large sets are often made of them."""
        if self.single:
            return {self.root: [os.path.basename(self.path)]}
        found = {}
        linked: set[str] = set()
        for parent, folders, names in os.walk(self.root, followlinks=True):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            found[parent] = sorted(name for name in names if not name.startswith("."))
            for name in [name for name in folders if os.path.islink(os.path.join(parent, name))]:
                target = os.path.join(os.path.realpath(os.path.join(parent, name)), "")
                reached = (os.path.join(os.path.realpath(self.root), ""), *linked)
                if target.startswith(reached) or reached[0].startswith(target):
                    folders.remove(name)
                linked.add(target)
        return found

    def by_folder(self, suffixes: Container[str], depth: int = 99) -> dict[str, list[str]]:
        """The files with these suffixes, at most `depth` folders down."""
        found = {
            folder: [os.path.join(folder, name) for name in names if name[name.rfind(".") :].lower() in suffixes]
            for folder, names in self.folders.items()
            if folder[len(self.root) :].count(os.sep) <= depth
        }
        return {folder: files for folder, files in found.items() if files}

    def files(self, suffixes: Container[str], depth: int = 99) -> list[str]:
        """The same files as `by_folder`, in one list."""
        return [file for files in self.by_folder(suffixes, depth).values() for file in files]

    def split(self, path: str) -> str | None:
        """The split that a path names below the root."""
        return None if self.single else split_in(path[len(self.root) :])

    def by_split(self, files: Iterable[str]) -> dict[str | None, list[str]]:
        """Files by the split of their folder. A lone `test` or `train station` among others makes no split."""
        splits = {folder: self.split(folder) for folder in self.folders}
        groups: dict[str | None, list[str]] = {}
        for file in files:
            groups.setdefault(splits[os.path.dirname(file)], []).append(file)
        folders = {os.path.dirname(file) for split in ("train", "trainval") for file in groups.get(split, ())}
        training = any(not re.search(r"(?i)train [a-z]", folder[len(self.root) :]) for folder in folders)
        if None in groups and len(groups) == 2 and not training:
            return {None: sorted(file for group in groups.values() for file in group)}
        return groups

    def merged(self, files: Iterable[str]) -> list[str]:
        """A note, if these files of one set come from several folders."""
        folders = sorted(os.path.relpath(folder, self.root) for folder in set(map(os.path.dirname, files)))
        if len(folders) < 2:
            return []
        listed = ", ".join(folders[:4])
        if len(folders) > 4:
            listed += ", ..."
        return [f"{self.path}: {len(folders):,} folders are read as one set ({listed})"]


def nearby(folder: str, pattern: str, levels: int = 1) -> list[str]:
    """The files whose names match, in a folder and then in those above it."""
    found = []
    for level in range(levels + 1):
        place = os.path.normpath(os.path.join(folder, *[".."] * level))
        names = sorted(os.listdir(place)) if os.path.isdir(place) and os.access(place, os.R_OK) else []
        found += [os.path.join(place, name) for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
    return [path for path in found if os.path.isfile(path) and not os.path.basename(path).startswith(".")]
