"""Detections as the arrays that a bundle keeps."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator, Mapping, Sequence

import numpy as np

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import BundleError, gist
from edgewright.runtime.inference.pipeline import MISFITS
from edgewright.verify.metrics.masked import Traced, traced
from edgewright.verify.metrics.outlines import read_outlines


@contextmanager
def opened(bundle: Bundle, path: str) -> Iterator[dict[str, np.ndarray]]:
    """A file's arrays. What goes wrong in making sense of them is an error that names it."""
    try:
        yield bundle.arrays(path)
    except MISFITS as error:
        raise BundleError(f"{bundle.folder / path}: damaged ({gist(error)})") from None


def pack(found: Sequence[Detections]) -> dict[str, np.ndarray]:
    """Join the detections of many pictures into flat arrays. `counts` says how many rows each picture has."""
    arrays = {name: np.concatenate([getattr(f, name) for f in found]) for name in ("xyxy", "scores", "labels")}
    if landmarks := [f.landmarks for f in found if f.landmarks is not None]:
        arrays["landmarks"] = np.concatenate(landmarks)
    if any(f.size for f in found):
        text = " ".join(runs for f in map(traced, found) if isinstance(f, Traced) for runs in f.runs)
        arrays.update(runs=np.frombuffer(text.encode(), np.uint8), sizes=np.array([f.size or (0, 0) for f in found]))
    return {"counts": np.array([len(f) for f in found]), **arrays}


def unpack(arrays: Mapping[str, np.ndarray], pictures: int, classes: int) -> list[Detections]:
    """Undo `pack`. Raises a ValueError unless the arrays are of so many pictures and classes."""
    whole = Detections(arrays["xyxy"], arrays["scores"], arrays["labels"], landmarks=arrays.get("landmarks"))
    counts, labels, points = arrays["counts"], whole.labels, whole.landmarks
    if any(array.dtype.kind not in "biuf" for array in (whole.xyxy, whole.scores, points) if array is not None):
        raise ValueError("its boxes, scores or landmarks are not numbers")
    if counts.shape != (pictures,) or counts.min() < 0 or counts.sum(dtype=float) != len(whole):
        raise ValueError("its counts do not add up")
    if labels.ndim != 1 or labels.dtype.kind != "i" or not ((labels >= 0) & (labels < classes)).all():
        raise ValueError("a label names no class")
    if points is not None and (points.ndim != 3 or len(points) != len(whole) or points.shape[2] != 2):
        raise ValueError("its landmarks do not match its boxes")
    rows = [slice(end - count, end) for count, end in zip(counts, counts.cumsum())]
    if "runs" not in arrays:
        return [whole[part] for part in rows]
    runs, sizes = arrays["runs"].tobytes().decode().split(" "), arrays["sizes"]
    if len(runs) != max(len(whole), 1) or sizes.shape != (pictures, 2) or sizes.dtype.kind != "i":
        raise ValueError("its masks do not match its boxes")
    for part, (width, height) in zip(rows, sizes.tolist()):
        read_outlines([{"size": (height, width), "counts": text} for text in runs[part] if text])
    return [Traced.of(whole[part], runs[part], tuple(size)) for part, size in zip(rows, sizes.tolist())]
