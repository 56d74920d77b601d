"""R-CNN, SPP-Net and Fast R-CNN: selective search, and then a network that classifies each proposal.

R-CNN has one stage, `crops`. The others have a `trunk` for the whole frame, and a `head` for regions of its map.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping

import cv2
import numpy as np

from edgewright.runtime.bundle.fields import checked
from edgewright.runtime.detections import Detections
from edgewright.runtime.hosts import pooling, selective
from edgewright.runtime.hosts.base import Program, Stage, within
from edgewright.runtime.hosts.margins import as_scores
from edgewright.runtime.spec import Input, Spec

STRIDE = 16
"""Of the trunk's map."""
# R-CNN's 16 pixels at each edge of 227. Smaller crops keep the proportion.
_CONTEXT = 16 / 227


@dataclass(frozen=True)
class Options:
    """The settings of an R-CNN, as its spec stores them."""

    search: int
    """The longer side of the frame as selective search sees it."""
    proposals: int
    svm: bool
    """Whether the class outputs are margins, or else logits."""

    def __post_init__(self) -> None:
        checked(self)
        if not (32 <= self.search <= selective.MAX_SIDE and 0 < self.proposals <= selective.MAX_PROPOSALS):
            raise ValueError(
                f"search must be from 32 to {selective.MAX_SIDE}, and proposals from 1 to {selective.MAX_PROPOSALS}"
            )


def warp(frame: np.ndarray, xyxy: np.ndarray, given: Input, out: np.ndarray) -> None:
    """Stretch each box and its context over one of the square crops in `out`."""
    side = out.shape[1]
    size = xyxy[:, 2:] - xyxy[:, :2]
    step = size / (side * (1 - 2 * _CONTEXT))
    matrices = np.zeros((len(xyxy), 2, 3))
    matrices[:, [0, 1], [0, 1]] = step
    # Boxes are measured from pixels' edges, and OpenCV measures from their centres.
    matrices[:, :, 2] = xyxy[:, :2] + step * (0.5 - side * _CONTEXT) - 0.5
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fill = _mean(given)
    for matrix, crop in zip(matrices, out):
        cv2.warpAffine(frame, matrix, (side, side), crop, flags, cv2.BORDER_CONSTANT, fill)


def pad(frame: np.ndarray, given: Input, out: np.ndarray) -> None:
    """Put the frame at the top left of `out`."""
    below, beside = (out.shape[axis] - frame.shape[axis] for axis in (0, 1))
    cv2.copyMakeBorder(frame, 0, below, 0, beside, cv2.BORDER_CONSTANT, out, _mean(given))


def _mean(given: Input) -> tuple[float, ...]:
    """What lies outside the frame: the colour that the network sees as 0."""
    return given.mean[::-1] if given.color == "rgb" else given.mean


class Rcnn(Program):
    """Classifies and moves the proposals of selective search."""

    def __init__(self, spec: Spec, stages: Mapping[str, Stage], tables: Mapping[str, np.ndarray]) -> None:
        super().__init__(spec, stages, tables)
        selective.segmentation()
        self._options = Options(**self.options)

    def find(self, frame: np.ndarray, score: float) -> Detections:
        frame, back = within(np.ascontiguousarray(frame), self.spec.input)
        xyxy = selective.regions(frame, self._options.search, self.threads)
        xyxy = xyxy[selective.likeliest(xyxy, self._options.proposals)]
        outputs = self._run_network(frame, xyxy)
        scores = as_scores(outputs["class"]) if self._options.svm else pooling.probabilities(outputs["class"])
        found = pooling.classified(xyxy, scores, outputs["box"], score)
        clipped = np.clip(found.xyxy, 0, frame.shape[1::-1] * 2)
        return Detections((clipped * np.tile(back, 2)).astype(np.float32), found.scores, found.labels)

    def _run_network(self, frame: np.ndarray, xyxy: np.ndarray) -> dict[str, np.ndarray]:
        given = self.spec.input
        if "crops" in self.stages:
            return self.stages["crops"].batched(len(xyxy), lambda out, rows: warp(frame, xyxy[rows], given, out))
        pad(frame, given, self.stages["trunk"].input[0])
        features = self.stages["trunk"].run()["map"][0]
        return self.stages["head"].batched(
            len(xyxy), lambda out, rows: pooling.max_pool(features, xyxy[rows], 1 / STRIDE, out)
        )


PROGRAM = Rcnn
