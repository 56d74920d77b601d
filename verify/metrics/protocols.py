"""AP by the rules of PASCAL VOC and of the Open Images challenge."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.verify.metrics.coco import iou
from edgewright.verify.metrics.matching import HIT, IGNORED, MISS, Scene, envelope, sampled
from edgewright.verify.metrics.truth import Truth

_ELEVEN = np.linspace(0, 1, 11)


def voc(scene: Scene, threshold: float) -> dict[int, tuple[float, float]]:
    """The 11-point and the all-point AP in points, for each class that has an object which is not difficult."""
    wanted = ~scene.crowd & ~scene.difficult
    # VOC's boxes include their last row and column of pixels.
    outcomes = _outcomes(scene, threshold, wanted, scene.crowd & ~scene.difficult, margin=1)
    return {
        label: (100 * float(sampled(precision, count, _ELEVEN).mean()), 100 * float(precision.sum()) / count)
        for label, count, precision in _envelopes(scene, outcomes, wanted)
    }


def open_images(scene: Scene, threshold: float) -> dict[int, float]:
    """All-point AP in points for each class, of a scene that `as_open_images` has prepared."""
    wanted = ~scene.crowd | scene.group
    outcomes = _outcomes(scene, threshold, wanted, scene.crowd)
    return {label: 100 * float(p.sum()) / count for label, count, p in _envelopes(scene, outcomes, wanted)}


def as_open_images(
    found: Sequence[Detections], truths: Sequence[Truth], ancestors: Sequence[Sequence[int]]
) -> Scene | None:
    """The scene with each class's ancestors, and without boxes of unchecked classes. None if that changes nothing."""
    if not any(ancestors) and all(truth.verified is None for truth in truths):
        return None
    if any(ancestors):
        pairs = [_with_ancestors(boxes, truth, ancestors) for boxes, truth in zip(found, truths)]
        found, truths = [boxes for boxes, _ in pairs], [truth for _, truth in pairs]
    found = [
        boxes if truth.verified is None else boxes[np.isin(boxes.labels, np.append(truth.verified, truth.labels))]
        for boxes, truth in zip(found, truths)
    ]
    return Scene(found, truths)


def _outcomes(scene: Scene, threshold: float, wanted: np.ndarray, regions: np.ndarray, margin: int = 0) -> np.ndarray:
    """Unlike in COCO, a box has one try: at the object that it overlaps most, even if a better box has taken it.

    Boxes that get no object then try the regions, and are not held against the detector if they lie in one.
    """
    outcomes = np.full(len(scene.scores), MISS, np.int8)
    for objects, latecomer in ((~regions, MISS), (regions, IGNORED)):
        pairs = scene.pairs(outcomes == MISS, objects, threshold, margin=margin)
        pairs = pairs.select(np.lexsort((-pairs.overlap, pairs.box)))
        tries = pairs.select(np.unique(pairs.box, return_index=True)[1])
        outcomes[tries.box] = np.where(wanted[tries.object], latecomer, IGNORED)
        first = tries.select(np.unique(tries.object, return_index=True)[1])
        outcomes[first.box[wanted[first.object]]] = HIT
    return outcomes


def _envelopes(scene: Scene, outcomes: np.ndarray, wanted: np.ndarray) -> list[tuple[int, int, np.ndarray]]:
    counts = enumerate(scene.count(wanted).tolist())
    return [(label, count, envelope(outcomes[scene.rows(label)])) for label, count in counts if count]


def _with_ancestors(found: Detections, truth: Truth, ancestors: Sequence[Sequence[int]]) -> tuple[Detections, Truth]:
    """A cat is also an animal, on both sides. Where there is no animal, there is no cat."""

    def inherited(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs = [(row, up) for row, label in enumerate(labels.tolist()) for up in (label, *ancestors[label])]
        rows, wider = np.array(pairs, np.int64).reshape(-1, 2).T
        return rows, wider

    rows, labels = inherited(truth.labels)
    truth = truth.select(rows)._replace(labels=labels)
    if truth.verified is not None:
        absent = set(truth.verified.tolist()) - set(labels.tolist())
        below = [label for label in set(found.labels.tolist()) if absent.intersection(ancestors[label])]
        truth = truth._replace(verified=np.append(truth.verified, below))
    rows, labels = inherited(found.labels)
    wider = replace(found[rows], labels=labels)
    own = labels == found.labels[rows]
    # Entries to the challenge list the ancestors themselves, and must not get them twice.
    listed = (iou(wider.xyxy, found.xyxy) > 0.999) & (labels[:, None] == found.labels)
    return wider[own | ~listed.any(1)], truth
