"""Signs of a working detector that need no labels.

It does not saturate: a picture has a plausible number of confident boxes. Its boxes follow when the picture is
mirrored, shifted and scaled. Neighbouring cells that see one object give nearly one box.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple, Sequence

import cv2
import numpy as np

from edgewright.export.importers.preprocessing.probing import Output, Probe
from edgewright.runtime.spec import Spec
from edgewright.verify.metrics.coco import iou

# A box weighs its score to this power, so that a few sure boxes count for more than many doubtful ones.
_POWER = 4
# How many of the best boxes are looked at: in a picture, in the moved picture, and for their neighbours.
_BOXES, _MOVED_BOXES, _NEIGHBOURHOODS = 100, 300, 5
# How a picture is moved. The shifts are shares of its size.
_SCALE, _LEFT, _TOP = 0.8, 0.17, 0.04
# The share of the weight that follows a moved picture. Published detectors reach 0.3 to 0.85 on photographs. With a
# saturated network, a wrong grid offset or a misread head it stays below 0.11.
_FOLLOWS, _FOLLOWS_SURELY, _ERRATIC = 0.14, 0.2, 0.02
# The weight of one picture's boxes. A sure box weighs nearly 1, and a saturated network has dozens.
_CROWDED, _SOME = 15.0, 1.0
_CONFIDENT = 0.35
# Neighbours overlap by 0.8 to 0.99 under a head that is read rightly, even on pictures that lack its objects.
_NEIGHBOURS_AGREE, _NEIGHBOURS_DIFFER = 0.8, 0.6


class Signs(NamedTuple):
    """What was measured under one spec. Each field has a value for each picture."""

    weight: np.ndarray
    """The summed weight of all boxes."""
    followed: np.ndarray
    """The part of that weight which is found again in the moved picture, less as the two boxes overlap less."""
    surest: np.ndarray
    """The highest score that a box has in both pictures."""
    neighbours: np.ndarray
    """How much the best boxes overlap the nearest box of another cell."""
    finite: np.ndarray
    """Whether the network's outputs were free of infinities and NaNs."""

    @property
    def share(self) -> float:
        """The share of the weight that follows the moved pictures."""
        return float(self.followed.sum() / max(self.weight.sum(), 1e-9))

    @property
    def agreement(self) -> float:
        """How much neighbours overlap, in the pictures that have boxes."""
        return float(self.neighbours @ self.weight / max(self.weight.sum(), 1e-9))


class Behaviour:
    """Evidence from unlabelled BGR frames. Each frame is run only once for a spec, and only when it is asked about."""

    def __init__(self, probe: Probe, frames: Sequence[np.ndarray]) -> None:
        self._probe, self._frames = probe, frames
        self._seen: dict[Spec, list[tuple[float, ...]]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._frames)

    def merits(self, spec: Spec, count: int) -> np.ndarray:
        """For each of the first `count` frames, a figure that is higher when the spec suits the network better."""
        signs = self._signs(spec, count)
        # The root keeps one crowded picture from outvoting the rest.
        return signs.followed / np.sqrt(np.maximum(signs.weight, 1e-9))

    def saturated(self, spec: Spec, count: int) -> bool:
        """Whether the network overflows, or is sure of a crowd of boxes that no real crowd explains."""
        signs = self._signs(spec, count)
        return not signs.finite.all() or (signs.weight.mean() > _CROWDED and signs.share < _FOLLOWS_SURELY)

    def erratic(self, spec: Spec, count: int) -> bool:
        """Whether it gives confident boxes that neither follow the picture nor agree with their neighbours."""
        signs = self._signs(spec, count)
        return signs.weight.mean() > _SOME and signs.share < _ERRATIC and signs.agreement < _NEIGHBOURS_DIFFER

    def quiet(self, spec: Spec, count: int) -> bool:
        """Whether it finds too little to be called right or wrong."""
        signs = self._signs(spec, count)
        return bool(signs.finite.all() and signs.weight.mean() < _SOME)

    def coherent(self, spec: Spec, count: int) -> bool:
        """Whether it finds little, but neighbouring cells agree on that, as on pictures that lack its objects."""
        return self.quiet(spec, count) and self._signs(spec, count).agreement >= _NEIGHBOURS_AGREE

    def works(self, spec: Spec, count: int) -> bool:
        """Whether it is confident of something, and its boxes follow the picture."""
        signs = self._signs(spec, count)
        return signs.surest.max() >= _CONFIDENT and signs.share >= _FOLLOWS and not self.saturated(spec, count)

    def confirms(self, alternative: Spec, current: Spec, count: int, margin: float) -> bool:
        """Whether an alternative of higher merit may replace the current spec."""
        return self.works(alternative, count) and self._signs(alternative, count).share >= _FOLLOWS_SURELY

    def _signs(self, spec: Spec, count: int) -> Signs:
        seen = self._seen[spec]
        seen += [self._measure(spec, frame) for frame in self._frames[len(seen) : count]]
        return Signs(*np.array(seen[:count]).T)

    def _measure(self, spec: Spec, frame: np.ndarray) -> tuple[float, ...]:
        output = self._probe(spec, frame)
        found = output.boxes[:_BOXES]
        if not len(found):
            return 0, 0, 0, 0, output.finite
        moved, scale, shift = _moved(frame)
        again = self._probe(spec, moved).boxes[:_MOVED_BOXES]
        back = (again.xyxy[:, [2, 1, 0, 3]] - np.tile(shift, 2)) / np.tile(scale, 2)
        overlap = iou(found.xyxy, back) * (found.labels[:, None] == again.labels)
        both = np.minimum(found.scores[:, None], again.scores)
        followed = (overlap * both).max(1, initial=0) ** _POWER
        surest = (both * (overlap > 0.5)).max(initial=0)
        return (found.scores**_POWER).sum(), followed.sum(), surest, _neighbours(output), output.finite


def _moved(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frame mirrored, scaled and shifted; and the scale and shift that take x and y into it.

    A mirror alone would not do: the boxes of a saturated network lie where they are, whatever the picture shows.
    """
    height, width = frame.shape[:2]
    scale, shift = np.array([-_SCALE, _SCALE]), np.array([(_LEFT + _SCALE) * width, _TOP * height])
    # OpenCV counts from the centres of pixels.
    matrix = np.column_stack((np.diag(scale), shift + (scale - 1) / 2))
    return cv2.warpAffine(frame, matrix, (width, height), borderValue=(114, 114, 114)), scale, shift


def _neighbours(output: Output) -> float:
    if len(output.candidates) < 2:
        return 0.0
    # Each box is among the candidates, where it overlaps itself most.
    overlaps = np.sort(iou(output.boxes[:_NEIGHBOURHOODS].xyxy, output.candidates.xyxy), 1)
    return float(np.median(overlaps[:, -2]))


def is_one_scene(frames: Sequence[np.ndarray]) -> bool:
    """Whether most frames look alike, as a fixed camera's do. They then amount to one observation, not many."""
    small = np.array([cv2.resize(frame, (16, 16), interpolation=cv2.INTER_AREA).mean(2).ravel() for frame in frames])
    small -= small.mean(1, keepdims=True)
    small /= np.maximum(np.linalg.norm(small, axis=1, keepdims=True), 1e-9)
    return len(frames) < 2 or bool(np.median((small @ small.T)[np.triu_indices(len(frames), 1)]) > 0.4)
