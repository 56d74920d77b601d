"""Finding a picture by the end of its name, since the start is often another machine's."""

from __future__ import annotations

import os
import unicodedata
from collections import defaultdict
from functools import cached_property, lru_cache
from typing import Callable, Sequence

from edgewright.runtime.errors import InputError
from edgewright.runtime.io.media import PICTURES
from edgewright.verify.datasets.reading.tree import LABEL_FOLDERS, SPLITS, Tree, is_picture, split_in, stem

_PICTURE_FOLDERS = ("images", "jpegimages", "img", "imgs", "pictures", "frames")


def key(name: str) -> str:
    """A file name in the form to compare it in. Copying between systems changes case, and how accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """How many leading elements two sequences have in common."""
    return next((index for index, (a, b) in enumerate(zip(one, other)) if a != b), min(len(one), len(other)))


class Locator:
    """Finds the pictures that one split's labels name, inside the dataset's folder or near it."""

    def __init__(self, tree: Tree, split: str | None) -> None:
        root = tree.root
        if os.path.basename(os.path.abspath(root)).lower() in LABEL_FOLDERS:
            root = os.path.normpath(os.path.join(root, ".."))
        self.tree = tree if root == tree.path else Tree(root)
        self._split = split
        self._named = split or split_in(os.path.basename(tree.path))
        self._settled: dict[tuple[str, str], str] = {}
        """For a name's folder and its label file's, the folder in which such a picture was last found."""
        self._splits_present: dict[bool, set[str | None]] = {}
        """The splits that have a folder: in `inside` under True, and in `around` under False."""
        self.outside: set[str] = set()
        """Folders beyond the dataset's own that pictures came from."""

    def find(self, names: Sequence[str], source: str) -> str:
        """The picture that the label file `source` calls by one of these names."""
        for name in names:
            within = (os.path.dirname(name), os.path.dirname(source))
            places = []
            if is_picture(name):
                places += [os.path.join(os.path.dirname(source), name), os.path.join(self.tree.root, name)]
            # Frames of many videos share their names, and ranking them all each time would take quadratic time.
            if within in self._settled:
                places.append(os.path.join(self._settled[within], os.path.basename(name)))
            for place in places:
                if is_picture(place) and os.path.isfile(place):
                    return place
            found = self._candidates(self.inside, name, source)
            if found:
                best = self._best(found, name, source)
                if len(found) > 1:
                    self._settled[within] = os.path.dirname(best)
                return best
        for name in names:
            found = self._candidates(self.around, name, source)
            if found:
                best = self._best(found, name, source)
                self.outside.add(os.path.dirname(best))
                return best
        raise InputError(f"{source}: its picture {names[0]} is not under {self.tree.root}")

    def split_of(self, picture: str) -> str | None:
        """The split that a picture's folder is named for."""
        return _folder_split(os.path.dirname(picture), self.tree.root)

    def _candidates(self, index: dict[str, list[str]], name: str, source: str) -> list[str]:
        """The pictures of this name in an index.

        A split that has a folder of its own takes no namesake from another's. One cut from `train` has none.
        """
        found = index.get(key(stem(name)), [])
        split = self._split or split_in(os.path.basename(source))
        is_inside = index is self.inside
        if is_inside not in self._splits_present:
            self._splits_present[is_inside] = {self.split_of(file) for files in index.values() for file in files}
        if split not in SPLITS or split not in self._splits_present[is_inside]:
            return found
        others = set(SPLITS) - {split, split_in(name)}
        return [file for file in found if self.split_of(file) not in others]

    def _best(self, found: list[str], name: str, source: str) -> str:
        """Of several pictures of one name, the one whose path fits best. A tie is an error."""
        if len(found) == 1:
            return found[0]
        wanted = key(name).split("/")[::-1]
        split = self._split or split_in(os.path.basename(source))
        labels = key(source[len(self.tree.root) :]).split("/")
        # Each test sees a path's parts, last first, and narrows the choice.
        tests: tuple[Callable[[list[str]], int], ...] = (
            lambda parts: shared_start(parts[1:], wanted[1:]),
            lambda parts: split is not None and split_in("/".join(parts[:0:-1])) == split,
            lambda parts: sum(part in labels or part in labels[-1] for part in parts[1:] if part),
            lambda parts: parts[0] == wanted[0],
            lambda parts: any(part in _PICTURE_FOLDERS for part in parts[1:3]),
        )
        ranks = [
            [test(key(os.path.relpath(file, self.tree.root)).split("/")[::-1]) for test in tests] for file in found
        ]
        best = max(ranks)
        first, *others = (file for file, rank in zip(found, ranks) if rank == best)
        if others:
            raise InputError(f"{source}: its picture {name} could be {first} or {others[0]}")
        return first

    @cached_property
    def inside(self) -> dict[str, list[str]]:
        """The pictures under the dataset's folder, by the `key` of their stem."""
        return _by_stem([self.tree])

    @cached_property
    def around(self) -> dict[str, list[str]]:
        """As `inside`, for the nearest folders above that are named for pictures, or for the labels' split.

        Nothing else out there is searched.
        """
        for level in (1, 2):
            parent = os.path.normpath(os.path.join(self.tree.root, *[".."] * level))
            names = os.listdir(parent) if os.access(parent, os.R_OK) else []
            split = self._named if level == 1 and not self.inside else None
            names = [name for name in names if name.lower() in _PICTURE_FOLDERS or (split and split_in(name) == split)]
            folders = filter(os.path.isdir, (os.path.join(parent, name) for name in sorted(names)))
            if found := _by_stem(list(map(Tree, folders))):
                return found
        return {}


@lru_cache(1024)
def _folder_split(folder: str, root: str) -> str | None:
    return split_in(os.path.relpath(folder or ".", root))


def _by_stem(trees: list[Tree]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for tree in trees:
        for file in tree.files(PICTURES):
            index[key(stem(file))].append(file)
    return index
