"""What a point of mask mAP is worth in disagreement: `python benchmarks/mask_limit.py BUNDLE DATASET`.

The bundle holds a detector of masks, and the dataset has labelled ones. The reference's results are spoilt in turn.
"""

from __future__ import annotations

import sys
from dataclasses import replace

import cv2
import numpy as np
from common import row

from edgewright.runtime import Detections, Detector
from edgewright.runtime.bundle.folder import Bundle
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import MAX_BOXES, SCORE_FLOOR
from edgewright.verify.metrics.masked import traced
from edgewright.verify.reference.detections import throughput_mode
from edgewright.verify.verdict import parity
from edgewright.verify.verdict.judging import as_judged


def spoilt(found: Detections, how: str, amount: float, random: np.random.Generator) -> Detections:
    if how == "boxes jitter, in shares of their size":
        sides = np.tile(found.xyxy[:, 2:] - found.xyxy[:, :2], 2)
        return replace(found, xyxy=found.xyxy + random.normal(0, amount, sides.shape) * sides)
    patches = found.patches.clip(1e-6, 1 - 1e-6)
    noise = np.reshape([cv2.resize(random.normal(size=(7, 7)), patch.shape) for patch in patches], patches.shape)
    logits = np.log(patches / (1 - patches)) + amount * (noise if how == "noise in the logits" else 1)
    return replace(found, patches=1 / (1 + np.exp(-logits)))


def main() -> None:
    bundle, random = Bundle(sys.argv[1]), np.random.default_rng(0)
    dataset, variant = as_judged(bundle, open_dataset(sys.argv[2])), bundle.manifest.reference
    pipeline, detector = (
        bundle.pipeline(variant, "openvino", throughput_mode()),
        Detector(sys.argv[1], score=SCORE_FLOOR),
    )
    reference = [pipeline(frame, SCORE_FLOOR)[:MAX_BOXES] for frame in dataset.frames()]
    cases = {f"the {detector.result.precision} engine": [found[:MAX_BOXES] for found in detector.map(dataset.frames())]}
    for how, amounts in {
        "boxes jitter, in shares of their size": (0.005, 0.01, 0.02, 0.04),
        "noise in the logits": (0.25, 0.5, 1, 2),
        "bias in the logits": (-1, -0.5, -0.25, 0.25, 0.5, 1),
    }.items():
        cases.update({f"{how}, {x}": [spoilt(found, how, x, random) for found in reference] for x in amounts})
    expected, truths = list(map(traced, reference)), [picture.truth for picture in dataset]
    row("Candidate", "mask mAP", "drop", "verdict", "disagreement", "verdict without labels")
    row(*["---"] * 6)
    for name, found in cases.items():
        sides, units = (expected, list(map(traced, found))), range(len(found))
        first, second = (parity.judge(*sides, labels, units, dataset.names, 1.0) for labels in (truths, None))
        figures = f"{first.mask_map:.1f}", f"{first.mask_drop:.2f}", first.verdict, f"{second.mask_disagreement:.1f}"
        row(name, *figures, second.verdict)


if __name__ == "__main__":
    main()
