"""Pictures that are no new evidence for a verdict: copies, repeats of a still scene, and those of calibration."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.detections import Detections
from edgewright.verify.datasets import scenes, thumbnails
from edgewright.verify.datasets.dataset import Dataset, crop_window
from edgewright.verify.progress import Progress
from edgewright.verify.reference.detections import CALIBRATION
from edgewright.verify.reference.stored import opened
from edgewright.verify.verdict.agreement import CONFIDENT


def resampling_groups(dataset: Dataset, expected: Sequence[Detections], progress: Progress) -> list[int]:
    """A number for each picture. Those that share one count as one piece of evidence, and are resampled together.

    They are frames close in time, copies, or pictures of one scene in which the reference's boxes, `expected`, lie on
    the same things.
    """
    small = dataset.thumbnails(progress)
    boxes = []
    for found, size in zip(expected, dataset.full_sizes(progress)):
        left, top, _, _ = crop_window(size, dataset.aspect)
        boxes.append((found.xyxy[found.scores >= CONFIDENT] + np.tile((left, top), 2)) / np.tile(size, 2))
    first = scenes.first_showing(small, boxes)[thumbnails.originals(small)]
    return [dataset.items[index].group for index in first.tolist()]


def calibration_arrays(calibration: Dataset, progress: Progress) -> dict[str, np.ndarray]:
    """What a bundle keeps to know its calibration pictures again. No picture can be recovered from it."""
    return {"fingerprints": thumbnails.fingerprints(calibration.thumbnails(progress))}


def seen_in(arrays: Mapping[str, np.ndarray], dataset: Dataset, progress: Progress) -> np.ndarray:
    """A mask of the pictures that `calibration_arrays` knows, and of the frames close to them in time."""
    small = dataset.thumbnails(progress)
    # Bundles of formats 2 to 4 hold the thumbnails themselves.
    if "thumbnails" in arrays:
        return dataset.whole_groups(thumbnails.among(small, arrays["thumbnails"]))
    filmed = np.array([item.frame_number is not None for item in dataset.items])
    return dataset.whole_groups(thumbnails.fingerprinted(small, arrays["fingerprints"], filmed))


def calibration_saw(bundle: Bundle, dataset: Dataset, progress: Progress) -> np.ndarray:
    """A mask of the pictures that may not count towards this bundle's verdict."""
    if CALIBRATION not in bundle.manifest.files:
        return np.zeros(len(dataset), bool)
    # The pictures are read first, so that a fault in a picture is not blamed on the bundle.
    dataset.thumbnails(progress)
    with opened(bundle, CALIBRATION) as arrays:
        return seen_in(arrays, dataset, progress)
