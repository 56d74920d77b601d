"""Aligning faces to a template, as recognition models expect them."""

from __future__ import annotations

from typing import Any, Sequence

import cv2
import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import InputError
from edgewright.runtime.io.frames import Frame, as_bgr, width_and_height

ARCFACE = ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041))
"""InsightFace's template, at 112 by 112: the eyes, the nose and the corners of the mouth, from the left."""
_SIDE, _MAX_SIDE = 112, 4096


def similarity(points: Any, template: Any) -> np.ndarray:
    """The rotation, scale and shift that bring [..., points, 2] nearest to the template, as matrices [..., 2, 3].

    In the complex plane that is a straight line fitted by least squares, which cannot reflect.
    """
    source, target = np.asarray(points), np.asarray(template)
    if target.ndim != 2 or target.shape[1] != 2 or source.shape[-2:] != target.shape:
        raise InputError(f"landmarks of shape {source.shape} do not fit a template of shape {target.shape}")
    source, target = source @ (1, 1j), target @ (1, 1j)
    for name, each in (("a face's landmarks", source), ("a template's points", target)):
        if not np.isfinite(each).all() or (each == each[..., :1]).all(-1).any():
            raise InputError(f"{name} must be finite, and not all in one place")
    centre = source.mean(-1)
    offsets = source - centre[..., None]
    gain = offsets.conj() @ (target - target.mean()) / (np.abs(offsets) ** 2).sum(-1)
    columns = np.stack((gain, gain * 1j, target.mean() - gain * centre), -1)
    return np.stack((columns.real, columns.imag), -2)


def align(frame: Frame, faces: Detections | Any, size: int | Sequence[int] = _SIDE, template: Any = None) -> np.ndarray:
    """Crop each face, aligned to the template: uint8 [faces, height, width, 3], and black beyond the frame's edges.

    frame: an array keeps its order of colours. A file or a PIL image gives BGR.
    faces: the frame's `Detections`, or landmarks as [faces, points, 2].
    size: a side, or a width and a height.
    template: where the landmarks belong, in pixels of the result. By default `ARCFACE`, scaled to the height.
    """
    width, height = width_and_height("size", size, 1, _MAX_SIDE)
    if template is None:
        template = np.multiply(ARCFACE, height / _SIDE) + np.array([(width - height) / 2, 0])
    pixels = np.ascontiguousarray(as_bgr(frame, "bgr"))
    points = faces.landmarks if isinstance(faces, Detections) else faces
    if not len(faces):
        return np.zeros((0, height, width, 3), np.uint8)
    if points is None:
        raise InputError("these detections have no landmarks, so their faces cannot be aligned")
    matrices = similarity(points, template).reshape(-1, 2, 3)
    return np.stack([cv2.warpAffine(pixels, matrix, (width, height)) for matrix in matrices])
