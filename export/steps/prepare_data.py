"""Step 2: decide which pictures calibrate and which give the verdict. No picture does both.

In FP32 nothing is calibrated, so there the first set only checks the preprocessing, and may be the same as the second.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgewright.export.calibration.frame_cache import FrameCache
from edgewright.export.calibration.pictures import split_pictures, swapped_frame_notes
from edgewright.export.steps.load import Inputs
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.progress import Progress


@dataclass(frozen=True)
class Data:
    """Both sets of pictures, or neither."""

    calibration: Dataset | None
    validation: Dataset | None
    fingerprints: dict[str, np.ndarray]
    """Of the calibration pictures, to keep them out of later verdicts."""
    notes: list[str]


def prepare_data(inputs: Inputs, cache: FrameCache, progress: Progress) -> Data:
    """Decode videos into the frame cache, and split the pictures."""
    calibration = cache.videos(inputs.calibration) if inputs.calibration else None
    validation = cache.videos(inputs.validation) if inputs.validation else None
    given = validation or calibration
    if not given:
        return Data(None, None, {}, [])
    # FP32 calibrates nothing, so every picture may count towards its verdict.
    if inputs.options.precision == "fp32":
        return Data(calibration or given, given, {}, swapped_frame_notes(given))
    split = split_pictures(calibration, validation, np.random.default_rng(inputs.options.seed), progress)
    return Data(
        split.calibration, split.validation, dict(split.arrays), [*split.notes, *swapped_frame_notes(split.validation)]
    )
