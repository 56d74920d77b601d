"""LabelMe: one JSON file of shapes a picture."""

from __future__ import annotations

import math
from typing import Sequence

from edgewright.verify.datasets.reading import sidecars
from edgewright.verify.datasets.reading.builder import Builder, Entry, Part, bounds, class_name, stated_size
from edgewright.verify.datasets.reading.syntax import json_keys, read_json
from edgewright.verify.datasets.reading.tree import Tree


def find(tree: Tree) -> list[Part]:
    files = sidecars.label_files(tree, ".json", lambda file: bool(json_keys(file) & {"shapes", "imagePath"}))
    return sidecars.by_folders("labelme", tree, files, _read)


def _read(builder: Builder, files: Sequence[str]) -> None:
    for file in files:
        with builder.reading(file):
            data = read_json(file)
            names = sidecars.picture_names(file, data.get("imagePath") or "")
            builder.picture(Entry(names, file, stated_size(data.get("imageWidth"), data.get("imageHeight"))))
            objects: dict[tuple[str, bool, object], list[list[Sequence[float]]]] = {}
            for index, shape in enumerate(data["shapes"] if builder.wants_boxes else ()):
                kind, points = shape.get("shape_type") or "polygon", shape["points"]
                if kind in ("point", "points", "line", "linestrip"):
                    builder.tally("shapes that outline no object, which were passed over", file)
                    continue
                if kind == "circle":
                    (x, y), radius = points[0], math.dist(*points)
                    points = [(x - radius, y - radius), (x + radius, y + radius)]
                # Polygons of one group are the visible pieces of one object.
                whole = kind != "polygon" or shape.get("group_id") is None
                key = class_name(shape["label"]), kind == "polygon", index if whole else (shape["group_id"],)
                objects.setdefault(key, []).append(points)
            for (label, outlined, _), pieces in objects.items():
                builder.box(label, bounds(point for piece in pieces for point in piece))
                if outlined:
                    builder.polygons(pieces)
