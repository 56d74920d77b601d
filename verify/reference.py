"""The reference's detections: from the bundle where `convert` stored them, and otherwise computed."""

from __future__ import annotations

import hashlib
from typing import Mapping

import numpy as np

from edgewright.runtime import engines
from edgewright.runtime.bundle import Bundle
from edgewright.runtime.detections import Detections
from edgewright.runtime.device import cores
from edgewright.runtime.engines import Settings
from edgewright.runtime.pipeline import Pipeline, overlapped
from edgewright.verify.dataset import Dataset, Picture
from edgewright.verify.metrics import MAX_BOXES, SCORE_FLOOR, Truth
from edgewright.verify.progress import Progress

STORED = "reference/detections.npz"
CALIBRATION = "reference/calibration.npz"


def bulk() -> Settings:
    """Settings for running many pictures when only the results matter."""
    return Settings(streams=min(cores(), 4))


def scored(pipeline: Pipeline, frame: np.ndarray) -> Detections:
    """The boxes that metrics count."""
    return pipeline(frame, SCORE_FLOOR)[:MAX_BOXES]


def run(
    pipeline: Pipeline, dataset: Dataset, label: str, progress: Progress
) -> tuple[list[Detections], list[Truth | None]]:
    results = overlapped(lambda picture: (scored(pipeline, picture.frame), picture.truth), dataset, bulk().streams)
    found, truths = zip(*progress(results, label, len(dataset)))
    return list(found), list(truths)


class Reference:
    def __init__(self, bundle: Bundle) -> None:
        variant = bundle.manifest.reference
        engine = next(name for name in variant.engines if engines.installed(name))
        self._pipeline = bundle.pipeline(variant, engine, bulk(), cached=False)
        self._known = _unpack(bundle.arrays(STORED)) if STORED in bundle.manifest.files else {}

    def detect(self, dataset: Dataset, progress: Progress) -> list[Detections]:
        return list(progress(overlapped(self._one, dataset, bulk().streams), "Reference", len(dataset)))

    def _one(self, picture: Picture) -> Detections:
        digest = hashlib.sha256(str(picture.frame.shape).encode())
        digest.update(np.ascontiguousarray(picture.frame).data)
        key = digest.hexdigest()[:32]
        if key not in self._known:
            self._known[key] = scored(self._pipeline, picture.frame)
        return self._known[key]

    def pack(self) -> dict[str, np.ndarray]:
        """Everything known so far, as arrays to store."""
        keys = sorted(self._known)
        found = [self._known[key] for key in keys]
        arrays = {name: np.concatenate([getattr(f, name) for f in found]) for name in ("xyxy", "scores", "labels")}
        return {"keys": np.array(keys), "counts": np.array([len(f) for f in found]), **arrays}


def _unpack(arrays: Mapping[str, np.ndarray]) -> dict[str, Detections]:
    whole = Detections(arrays["xyxy"], arrays["scores"], arrays["labels"])
    ends = arrays["counts"].cumsum()
    return {str(key): whole[end - count : end] for key, count, end in zip(arrays["keys"], arrays["counts"], ends)}
