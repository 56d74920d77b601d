"""YOLO: a text file a picture, with each box's class, centre and size in fractions.

Ultralytics and Roboflow describe the splits in a YAML file, and Darknet in a `.data` file.
"""

from __future__ import annotations

import os
import re
from functools import lru_cache, partial
from typing import Any, Iterator, Sequence

from edgewright.runtime.errors import InputError
from edgewright.runtime.io.media import PICTURES
from edgewright.verify.datasets.classes import placeholders
from edgewright.verify.datasets.reading import sidecars
from edgewright.verify.datasets.reading.builder import Builder, Entry, Part, bounds, own_stem
from edgewright.verify.datasets.reading.locate import key
from edgewright.verify.datasets.reading.rows import YAML, cells, is_number, names_file, read_darknet, read_names
from edgewright.verify.datasets.reading.syntax import glance, number, read_lines, read_yaml
from edgewright.verify.datasets.reading.tree import SPLITS, Tree, canonical, is_picture, nearby, split_in, stem

# Augmented exports overshoot the picture a little. Pixels overshoot it by far more.
MAX_FRACTION = 1.5
_MAX_UNNAMED = 5000


def find(tree: Tree, bare: bool = False) -> list[Part]:
    """A part for each split of a YAML or `.data` file. With `bare`, also where no picture has a label file."""
    configs = [file for file in tree.files({".yaml", ".yml", ".data"}, 1) if tree.single or _is_config(file)]
    for group in ([file for file in configs if file.lower().endswith("ml")], configs):
        top = [file for file in group if os.path.dirname(file) == tree.root] or group
        top = [file for file in top if own_stem(file).lower() in ("data", "dataset")] or top
        parts = [part for file in top for part in _configured(file, tree.single, bare)]
        if parts:
            return parts
    return lists(tree) if tree.single else []


def lists(tree: Tree) -> list[Part]:
    """Darknet's lists of pictures, such as `train.txt`, without a `.data` file."""
    files = [file for file in tree.files({".txt"}, 0) if (tree.single or tree.split(file)) and _is_list(file)]
    return [Part("yolo", tree.split(file), file, partial(_read_list, file, tree.root)) for file in files]


def _read_list(file: str, folder: str, builder: Builder) -> None:
    _read_split([file], folder, *_surroundings(folder, builder), [], builder)


def _surroundings(folder: str, builder: Builder) -> tuple[str | None, bool]:
    """The list of names for labels that no configuration describes, and whether their rows end in keypoints."""
    if not builder.wants_boxes:
        return None, False
    names = names_file(folder)
    if names:
        builder.notes.append(f"the class numbers are named by {names}")
    configs = map(read_yaml, nearby(folder, YAML, 2)[:1])
    return names, any(isinstance(config, dict) and "kpt_shape" in config for config in configs)


def _is_config(file: str) -> bool:
    return re.search(r"""(?m)(^|[{,])[\s"']{0,9}names["']? *[:=]""", glance(file, end=True)) is not None


def _is_list(file: str) -> bool:
    return is_picture(glance(file).strip().partition("\n")[0].strip('\r\t "'))


def _configured(file: str, named: bool, bare: bool) -> list[Part]:
    """The parts that a configuration lists. `named` says that the user gave this very file."""
    folder = os.path.dirname(file)
    config: Any = read_darknet(file) if file.lower().endswith(".data") else read_yaml(file)
    if not isinstance(config, dict) or "names" not in config:
        raise InputError(f"{file}: not a YOLO dataset, which has `names`, and `train`, `val` or `test`")
    names = _resolve(config["names"], [folder]) if isinstance(config["names"], str) else file
    if names is None:
        raise InputError(f"{file}: its list of class names, {config['names'][:80]}, is not there")
    listed = {canonical(name): value if isinstance(value, list) else [value] for name, value in config.items()}
    listed = {split: [e for e in listed[split] if e and isinstance(e, str)] for split in listed if split in SPLITS}
    bases = _bases(config.get("path"), folder, [entry for entries in listed.values() for entry in entries])
    taken = {}
    for split, entries in listed.items():
        places = [_resolve(entry, bases) for entry in dict.fromkeys(entries)]
        if any(places) and not all(places):
            raise InputError(f"{file}: part of its {split} split is not there")
        taken[split] = [place for place in places if place]
    if not (named or bare or any(label for found in taken.values() for _, label in _pairs(found, bases[0]))):
        return []
    parts = []
    for split, found in taken.items():
        outside = [place for place in found if os.path.relpath(place, folder).split(os.sep)[0] == ".."]
        notes = [f"{file}: its {split} split is read from {place}, outside its folder" for place in outside]
        if split != "train" and not set(found).isdisjoint(taken.get("train", ())):
            notes.append(f"{found[0]}: is the train split too, so scores on it flatter a model trained there")
        if found:
            read = partial(_read_split, found, bases[0], names, "kpt_shape" in config, notes)
            parts.append(Part("yolo", split, file, read))
    if not parts and named:
        raise InputError(f"{file}: none of the folders or lists that its train, val and test name is there")
    return parts


def _bases(home: Any, folder: str, entries: list[str]) -> list[str]:
    """Where the splits lie. A `path` from another machine is a last resort: its end may name a neighbouring set."""
    home = os.path.normpath(os.path.join(folder, home)) if isinstance(home, str) else folder
    if os.path.isdir(home):
        return [home, folder]
    if any(_resolve(entry, [folder]) for entry in entries):
        return [folder]
    return [_resolve(home, [folder, os.path.join(folder, "..")]) or folder]


