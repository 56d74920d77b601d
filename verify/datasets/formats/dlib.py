"""dlib's XML, as its imglab tool writes it."""

from __future__ import annotations

from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from edgewright.verify.datasets.classes import UNNAMED
from edgewright.verify.datasets.reading.builder import CROWD, MAX_POINTS, Builder, Entry, Part, declared_size
from edgewright.verify.datasets.reading.syntax import flag, number, read_xml, xml_root
from edgewright.verify.datasets.reading.tree import Tree


def find(tree: Tree) -> list[Part]:
    """A part for each of dlib's XML files."""
    files = [file for file in tree.files({".xml"}, 1) if xml_root(file) == "dataset"]
    return [Part("dlib", tree.split(file), file, partial(_read, file), [file]) for file in files]


def _read(file: str, builder: Builder) -> None:
    root = read_xml(file)
    # Landmarks are ordered by number where their names are numbers, whether or not those are padded.
    names = sorted({part.get("name", "") for part in root.iter("part")}, key=lambda name: (name.zfill(9), name))
    places = {name: place for place, name in enumerate(names)}
    for image in root.findall("images/image"):
        with builder.reading(f"{file}, image {image.get('file')}"):
            size = declared_size(image.get("width"), image.get("height"))
            builder.picture(Entry((image.attrib["file"].strip(),), file, size))
            if not builder.wants_boxes:
                continue
            for box in image.findall("box"):
                x, y, width, height = (number(box.attrib[name]) for name in ("left", "top", "width", "height"))
                label = box.findtext("label", "").strip() or UNNAMED
                builder.box(label, (x, y, x + width, y + height), CROWD if flag(box.get("ignore")) else 0)
                if box.find("part") is not None and len(places) <= MAX_POINTS:
                    with builder.optional(file):
                        builder.landmarks.append(([len(builder.labels) - 1], _parts(box, places)))


def _parts(box: Element, places: dict[str, int]) -> np.ndarray:
    points = np.full((1, len(places), 2), np.nan, np.float32)
    for part in box.findall("part"):
        points[0, places[part.get("name", "")]] = number(part.attrib["x"]), number(part.attrib["y"])
    return points
