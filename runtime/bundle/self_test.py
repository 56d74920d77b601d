"""The self-test: does an engine give the reference's boxes on a few drawn pictures?

It catches an engine that does not build, or that computes something else, on a device that has no verdict. It is no
verdict itself. The pictures are random ellipses, stored as their parameters, so a bundle holds nothing of the user's.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping

import cv2
import numpy as np

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.manifest import Variant
from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import BundleError, EngineError, gist
from edgewright.runtime.inference.nms import areas, intersections
from edgewright.runtime.inference.pipeline import MISFITS, Pipeline
from edgewright.runtime.inference.preprocess import place
from edgewright.runtime.inference.standalone import Standalone
from edgewright.runtime.spec import Spec

SELF_TEST = "reference/self-test.npz"

_PICTURES, _ELLIPSES, _BOXES = 2, 300, 200
# No detector is sure of anything in such a picture, so its faintest boxes have to serve.
_LOWEST_SCORE = 1e-4
# A host program works on each box that passes the score, and its input size may be only a limit.
_LOWEST_HOST_SCORE, _HOST_SIDE = 0.01, 256
# An engine may be this many times as far from the reference as it was when it was converted, and then this much more.
# The margin is for the FP16 and TF32 of accelerators, which a simulation computes more exactly.
_FACTOR, _MARGIN = 1.25, 0.05


def make(reference: Pipeline, frame: tuple[int, int] | None) -> dict[str, np.ndarray]:
    """The arrays of a bundle's self-test. `frame` is the camera's size, so that its input shape is the one tested."""
    spec, random = reference.spec, np.random.default_rng(0)
    size = _size(spec, frame)
    centres = random.uniform(0, size, (_PICTURES, _ELLIPSES, 2))
    # The largest come first, so that they hide few of the others.
    radii = np.geomspace(max(size) / 3, 2, _ELLIPSES)[:, None] * random.uniform(0.3, 1, (_PICTURES, _ELLIPSES, 2))
    angles_and_colours = random.uniform(0, (180, 256, 256, 256), (_PICTURES, _ELLIPSES, 4))
    ellipses = np.concatenate((centres, radii, angles_and_colours), 2).astype(np.int16)
    arrays = {"size": np.array(size), "ellipses": ellipses}
    # Selective search proposes other regions in each version of OpenCV, so there is nothing to expect of it.
    for index in range(0 if spec.host and spec.host.kind == "rcnn" else _PICTURES):
        found = _detect(reference, _draw(size, ellipses[index]), _LOWEST_HOST_SCORE if spec.host else _LOWEST_SCORE)
        arrays[f"boxes{index}"] = np.column_stack((found.xyxy, found.scores, found.labels))[:_BOXES].astype(np.float32)
    return arrays


def error(arrays: Mapping[str, np.ndarray], pipeline: Pipeline) -> float:
    """How far the pipeline's boxes are from the reference's: 0 if they are the same, and 1 if none is found."""
    size, errors = _checked_size(arrays), []
    for index, ellipses in enumerate(arrays["ellipses"][:_PICTURES]):
        expected = arrays.get(f"boxes{index}", np.empty((0, 6)))[:_BOXES]
        floor = float(expected[:, 4].min(initial=1.0)) / 3
        found = _detect(pipeline, _draw(size, ellipses[:_ELLIPSES]), floor)[: 20 * _BOXES]
        errors += [_box_error(row, found) for row in expected]
    return float(np.mean(errors)) if errors else 0.0


def check(bundle: Bundle, variant: Variant, pipeline: Pipeline) -> None:
    """Build and run a variant's engine. Raises an EngineError if that fails, or if its boxes do not match."""
    if variant.self_test_error is None:
        width, height = _size(pipeline.spec, bundle.manifest.frame)
        pipeline(np.zeros((height, width, 3), np.uint8), 1.0)
        return
    try:
        measured = error(bundle.arrays(SELF_TEST), pipeline)
    except (*MISFITS, cv2.error) as fault:
        raise BundleError(f"{bundle.folder / SELF_TEST}: damaged ({gist(fault)})") from None
    allowed = variant.self_test_error * _FACTOR + _MARGIN
    if not measured <= allowed:
        raise EngineError(
            f"it does not match the bundle's self-test: its boxes are {measured:.0%} off, and {allowed:.0%} is allowed"
        )


def _size(spec: Spec, frame: tuple[int, int] | None) -> tuple[int, int]:
    """A size that needs no resizing, which OpenCV's versions do not all do alike."""
    if spec.host:
        return min(spec.input.width, _HOST_SIDE), min(spec.input.height, _HOST_SIDE)
    return place(spec, *frame)[2:] if frame else (spec.input.width, spec.input.height)


def _checked_size(arrays: Mapping[str, np.ndarray]) -> tuple[int, int]:
    width, height = map(int, arrays["size"])
    if min(width, height) < 1 or width * height > 4096**2:
        raise ValueError("its size is out of range")
    return width, height


def _draw(size: tuple[int, int], ellipses: np.ndarray) -> np.ndarray:
    picture = np.full((size[1], size[0], 3), 114, np.uint8)
    for x, y, across, down, angle, *colour in ellipses.tolist():
        # cv2.ellipse would do, but its versions round the edge differently.
        reach = max(across, down, 1)
        around = np.s_[max(y - reach, 0) : min(y + reach, size[1]), max(x - reach, 0) : min(x + reach, size[0])]
        rows, columns = np.ogrid[around]
        turned = ((columns - x) + 1j * (rows - y)) * np.exp(1j * np.radians(angle))
        inside = (turned.real / (across + 0.5)) ** 2 + (turned.imag / (down + 0.5)) ** 2 < 1
        picture[around][inside] = colour
    return picture


def _detect(pipeline: Pipeline, picture: np.ndarray, score: float) -> Detections:
    """The best boxes first. NMS is left out where it can be, since its choices flip on the smallest change."""
    found = pipeline(picture, score, None if isinstance(pipeline, Standalone) else 1.0)
    return replace(found, xyxy=np.nan_to_num(found.xyxy))


def _box_error(expected: np.ndarray, found: Detections) -> float:
    """The loss of IoU and the change of score of the nearest box, together at most 1."""
    shared = intersections(expected[:4], found.xyxy)
    overlap = shared / (areas(expected[:4]) + areas(found.xyxy) - shared)
    same_score = np.minimum(expected[4], found.scores) / np.maximum(expected[4], found.scores)
    same_class = np.where(found.labels == expected[5], 1.0, 0.5)
    return 1 - float((overlap * same_score * same_class).max(initial=0))
