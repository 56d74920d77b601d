"""Working out what a `--data` or `--calib` path holds, and which split of it is meant."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Callable

from edgewright.runtime.errors import InputError
from edgewright.runtime.io.media import PICTURES, VIDEOS, Video
from edgewright.verify.datasets.dataset import Dataset, Item
from edgewright.verify.datasets.formats import coco, cvat, dlib, label_studio, labelme, open_images, text, voc, yolo
from edgewright.verify.datasets.reading.assemble import assemble
from edgewright.verify.datasets.reading.builder import Builder, Part
from edgewright.verify.datasets.reading.locate import Locator
from edgewright.verify.datasets.reading.syntax import read_json, read_xml
from edgewright.verify.datasets.reading.tree import SPLITS, Tree, canonical, split_in

# Where a folder holds its labels in several formats, the first of these is read.
_FINDERS: tuple[Callable[[Tree], list[Part]], ...] = (
    *(module.find for module in (yolo, coco, voc, cvat, open_images, label_studio, labelme, dlib)),
    partial(yolo.find, bare=True),
    text.find,
)
_LABEL_SUFFIXES = {".json", ".xml", ".txt", ".csv", ".tsv"}
_ARCHIVES = (".zip", ".tgz", ".gz", ".7z", ".rar")
SUFFIXES = _LABEL_SUFFIXES | PICTURES | VIDEOS | {".yaml", ".yml", ".data", *_ARCHIVES}
"""Those of the files that datasets come in."""
# Frames closer than this add little, and those within a block of time are far from independent.
_FRAMES_A_SECOND = 5
_BLOCK_SECONDS = 2
_MAX_FRAMES = 1500
# In a folder that seems to have no labels, this many JSON and XML files are checked for damage.
_CHECKED = 5
# Another split is read for its classes only up to this size.
_SURVEYED_BYTES, _SURVEYED_FILES = 2**26, 50_000


def open_dataset(
    source: str | os.PathLike[str], split: str | None = None, pictures: bool = True, *, calibration: bool = False
) -> Dataset:
    """A split of the dataset in a folder or an annotation file; otherwise the pictures and videos there.

    The default split is val, else test. For `calibration` it is train, and no boxes are read.
    Without `pictures`, the files need not be there.
    """
    found = Splits(source)
    part, notes = found.choose(split, calibration)
    dataset = found.read(part, Builder(boxes=not calibration), pictures)
    return replace(dataset, notes=notes + dataset.notes)


def splits(source: str | os.PathLike[str]) -> list[str]:
    """Which of train, val and test the dataset has."""
    own = {part.split for part in Splits(source).parts}
    return [split for split in SPLITS if split in own]


class Splits:
    """A path whose splits have been found, but not read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.path.exists(path):
            raise InputError(f"{path}: no such file or folder")
        self._tree = tree = Tree(path)
        self._media = tree.by_split(sorted(tree.files(PICTURES | VIDEOS), key=lambda file: file.split(os.sep)))
        parts: list[Part] = next(filter(None, (find(tree) for find in _FINDERS)), [])
        self.unlabelled = [Part("", split, tree.path, lambda _: None) for split in self._media]
        """The pictures of each split, whatever labels there are."""
        parts = parts or self.unlabelled
        if not parts:
            self._refuse()
        if not {"train", "val"} & {part.split for part in parts}:
            parts = [part._replace(split="train") if part.split == "trainval" else part for part in parts]
        self.parts = parts
        self._classes: dict[int, Builder] = {}

    def _refuse(self) -> None:
        self._check_syntax()
        archives = self._tree.files(_ARCHIVES, 1)
        if archives:
            raise InputError(f"{archives[0]}: an archive; unpack it, and give the folder")
        raise InputError(
            f"{self._tree.path}: holds no pictures, videos or labels of a known format "
            "(COCO, VOC, YOLO, Open Images, CVAT, LabelMe, Label Studio or dlib)"
        )

    def _check_syntax(self) -> None:
        """Damaged labels must not pass for none."""
        for file in self._tree.files({".json", ".xml"}, 1)[:_CHECKED]:
            if file.lower().endswith(".json"):
                read_json(file)
            else:
                read_xml(file)

    def choose(self, split: str | None, calibration: bool = False) -> tuple[Part, list[str]]:
        """The part that is meant, and what the user should know of the choice."""
        path = self._tree.path
        own = list(dict.fromkeys(part.split for part in self.parts))
        if split:
            chosen = self._called(split)
            if not chosen:
                known = f"it has {', '.join(filter(None, own))}" if any(own) else "it has no splits"
                raise InputError(f"{path}: has no split named {split!r}; {known}")
        else:
            order = ("train", "trainval", None, "val", "test") if calibration else ("val", "test", None, "train")
            best = next((name for name in order if name in own), own[0])
            chosen = [part for part in self.parts if part.split == best]
        if len(chosen) > 1:
            raise InputError(
                f"{path}: holds several sets, such as {chosen[0].path} and {chosen[1].path}; give one file"
            )
        name = chosen[0].split
        if split or own == [None] or (calibration and len(own) == 1):
            return chosen[0], []
        if name in ("train", "trainval") and not calibration:
            return chosen[0], [f"{path}: has no val or test split, so its training pictures are used"]
        which = f"its {name} split" if name else "what lies outside its splits"
        return chosen[0], [f"{path}: {which} is used" + (" for calibration" if calibration else "; see --split")]

    def _called(self, split: str) -> list[Part]:
        """The parts that `--split` may mean: by their split, or failing that, by a piece of their path."""
        unsplit = all(part.split is None for part in self.parts)
        if unsplit and split_in(os.path.basename(self._tree.path)) == canonical(split):
            return self.parts
        chosen = [part for part in self.parts if part.split == canonical(split)]
        if not chosen and split.isalpha():
            chosen = [part for part in self.parts if part.split == (split_in(split) or "")]
        return chosen or [part for part in self.parts if split.lower() in part.path[len(self._tree.root) :].lower()]

    def read(self, part: Part, builder: Builder, pictures: bool = True) -> Dataset:
        """Read one part through a new builder. Without `pictures`, the files need not be there."""
        if not part.format:
            if builder.wants_boxes:
                with builder.reading(part.path):
                    self._check_syntax()
            return self._unlabelled(self._media[part.split])
        part.read(builder)
        return assemble(builder, part, self._names(part, builder), Locator(self._tree, part.split), pictures)

    def _names(self, part: Part, own: Builder) -> list[str]:
        """The classes of all splits, so that a label means the same in each: those listed, then the rest sorted."""
        builders = []
        for index, other in enumerate(self.parts):
            shared = own.wants_boxes and None not in (part.split, other.split)
            if other is not part and shared and _is_light(other):
                if index not in self._classes:
                    self._classes[index] = Builder(faults=[])
                    with suppress(InputError):
                        other.read(self._classes[index])
                builders.append(self._classes[index])
            elif other is part and _is_light(part):
                builders.append(own)
        names: list[str] = []
        for builder in (*builders, own):
            known = set(names)
            names += [name for name in builder.names[: builder.declared] if name not in known]
        return names + sorted({name for builder in (*builders, own) for name in builder.names} - set(names))

    def _unlabelled(self, files: list[str]) -> Dataset:
        items: list[Item] = []
        damaged = []
        for file in map(Path, files):
            group = items[-1].group + 1 if items else 0
            if file.suffix.lower() in PICTURES:
                items.append(Item(file, group))
                continue
            video = Video(file)
            items += _video_items(file, video, group)
            if damage := video.damage():
                damaged.append(str(damage))
        stems = {item.path.stem for item in items}
        unread = [file for file in self._tree.files(_LABEL_SUFFIXES) if Path(file).stem in stems]
        unread = unread or self._tree.files(_LABEL_SUFFIXES - {".txt"}, 1)
        notes = [f"{unread[0]}: not labels of a known format, so the pictures have none"] if unread else []
        return Dataset(Path(self._tree.path), items, notes=damaged + notes + self._tree.merged(files))


def _is_light(part: Part) -> bool:
    """Whether a part is small enough to be read only for its classes."""
    return 0 < len(part.files) <= _SURVEYED_FILES and os.path.getsize(part.files[0]) <= _SURVEYED_BYTES


def _video_items(path: Path, video: Video, first_group: int) -> list[Item]:
    # Containers often misstate their length, so the frames are counted.
    list(video.frames(()))
    step = max(1, round(video.fps / _FRAMES_A_SECOND), math.ceil(video.length / _MAX_FRAMES))
    block = max(step, round(video.fps * _BLOCK_SECONDS))
    return [Item(path, first_group + number // block, number) for number in range(0, video.length, step)]
