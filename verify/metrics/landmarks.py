"""How far landmarks lie from the reference's, or from labelled ones."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.faces import ARCFACE, similarity
from edgewright.verify.metrics.coco import iou
from edgewright.verify.metrics.matching import area
from edgewright.verify.metrics.truth import Truth

FACE = 5
"""So many points are a face's, and start with its eyes."""
EYES_A_BOX = 0.4
"""The eyes of a face that looks ahead are about this share of its box's size apart."""
# How far the mean labelled face may lie from the template, in distances between its eyes.
_LIKE_A_FACE = 0.2


def points_of(found: Sequence[Detections]) -> int:
    """How many landmarks these detections have for each box, or 0."""
    return next((boxes.landmarks.shape[1] for boxes in found if boxes.landmarks is not None), 0)


def unit_of(points: int) -> str:
    """In words, the length that errors of so many landmarks are measured against."""
    return "the distance between the eyes" if points == FACE else "the box's size"


def has_five(truths: Sequence[Truth]) -> bool:
    """Whether their landmarks are MTCNN's, in its order. dlib's five, for one, are corners of eyes and the nose."""
    shapes = [
        (truth.landmarks - truth.xyxy[:, None, :2]) / np.maximum(truth.xyxy[:, 2:] - truth.xyxy[:, :2], 1)[:, None]
        for truth in truths
        if truth.landmarks is not None
    ]
    if {shape.shape[1] for shape in shapes} != {FACE} or not np.isfinite(np.concatenate(shapes)).any(0).all():
        return False
    mean = np.nanmean(np.concatenate(shapes), 0)
    if not np.ptp(mean, axis=0).any():
        return False
    matrix = similarity(mean, ARCFACE)
    errors = np.linalg.norm(mean @ matrix[:, :2].T + matrix[:, 2] - ARCFACE, axis=1)
    return bool(errors.mean() < _LIKE_A_FACE * (ARCFACE[1][0] - ARCFACE[0][0]))


def as_reference(truths: Sequence[Truth], points: int) -> list[Detections] | None:
    """The objects that have labelled landmarks, if there are some and those are the detector's kind."""
    if points == FACE and not has_five(truths):
        return None
    objects = []
    for truth in truths:
        if truth.landmarks is None or truth.landmarks.shape[1] != points:
            return None
        whole = Detections(truth.xyxy, np.ones(len(truth.labels)), truth.labels, landmarks=truth.landmarks)
        objects.append(whole[~truth.crowd & np.isfinite(truth.landmarks).any((1, 2))])
    return objects if any(map(len, objects)) else None


def errors(reference: Sequence[Detections], found: Sequence[Detections], score: float) -> tuple[np.ndarray, np.ndarray]:
    """For each picture: the sum of its objects' errors, each from 0 to 1; and how many objects that is.

    They are the reference's from this score up that `found` has a box for. One that it lacks counts against its boxes.
    """
    each = [_errors(sure[sure.scores >= score], other) for sure, other in zip(reference, found)]
    return np.array([values.sum() for values in each]), np.array([len(values) for values in each])


def _errors(sure: Detections, other: Detections) -> np.ndarray:
    if sure.landmarks is None or not len(sure) or not len(other):
        return np.zeros(0)
    # Of several boxes on one object, the application sees the best.
    near = (iou(sure.xyxy, other.xyxy) >= 0.5) & (sure.labels[:, None] == other.labels)
    wanted, boxes, rows = sure.landmarks[near.any(1)], sure.xyxy[near.any(1)], near.argmax(1)[near.any(1)]
    if other.landmarks is None or other.landmarks.shape[1] != wanted.shape[1]:
        return np.ones(len(rows))
    scale = np.sqrt(area(boxes))
    if wanted.shape[1] == FACE:
        # In profile the eyes meet, and any error would seem huge.
        scale = np.fmax(np.linalg.norm(wanted[:, 0] - wanted[:, 1], axis=1), EYES_A_BOX / 2 * scale)
    distances = np.fmin(np.linalg.norm(other.landmarks[rows] - wanted, axis=2) / scale[:, None], 1)
    known = np.isfinite(wanted).all(2)
    return (distances * known).sum(1) / np.maximum(known.sum(1), 1)
