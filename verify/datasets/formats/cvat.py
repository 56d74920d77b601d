"""CVAT's XML, for images and for video whose frames were exported with it."""

from __future__ import annotations

import os
import re
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from edgewright.runtime.io.media import PICTURES
from edgewright.verify.datasets.reading.builder import Builder, Entry, Part, bounds, declared_size, rotated_bounds
from edgewright.verify.datasets.reading.syntax import flag, number, read_xml, xml_root
from edgewright.verify.datasets.reading.tree import Tree, canonical, split_in, stem

# Neighbouring frames are far from independent, so the bootstrap takes about two seconds of them at a time.
_BLOCK = 50


def find(tree: Tree) -> list[Part]:
    """A part for each subset of each CVAT file."""
    parts = []
    for file in tree.files({".xml"}, 1):
        if xml_root(file) == "annotations":
            root = read_xml(file)
            # A project's export holds all of its splits.
            for subset in sorted({image.get("subset", "") for image in root.findall("image")}) or [""]:
                split = tree.split(file) if subset in ("", "default") else split_in(subset) or canonical(subset)
                read = partial(_read, file, root, subset)
                reread = partial(_read, file, None, subset)
                parts.append(Part("cvat", split, file, read, [file], reread))
    return parts


def _read(file: str, root: Element | None, subset: str, builder: Builder) -> None:
    root = read_xml(file) if root is None else root
    labels = [label for label in root.findall("meta/*/labels/label") if label.findtext("type") != "tag"]
    builder.declare(dict.fromkeys(label.findtext("name", "").strip() for label in labels))
    for image in root.findall("image"):
        if image.get("subset", "") == subset:
            with builder.reading(f"{file}, image {image.get('name')}"):
                size = declared_size(image.get("width"), image.get("height"))
                picture = builder.picture(Entry((image.attrib["name"].strip(),), file, size))
                if builder.wants_boxes:
                    for shape in image:
                        _read_shape(builder, shape, shape.get("label", ""), picture)
    if not builder.entries:
        with builder.reading(file):
            _read_tracks(builder, file, root)


def _read_tracks(builder: Builder, file: str, root: Element) -> None:
    size = declared_size(root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height"))
    marked = {int(shape.attrib["frame"]) for shape in root.findall("track/*")}
    # A frame that no track crosses is empty.
    folder = os.path.dirname(file) or "."
    exported = Tree(folder).files(PICTURES, 0) + Tree(os.path.join(folder, "images")).files(PICTURES)
    frames = sorted(marked | {int(name[6:]) for name in map(stem, exported) if re.fullmatch(r"frame_\d{6}", name)})
    pictures = {n: builder.picture(Entry((f"frame_{n:06d}",), file, size, group=n // _BLOCK)) for n in frames}
    if not builder.wants_boxes:
        return
    for track in root.findall("track"):
        for shape in track:
            if not flag(shape.get("outside")):
                _read_shape(builder, shape, track.attrib["label"], pictures[int(shape.attrib["frame"])])


def _read_shape(builder: Builder, shape: Element, label: str, picture: int) -> None:
    def values(*names: str) -> list[float]:
        return [number(shape.attrib[name]) for name in names]

    degrees = number(shape.get("rotation") or 0)
    if shape.tag == "box":
        box = values("xtl", "ytl", "xbr", "ybr")
        corners = rotated_bounds(box, degrees, ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2))
    elif shape.tag == "polygon":
        points = [point.split(",") for point in shape.attrib["points"].split(";")]
        builder.box(label, bounds(points), picture=picture)
        builder.polygons([points])
        return
    elif shape.tag == "mask":
        x, y, width, height = values("left", "top", "width", "height")
        corners = (x, y, x + width, y + height)
    elif shape.tag == "ellipse":
        x, y, a, b = values("cx", "cy", "rx", "ry")
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        across, down = np.hypot(a * cos, b * sin), np.hypot(a * sin, b * cos)
        corners = (x - across, y - down, x + across, y + down)
    else:
        builder.tally("shapes that outline no object, which were passed over", shape.tag)
        return
    builder.box(label, corners, picture=picture)