def _resolve(entry: str, bases: Sequence[str]) -> str | None:
    """Where a path leads, once as much of its start is dropped as belongs to another machine."""
    parts = entry.strip().replace("\\", "/").rstrip("/").split("/")
    tails = ["/".join(parts[start:]) for start in range(min(len(parts), 64))]
    # `valid/images` must not become `images`, which holds the training pictures too.
    split = split_in("/".join(parts[-2:]))
    tails = [tail for tail in tails if tail and (split is None or split_in(tail) == split)]
    # Roboflow writes `../train` for a folder beside the file, and a real `../train` would be another dataset.
    if parts[0] == ".." and len(parts) > 2:
        tails[:2] = tails[1::-1]
    places = (os.path.normpath(os.path.join(base, tail)) for tail in tails for base in bases)
    for place in places:
        # On Windows, the case of a name did not matter.
        found = place if os.path.exists(place) else _listing(os.path.dirname(place)).get(key(os.path.basename(place)))
        if found:
            return found
    return None


def _listing(folder: str) -> dict[str, str]:
    try:
        return {key(name): os.path.join(folder, name) for name in os.listdir(folder or ".")}
    except (OSError, ValueError):
        return {}


def _read_split(
    places: list[str], base: str, names: str | None, poses: bool, notes: list[str], builder: Builder
) -> None:
    _declare(builder, names)
    builder.notes += notes
    labelled = False
    for picture, file in dict(_pairs(places, base)).items():
        builder.picture(Entry((os.path.abspath(picture), os.path.basename(picture)), file or picture))
        if builder.wants_boxes and file:
            labelled = True
            _read_boxes(builder, file, poses)
        elif builder.wants_boxes:
            builder.tally(sidecars.UNLABELLED, picture)
    if builder.wants_boxes and builder.entries and not labelled:
        builder.fault(f"{places[0]}: none of its pictures has a label file, in `labels` or beside it")


def _pairs(places: list[str], base: str) -> Iterator[tuple[str, str | None]]:
    """Each picture with its label file."""
    listing = lru_cache(None)(_listing)
    for picture in (picture for place in places for picture in _pictures(place, base)):
        files = (listing(place).get(key(stem(picture)) + ".txt") for place in _label_folders(os.path.dirname(picture)))
        yield picture, next(filter(None, files), None)


def _pictures(place: str, base: str) -> list[str]:
    if os.path.isdir(place):
        return Tree(place).files(PICTURES)
    bases = [os.path.dirname(place), base]
    resolve = lru_cache(None)(lambda folder: _resolve(folder or ".", bases) or os.path.join(bases[0], folder))
    listed = (os.path.split(line.strip('"').replace("\\", "/")) for _, line in read_lines(place))
    return [os.path.join(resolve(folder), name) for folder, name in listed]


def _label_folders(folder: str) -> list[str]:
    pattern = r"(?i)^(.*[/\\]|)(?:images|JPEGImages)(?=[/\\]|$)"
    swapped = [re.sub(pattern, rf"\1{name}", folder) for name in ("labels", "Labels")]
    return [*swapped, folder, os.path.join(folder, "labels"), os.path.join(folder, "..", "labels")]


def read_loose(builder: Builder, files: Sequence[str]) -> None:
    """Label files that no configuration describes."""
    names, poses = _surroundings(os.path.dirname(files[0]), builder)
    _declare(builder, names)
    for file in files:
        builder.picture(Entry((own_stem(file),), file))
        if builder.wants_boxes:
            _read_boxes(builder, file, poses)


def _declare(builder: Builder, names: str | None) -> None:
    listed = read_names(names) if names else []
    builder.declare(listed, range(len(listed)))
    builder.fractions = True
    builder.unnamed = not listed


def _read_boxes(builder: Builder, file: str, poses: bool) -> None:
    with builder.reading(file):
        for index, line in read_lines(file):
            row = cells(line)
            if not any(map(is_number, row)) and not line.startswith("\0") and index == 1 and len(row) >= 5:
                continue  # A header.
            try:
                if row:
                    _read_box(builder, [number(cell) for cell in (row[:5] if poses else row)])
            except ValueError as error:
                builder.fault(f"{file}, line {index}: {error}")


def _read_box(builder: Builder, row: list[float]) -> None:
    label, *values = row
    if len(values) in (4, 5):  # A fifth is a score or a track's number.
        values = values[:4]
        x, y, width, height = values
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:
        corners = bounds(zip(values[::2], values[1::2]))
    else:
        raise ValueError(f"has {len(row)} values, which make neither a box nor a polygon")
    if max(map(abs, values)) > MAX_FRACTION:
        raise ValueError(f"{max(values, key=abs):g} is not a fraction of the picture's side, as YOLO's values are")
    if not label.is_integer():
        raise ValueError(f"{label:g} is not a class number")
    is_new = label >= builder.declared
    if builder.unnamed and is_new and label < _MAX_UNNAMED:
        builder.declare(placeholders(int(label) + 1), range(int(label) + 1))
    builder.box(int(label), corners)
    if len(values) > 4:
        builder.outline(values)
