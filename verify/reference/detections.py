"""The reference's detections: from the bundle where `convert` stored them, and otherwise computed."""

from __future__ import annotations

import functools
import hashlib
from typing import Tuple

import numpy as np

from edgewright.runtime import engines
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.detections import Detections
from edgewright.runtime.device import cores
from edgewright.runtime.engines import Settings
from edgewright.runtime.errors import MissingExtraError
from edgewright.runtime.inference.pipeline import Pipeline, overlapped
from edgewright.verify.datasets.dataset import Dataset, Picture
from edgewright.verify.metrics.coco import MAX_BOXES, SCORE_FLOOR
from edgewright.verify.metrics.masked import traced
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.progress import Progress
from edgewright.verify.reference.stored import opened, pack, unpack

Size = Tuple[int, int]

REFERENCE_DETECTIONS = "reference/detections.npz"
CALIBRATION = "reference/calibration.npz"


def throughput_mode() -> Settings:
    """Settings for running many pictures when only the results matter."""
    return Settings(streams=min(cores(), 4))


def scored(pipeline: Pipeline, frame: np.ndarray) -> Detections:
    """The boxes that metrics count."""
    return traced(pipeline(frame, SCORE_FLOOR)[:MAX_BOXES])


def run(
    pipeline: Pipeline, dataset: Dataset, label: str, progress: Progress
) -> tuple[list[Detections], list[Truth | None]]:
    """Run a pipeline on every picture. Returns the boxes that metrics count, and each picture's labels.

    `label` names the job to `progress`.
    """
    results = overlapped(
        lambda picture: (scored(pipeline, picture.frame), picture.truth), dataset, throughput_mode().streams
    )
    found, truths = zip(*progress(results, label, len(dataset)))
    return list(found), list(truths)


class Reference:
    """A bundle's float model. It runs only on pictures whose detections are not known yet."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._known: dict[str, Detections] = {}
        if REFERENCE_DETECTIONS in bundle.manifest.files:
            with opened(bundle, REFERENCE_DETECTIONS) as arrays:
                keys = list(map(str, arrays["keys"]))
                self._known = dict(zip(keys, unpack(arrays, len(keys), len(bundle.manifest.spec.names))))

    @functools.cached_property
    def pipeline(self) -> Pipeline:
        """The float model on the CPU. It loads on first use, so a device given only known pictures needs no engine."""
        variant = self._bundle.manifest.reference
        engine = next(filter(engines.installed, variant.engines), None)
        if engine is None:
            raise MissingExtraError(
                "the bundle does not know these pictures, so its reference has to run here: `pip install onnxruntime`, "
                "or convert with --carry and verify without --data"
            )
        return self._bundle.pipeline(variant, engine, throughput_mode(), cached=False)

    def detect(self, dataset: Dataset, progress: Progress) -> list[Detections]:
        """The reference's boxes in each picture."""
        return self.detect_with_sizes(dataset, progress)[0]

    def detect_with_sizes(self, dataset: Dataset, progress: Progress) -> tuple[list[Detections], list[Size]]:
        """The reference's boxes in each picture, and each picture's width and height."""
        found, sizes = zip(
            *progress(overlapped(self._one, dataset, throughput_mode().streams), "Reference", len(dataset))
        )
        return list(found), list(sizes)

    def _one(self, picture: Picture) -> tuple[Detections, Size]:
        digest = hashlib.sha256(str(picture.frame.shape).encode())
        digest.update(np.ascontiguousarray(picture.frame).data)
        key = digest.hexdigest()[:32]
        size = picture.frame.shape[1], picture.frame.shape[0]
        if key not in self._known or self._known[key].size not in (None, size):
            self._known[key] = scored(self.pipeline, picture.frame)
        return self._known[key], size

    def pack(self) -> dict[str, np.ndarray]:
        """Everything known so far, as arrays to store."""
        keys = sorted(self._known)
        return {"keys": np.array(keys), **pack([self._known[key] for key in keys])}
