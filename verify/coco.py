"""COCO's annotation and result files."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any, Callable

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import InputError, gist
from edgewright.runtime.media import PICTURES, list_media
from edgewright.verify.dataset import Dataset, Item
from edgewright.verify.metrics import MAX_BOXES, Truth

MAX_BYTES = 2**30
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of 1 GiB")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({gist(error)})") from None


def is_annotations(data: Any) -> bool:
    return isinstance(data, dict) and {"images", "annotations", "categories"} <= data.keys()


def read_annotations(path: Path, data: Any, pictures: bool = True) -> Dataset:
    """Without `pictures`, the files need not be there."""
    if not is_annotations(data):
        raise InputError(f"{path}: not COCO annotations, which have images, annotations and categories")
    locate = _locator(path) if pictures else Path
    try:
        categories = dict(sorted((_id(c["id"]), str(c["name"])) for c in data["categories"]))
        images = dict(sorted(((_id(image["id"]), image) for image in data["images"]), key=lambda pair: pair[0]))
        if len(images) < len(data["images"]) or len(categories) < len(data["categories"]):
            raise InputError(f"{path}: two images or two categories have the same id")
        boxes = _by_image(path, data["annotations"], images, categories)
        # Roboflow lists the parent of all classes as one more class.
        used = {_id(box["category_id"]) for box in data["annotations"]}
        parents = {c.get("supercategory") for c in data["categories"] if _id(c["id"]) in used}
        roots = {_id(c["id"]) for c in data["categories"] if c.get("supercategory") == "none" and c["name"] in parents}
        categories = {key: name for key, name in categories.items() if key in used or key not in roots}
        index = {key: label for label, key in enumerate(categories)}
        items = []
        for unit, (key, image) in enumerate(images.items()):
            labels = np.array([index[_id(box["category_id"])] for box in boxes[key]], np.int64)
            crowd = np.array([bool(int(box.get("iscrowd") or 0)) for box in boxes[key]], bool)
            size = (int(image["width"]), int(image["height"])) if image.get("width") and image.get("height") else None
            truth = Truth(_corners(path, boxes[key]), labels, crowd)
            items.append(Item(locate(image["file_name"]), unit, None, truth, size, key))
    except _MALFORMED as error:
        raise _malformed(path, "annotations", error) from None
    if not items:
        raise InputError(f"{path}: lists no pictures")
    return Dataset(path, items, tuple(categories.values()), tuple(categories))


def read_results(path: Path, dataset: Dataset) -> list[Detections]:
    """Detections for each of the dataset's pictures, cut to the best of each class as pycocotools does."""
    data = read_json(path)
    if not isinstance(data, list):
        raise InputError(f"{path}: not COCO results, which are a list of image_id, category_id, bbox and score")
    index = {key: label for label, key in enumerate(dataset.category_ids)}
    found = []
    try:
        by_image = _by_image(path, data, dict.fromkeys(item.id for item in dataset.items), index)
        for item in dataset.items:
            boxes = by_image[item.id]
            labels = np.array([index[_id(box["category_id"])] for box in boxes], np.int64)
            scores = np.array([float(box["score"]) for box in boxes])
            if not np.isfinite(scores).all():
                raise ValueError(f"a score of image {item.id} is not a number")
            ranked = Detections(_corners(path, boxes), scores, labels)[np.argsort(-scores, kind="stable")]
            order = np.argsort(ranked.labels, kind="stable")
            rank = np.arange(len(order)) - np.searchsorted(ranked.labels[order], ranked.labels[order])
            found.append(ranked[np.sort(order[rank < MAX_BOXES])])
    except _MALFORMED as error:
        raise _malformed(path, "results", error) from None
    return found


def _malformed(path: Path, kind: str, error: Exception) -> InputError:
    cause = f"an entry has no {error}" if isinstance(error, KeyError) else gist(error)
    return InputError(f"{path}: malformed COCO {kind} ({cause})")


def _id(value: Any) -> Any:
    """Some tools write ids as text."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _by_image(path: Path, boxes: list[Any], images: dict[Any, Any], categories: dict[Any, Any]) -> dict[Any, list[Any]]:
    grouped = defaultdict(list)
    for box in boxes:
        for key, known in (("image_id", images), ("category_id", categories)):
            if _id(box[key]) not in known:
                raise InputError(f"{path}: a box has {key} {box[key]!r}, which the dataset does not list")
        grouped[_id(box["image_id"])].append(box)
    return grouped


def _corners(path: Path, boxes: list[Any]) -> np.ndarray:
    corners = np.array([box["bbox"] for box in boxes], np.float64).reshape(len(boxes), 4)
    if not np.isfinite(corners).all() or (corners[:, 2:] < 0).any():
        raise InputError(f"{path}: image {boxes[0]['image_id']} has a bbox that is not x, y, width, height")
    corners[:, 2:] += corners[:, :2]
    return corners


def _locator(path: Path) -> Callable[[str], Path]:
    """Finds a picture by the end of its name, since the start is often another machine's."""
    root = path.absolute().parent
    root = root.parent if root.name.lower() == "annotations" else root
    files = defaultdict(list)
    for file in list_media(root, PICTURES):
        files[file.name.lower()].append(file)

    def locate(name: str) -> Path:
        if (root / name).is_file():
            return root / name
        parts = PureWindowsPath(name.lower()).parts
        found = files[parts[-1]] if parts else []
        for depth in range(2, len(parts) + 1):
            found = [f for f in found if tuple(p.lower() for p in f.parts[-depth:]) == parts[-depth:]] or found
        found = [file for file in found if file.parent.name in path.stem] or found
        if len(found) != 1:
            cause = f"could be {found[0]} or {found[1]}" if found else f"is not under {root}"
            raise InputError(f"{path}: its picture {name} {cause}")
        return found[0]

    return locate
