"""PASCAL VOC and ILSVRC: one XML file a picture, and lists of them under `ImageSets`."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from functools import partial
from typing import Sequence
from xml.etree.ElementTree import Element

from edgewright.verify.datasets.reading import sidecars
from edgewright.verify.datasets.reading.builder import DIFFICULT, Builder, Entry, Part, bounds, declared_size, own_stem
from edgewright.verify.datasets.reading.locate import key, shared_start
from edgewright.verify.datasets.reading.syntax import flag, read_lines, read_xml, xml_root
from edgewright.verify.datasets.reading.tree import SPLITS, Tree, canonical, nearby, stem

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find(tree: Tree) -> list[Part]:
    """A part for each list under `ImageSets`, or without those, for each split that the folders are named for."""
    files = sidecars.label_files(tree, ".xml", lambda file: xml_root(file).lower() == "annotation")
    lists = _lists(tree) if files and not tree.single else {}
    if not lists:
        return sidecars.by_folders("voc", tree, files, partial(_read, tree))
    return [Part("voc", split, tree.path, partial(_listed, tree, own, files), own) for split, own in lists.items()]


def _lists(tree: Tree) -> dict[str, list[str]]:
    folders = [folder for folder in tree.folders if "imagesets" in key(folder[len(tree.root) :]).split("/")]
    # Given the annotations' own folder, the lists lie beside it.
    folders = folders or [os.path.normpath(os.path.join(tree.root, "..", "ImageSets", "Main"))]
    lists = defaultdict(list)
    for folder in folders:
        if os.path.basename(folder).lower() not in ("action", "layout", "segmentation"):
            # Those such as `cat_train.txt` list the same pictures again.
            for file in nearby(folder, r"[^_]+\.txt", 0):
                lists[canonical(own_stem(file))].append(file)
    return lists if lists.keys() & {*SPLITS, "trainval"} else {}


def _listed(tree: Tree, lists: list[str], files: list[str], builder: Builder) -> None:
    index = defaultdict(list)
    for file in files:
        # The frames of many videos share their names, so those are also kept with their folder's.
        for name in (own_stem(file), "/".join(key(file[:-4]).split("/")[-2:])):
            index[key(name)].append(file)
    chosen: dict[str, None] = {}
    for listing in lists:
        for _, line in read_lines(listing):
            # ILSVRC numbers its lines.
            name = re.sub(r"(?i)\.xml$", "", line if key(stem(line)) in index else re.sub(r"\s+-?\d+$", "", line))
            found = index.get("/".join(key(name).split("/")[-2:])) or index.get(key(stem(name)), [])
            found = [file for file in found if key(file[:-4]).endswith("/" + key(name))] or found
            if found:
                chosen[max(found, key=lambda file: shared_start(file, listing))] = None
            else:
                builder.picture(Entry((name,), listing))
                builder.tally(sidecars.UNLABELLED, name)
    _read(tree, builder, list(chosen))


def _read(tree: Tree, builder: Builder, files: Sequence[str]) -> None:
    words = _synsets(tree)
    for file in files:
        if not os.path.getsize(file):
            builder.picture(Entry((own_stem(file),), file))
            continue
        with builder.reading(file):
            root = read_xml(file)
            names = sidecars.picture_names(file, root.findtext("filename", "").strip())
            builder.picture(
                Entry(names, file, declared_size(root.findtext("size/width"), root.findtext("size/height")))
            )
            if builder.wants_boxes:
                for thing in root.findall("object") + root.findall("objects/object"):
                    _read_object(builder, thing, words)


def _read_object(builder: Builder, thing: Element, words: dict[str, str]) -> None:
    name = thing.findtext("name", "").strip()
    box = thing.find("bndbox")
    # The first LabelMe, and CVAT's export of that name, write the same file with polygons.
    points = [(point.findtext("x"), point.findtext("y")) for point in thing.findall("polygon/pt")]
    if flag(thing.findtext("deleted")):
        return
    if box is None and not points:
        raise ValueError(f"the object {name!r} has no bndbox")
    difficult = flag(thing.findtext("difficult") or thing.findtext("Difficult"))
    corners = bounds(points) if box is None else map(box.findtext, _CORNERS)
    builder.box(words.get(name, name), corners, DIFFICULT if difficult else 0)


def _synsets(tree: Tree) -> dict[str, str]:
    """The word for each WordNet id, by which ILSVRC names its classes. It is empty for other datasets."""
    words: dict[str, str] = {}
    for file in nearby(tree.root, r"LOC_synset_mapping\.txt|map_(det|vid|clsloc)\.txt|synset_words\.txt")[:1]:
        for _, line in read_lines(file):
            match = re.match(r"(n\d{8})\s+(?:\d+\s+)?([^,]+)", line)
            if match:
                words[match[1]] = match[2] if match[2] not in words.values() else f"{match[2]} {match[1]}"
    return words
