"""The embedded dataset: pictures inside a bundle, with the reference's detections, so that a device needs no others."""

from __future__ import annotations

from typing import Callable

import cv2
import numpy as np

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.manifest import PICTURES
from edgewright.runtime.detections import Detections
from edgewright.runtime.masks import compress
from edgewright.verify.datasets.dataset import Dataset, Item
from edgewright.verify.metrics.masked import Traced
from edgewright.verify.metrics.outlines import Masks, Runs
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.progress import Progress
from edgewright.verify.reference.detections import Reference
from edgewright.verify.reference.stored import opened, pack, unpack

INDEX = "reference/carried.npz"
MAX_PICTURES = 1000


def store(
    bundle: Bundle, dataset: Dataset, add: Callable[[str, bytes], str], progress: Progress
) -> dict[str, np.ndarray]:
    """Write the pictures through `add`, no larger than the model needs, and return the arrays for `INDEX`."""
    given = bundle.manifest.spec.input
    count = min(len(dataset), MAX_PICTURES)
    chosen = dataset.subset(index * len(dataset) // count for index in range(count))
    items: list[Item] = []
    truths = []
    for item, frame, truth in progress(chosen, "Packing pictures", count):
        height, width = frame.shape[:2]
        ratios = given.width / width, given.height / height
        scale = min(1.0, max(ratios) if given.fit == "stretch" else min(ratios))
        size = max(1, round(width * scale)), max(1, round(height * scale))
        data = cv2.imencode(".jpg", cv2.resize(frame, size), [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()
        items.append(Item(bundle.folder / add(_path(len(items)), data), item.group))
        if truth is not None:
            truths.append((truth.moved(np.divide(size, (width, height)).tolist()), size))
    arrays = pack(Reference(bundle).detect(Dataset(bundle.folder, items), progress))
    rows = [_as_rows(truth, size, masks="runs" in arrays) for truth, size in truths]
    labels = {f"truth_{key}": value for key, value in pack(rows).items()} if rows else {}
    return {**arrays, **labels, "units": np.array([item.group for item in items])}


def load(bundle: Bundle) -> tuple[Dataset, list[Detections]]:
    """Return a bundle's embedded dataset, and the reference's detections in each of its pictures.

    They are paired by order and not by the pixels' hash, since JPEG decoders differ in the last bit.
    """
    names = bundle.manifest.spec.names
    with opened(bundle, INDEX) as arrays:
        groups = list(map(int, arrays["units"]))
        expected = unpack(arrays, len(groups), len(names))
        labels = {key[len("truth_") :]: value for key, value in arrays.items() if key.startswith("truth_")}
        truths = list(map(_as_truth, unpack(labels, len(groups), len(names)))) if labels else []
    items = []
    for index, (group, found) in enumerate(zip(groups, expected)):
        # Reading a file checks its hash.
        bundle.read(_path(index))
        truth = truths[index] if truths else None
        items.append(Item(bundle.folder / _path(index), group, truth=truth, size=found.size))
    return Dataset(bundle.folder, items, names if truths else ()), expected


def _as_rows(truth: Truth, size: tuple[int, int], masks: bool) -> Detections:
    """Labels in the form that detections are stored in. An object without a mask has no text."""
    rows = Detections(truth.xyxy, truth.crowd, truth.labels)
    if not masks or truth.masks is None:
        return rows
    runs = [compress(truth.masks.edges(row, size), size) if has else "" for row, has in enumerate(truth.masks.shaped)]
    return Traced.of(rows, runs, size)


def _as_truth(rows: Detections) -> Truth:
    masks = None
    if isinstance(rows, Traced) and rows.size:
        masks = Masks.of([Runs(text, rows.size) if text else None for text in rows.runs])
    return Truth(rows.xyxy, rows.labels, rows.scores.astype(bool), masks=masks)


def _path(index: int) -> str:
    return f"{PICTURES}{index:04}.jpg"
