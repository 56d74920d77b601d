"""COCO: one JSON file of images, annotations and categories."""

from __future__ import annotations

import os
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.reading.builder import CROWD, Builder, Entry, Part, declared_size
from edgewright.verify.datasets.reading.syntax import flag, glance, json_keys, number, read_json
from edgewright.verify.datasets.reading.tree import Tree
from edgewright.verify.metrics.outlines import Runs

_KEYS = {"images", "annotations", "categories"}
_SMALL = 2**17


def find(tree: Tree) -> list[Part]:
    """A part for each COCO file. One with scores is passed over if there are labels for its split."""
    files = tree.files({".json"}, 2)
    if not tree.single:
        files = [file for file in files if not os.path.basename(file).startswith(("captions_", "person_keypoints_"))]
    files = [file for file in files if _is_coco(file)]
    # A model's results are often kept beside the labels.
    labelled = {tree.split(file) for file in files if "score" not in json_keys(file)}
    if labelled:
        labelled.add(None)
    files = [file for file in files if "score" not in json_keys(file) or tree.split(file) not in labelled]
    return [Part("coco", tree.split(file), file, partial(_read, file), [file]) for file in files]


def _is_coco(file: str) -> bool:
    if not json_keys(file) & _KEYS or glance(file).lstrip().startswith("["):
        return False
    return os.path.getsize(file) > _SMALL or is_annotations(read_json(file))


def is_annotations(data: Any) -> bool:
    """Whether parsed JSON is a whole COCO file."""
    return isinstance(data, dict) and data.keys() >= _KEYS


def read_id(value: Any) -> Any:
    """An id as a number where it is one. Some tools write ids as text."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def read_corners(boxes: list[Any]) -> np.ndarray:
    """Each `bbox` as left, top, right and bottom. One that has not four values is NaN."""
    try:
        corners = np.array([box["bbox"] for box in boxes], np.float64).reshape(len(boxes), 4)
    except ValueError:
        corners = np.array([[*map(number, box["bbox"])] if len(box["bbox"]) == 4 else [np.nan] * 4 for box in boxes])
    corners[:, 2:] += corners[:, :2]
    return corners


def broken(corners: np.ndarray) -> np.ndarray:
    """Which rows of corners are not finite, or have a negative size."""
    return ~(np.isfinite(corners).all(1) & (corners[:, 2:] >= corners[:, :2]).all(1))


def _read(file: str, builder: Builder) -> None:
    data = read_json(file)
    if not is_annotations(data):
        raise InputError(f"{file}: not COCO annotations, which have images, annotations and categories")
    with builder.reading(file):
        pictures = _read_pictures(file, data["images"], builder)
        names = _classes(data)
        category_ids = {read_id(category["id"]) for category in data["categories"]}
        if len(pictures) < len(data["images"]) or len(category_ids) < len(data["categories"]):
            raise ValueError("two images or two categories have the same id")
        builder.declare(names.values(), names)
        labels = {key: label for label, key in enumerate(names)}
        boxes = _read_boxes(file, data["annotations"] if builder.wants_boxes else [], pictures, labels, builder)
        _read_masks(file, boxes, builder)
        _read_keypoints(file, boxes, builder)


def _read_pictures(file: str, images: list[Any], builder: Builder) -> dict[Any, int]:
    """Add the images in the order of their ids, and return each id's index."""
    pictures = {}
    for image in sorted(images, key=lambda image: (isinstance(read_id(image["id"]), str), read_id(image["id"]))):
        size = declared_size(image.get("width"), image.get("height"))
        key = read_id(image["id"])
        name = image["file_name"] if "file_name" in image or "coco_url" not in image else image["coco_url"]
        pictures[key] = builder.picture(Entry((name.strip(),), file, size, key))
    return pictures


def _read_boxes(
    file: str, boxes: list[Any], picture_of: dict[Any, int], label_of: dict[Any, int], builder: Builder
) -> list[Any]:
    """Add the sound annotations, and return them. Each of the others is a fault."""
    if boxes and "score" in boxes[0]:
        builder.notes.append(f"{file}: its boxes have scores, as a model's do, but are read as labels")
    owners = np.array([picture_of.get(read_id(box["image_id"]), -1) for box in boxes], int)
    labels = np.array([label_of.get(read_id(box["category_id"]), -1) for box in boxes], int)
    corners = read_corners(boxes)
    good = (owners >= 0) & (labels >= 0) & ~broken(corners)
    for row in np.flatnonzero(~good):
        if owners[row] >= 0 and labels[row] >= 0:
            fault = f"image {boxes[row]['image_id']} has a bbox that is not x, y, width, height"
        else:
            field = "image_id" if owners[row] < 0 else "category_id"
            fault = f"a box has {field} {boxes[row][field]!r}, which the dataset does not list"
        builder.fault(f"{file}: {fault}")
    crowd = np.array([CROWD if box.get("iscrowd") and flag(box["iscrowd"]) else 0 for box in boxes], int)
    areas = np.array([number(box.get("area") or 0) for box in boxes])
    areas = np.where(areas > 0, areas, (corners[:, 2:] - corners[:, :2]).prod(1))
    builder.extend(owners[good].tolist(), labels[good].tolist(), corners[good], crowd[good].tolist())
    builder.areas.extend(areas[good])
    return list(compress(boxes, good.tolist()))


def _read_keypoints(file: str, boxes: list[Any], builder: Builder) -> None:
    """Add the boxes' landmarks. Each is x, y, and 0 if it is not labelled."""
    rows = [row for row, box in enumerate(boxes) if isinstance(box.get("keypoints"), list) and box["keypoints"]]
    by_count: dict[int, list[int]] = {}
    for row in rows:
        by_count.setdefault(len(boxes[row]["keypoints"]), []).append(row)
    for alike in by_count.values():
        with builder.optional(file):
            values = np.array([boxes[row]["keypoints"] for row in alike], np.float32).reshape(len(alike), -1, 3)
            builder.landmarks.append((alike, np.where(values[..., 2:] > 0, values[..., :2], np.float32("nan"))))


def _read_masks(file: str, boxes: list[Any], builder: Builder) -> None:
    builder.has_masks = any(map(segmentation, boxes))
    if not builder.wants_masks:
        return
    for row, box in enumerate(boxes):
        if segmentation(box):
            with builder.reading(f"{file}, the segmentation of a box in image {box['image_id']}"):
                builder.outline(box["segmentation"], row)
                outline, size = builder.outlines[row], builder.entries[builder.pictures[row]].size
                if isinstance(outline, Runs) and size not in (None, outline.size):
                    raise ValueError(f"is {outline.size[0]}x{outline.size[1]}, which is not the picture's size")


def segmentation(box: Any) -> Any:
    """An annotation's mask, or None. Tools that have no mask to write leave an empty list, or one inside another."""
    value = box.get("segmentation")
    return value if isinstance(value, (list, dict)) and value != [[]] else None


def _classes(data: Any) -> dict[Any, str]:
    """The name of each category id. Roboflow lists the parent of all classes as one more, which is left out."""
    used = {read_id(box["category_id"]) for box in data["annotations"]}
    parents = {category.get("supercategory") for category in data["categories"]}
    return {
        read_id(c["id"]): c["name"]
        for c in sorted(data["categories"], key=lambda c: read_id(c["id"]))
        if read_id(c["id"]) in used or not (c.get("supercategory") == "none" and c["name"] in parents)
    }
