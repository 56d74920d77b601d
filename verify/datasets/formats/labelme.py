"""LabelMe: one JSON file of shapes a picture."""

from __future__ import annotations

import math
from typing import Any, Sequence

from edgewright.verify.datasets.reading import sidecars
from edgewright.verify.datasets.reading.builder import Builder, Entry, Part, bounds, class_name, declared_size
from edgewright.verify.datasets.reading.syntax import json_keys, read_json
from edgewright.verify.datasets.reading.tree import Tree


def find(tree: Tree) -> list[Part]:
    """A part for each split of LabelMe's JSON files."""
    files = sidecars.label_files(tree, ".json", lambda file: bool(json_keys(file) & {"shapes", "imagePath"}))
    return sidecars.by_folders("labelme", tree, files, _read)


def _read(builder: Builder, files: Sequence[str]) -> None:
    for file in files:
        with builder.reading(file):
            data = read_json(file)
            names = sidecars.picture_names(file, data.get("imagePath") or "")
            builder.picture(Entry(names, file, declared_size(data.get("imageWidth"), data.get("imageHeight"))))
            if builder.wants_boxes:
                _read_shapes(builder, file, data["shapes"])


def _read_shapes(builder: Builder, file: str, shapes: list[Any]) -> None:
    objects: dict[tuple[str, bool, object], list[list[Sequence[float]]]] = {}
    for index, shape in enumerate(shapes):
        kind = shape.get("shape_type") or "polygon"
        points = shape["points"]
        if kind in ("point", "points", "line", "linestrip"):
            builder.tally("shapes that outline no object, which were passed over", file)
            continue
        if kind == "circle":
            x, y = points[0]
            radius = math.dist(*points)
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        # Polygons of one group are the visible pieces of one object.
        outlined = kind == "polygon"
        owner = ("group", shape["group_id"]) if outlined and shape.get("group_id") is not None else ("shape", index)
        objects.setdefault((class_name(shape["label"]), outlined, owner), []).append(points)
    for (label, outlined, _), pieces in objects.items():
        builder.box(label, bounds(point for piece in pieces for point in piece))
        if outlined:
            builder.polygons(pieces)
