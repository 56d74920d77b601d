"""MTCNN (Zhang et al., 2016): one network scans a pyramid, and two larger ones sift and refine what it proposes.

The published weights expect MATLAB's boxes, which count pixels from 1 and include their last one. All boxes here do.
Each network gives `values`: the logits of background and face, four offsets, and for the last five x and five y.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping

import numpy as np

from edgewright.runtime.bundle.fields import checked
from edgewright.runtime.detections import Detections
from edgewright.runtime.hosts.base import Program, Stage, within
from edgewright.runtime.hosts.mosaic import STRIDE, WINDOW, Sums, cells, plan, spans
from edgewright.runtime.inference.filtering import SCORE
from edgewright.runtime.inference.nms import areas, intersections, nms
from edgewright.runtime.spec import Spec

SIDES = {"pnet": WINDOW, "rnet": 24, "onet": 48}
WIDTHS = {"pnet": 6, "rnet": 6, "onet": 16}
_IOU_IN_LEVEL, _IOU = 0.5, 0.7
_NMS_AT_ONCE = 1000


@dataclass(frozen=True)
class Options:
    """The settings of an MTCNN, as its spec stores them."""

    smallest: float = 20
    """The side of the smallest face, in pixels."""
    factor: float = 0.709
    """From one level of the pyramid to the next."""
    thresholds: tuple[float, ...] = (0.6, 0.7, 0.7)
    landmarks: bool = False
    """Whether the last network has learnt them."""

    def __post_init__(self) -> None:
        checked(self)
        if not (WINDOW <= self.smallest <= 4096 and 0.3 <= self.factor <= 0.9):
            raise ValueError(f"smallest must be from {WINDOW} to 4096, and factor from 0.3 to 0.9")
        if len(self.thresholds) != 3 or not all(SCORE <= value < 1 for value in self.thresholds):
            raise ValueError(f"there are three thresholds, each from {SCORE} to below 1")


class Cascade(Program):
    """Runs P-Net over the pyramid, and then R-Net and O-Net on the boxes that survive."""

    def __init__(self, spec: Spec, stages: Mapping[str, Stage], tables: Mapping[str, np.ndarray]) -> None:
        super().__init__(spec, stages, tables)
        self._options = Options(**self.options)
        self.sums = Sums(spec.input)
        for name in SIDES:
            if not _has_expected_shape(name, stages[name]):
                raise ValueError(f"{name} has another shape")

    def find(self, frame: np.ndarray, score: float) -> Detections:
        frame, back = within(frame, self.spec.input)
        self.sums.read(frame)
        boxes, scores, values = self._classified("onet", self.refined(self.proposed(*self.windows())))
        # The published threshold becomes the default score, and each face above it keeps its probability.
        threshold = self._options.thresholds[2]
        scores = np.where(scores > threshold, scores, scores * np.float32(0.999 * SCORE / threshold))
        points = values[:, 6:].reshape(-1, 2, 5).transpose(0, 2, 1) * sizes(boxes)[:, None] + boxes[:, None, :2] - 1
        boxes = _moved(boxes, values, sizes(boxes)) * np.tile(back, 2)
        landmarks = points * back if self._options.landmarks else None
        found = Detections(boxes, scores, np.zeros(len(scores), np.int64), landmarks=landmarks)
        return found[(scores >= score) & (boxes[:, 2:] > boxes[:, :2]).all(1)]

    def suppress(self, found: Detections, iou: float) -> Detections:
        """NMS in which the overlap is a share of the smaller box, so that no face is found inside another."""
        boxes = np.add(found.xyxy, (0, 0, 1, 1))
        rows = np.argsort(-found.scores, kind="stable")
        keep = []
        extents = areas(boxes)
        while len(rows):
            best, rows = rows[0], rows[1:]
            keep.append(best)
            rows = rows[intersections(boxes[best], boxes[rows]) <= iou * np.minimum(extents[best], extents[rows])]
        return found[keep]

    def windows(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the first network sees faces in the frame that `sums` has read, and its values there."""
        stage = self.stages["pnet"]
        threshold = self._options.thresholds[0]
        canvas = stage.input[0]
        tile = stage.outputs["values"].shape[2:0:-1]
        levels, tiles = plan(self.sums.size, self._options.smallest, self._options.factor, tile)
        least = np.log(threshold / (1 - threshold))
        hits = [np.zeros((0, 9), np.float32)]
        for pieces in tiles:
            for piece in pieces:
                pixels = self.sums.piece(levels[piece.level], piece)
                canvas[piece.y * STRIDE :, piece.x * STRIDE :][: len(pixels), : pixels.shape[1]] = pixels
            values = stage.run()["values"][0]
            likely = values[..., 1] - values[..., 0] >= least
            for level, column, row, columns, rows, x, y in pieces:
                down, across = np.nonzero(likely[y : y + rows, x : x + columns])
                if len(down):
                    places = np.full(len(down), level), across + column, down + row
                    hits.append(np.column_stack((values[down + y, across + x], *places)))
        values, numbers, corner = np.split(np.concatenate(hits).astype(np.float32), (6, 7), 1)
        labels, scores = numbers[:, 0].astype(np.int64), _probabilities(values)
        scales = np.array([each.scale for each in levels], np.float32)[labels, None]
        boxes = np.floor(np.hstack((corner * STRIDE + 1, corner * STRIDE + WINDOW)) / scales)
        keep = _crowd_nms(Detections(boxes, scores, labels), _IOU_IN_LEVEL)
        return boxes[keep], values[keep]

    def proposed(self, windows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The first network's boxes, after NMS and regression, as squares."""
        keep = _crowd_nms(Detections(windows, _probabilities(values), np.zeros(len(values), np.int64)), _IOU)
        return squares(_moved(windows[keep], values[keep], sizes(windows[keep]) - 1))

    def refined(self, boxes: np.ndarray) -> np.ndarray:
        """The boxes that the second network accepts, after NMS and regression, as squares."""
        boxes, scores, values = self._classified("rnet", boxes)
        keep = np.flatnonzero(scores > self._options.thresholds[1])
        keep = keep[_crowd_nms(Detections(boxes[keep], scores[keep], np.zeros_like(keep)), _IOU)]
        return squares(_moved(boxes[keep], values[keep], sizes(boxes[keep])))

    def _classified(self, name: str, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The boxes that show some of the frame, their probabilities and their values."""
        parts, seen = regions(boxes, self.sums.size)
        across, down = (spans(parts[:, axis::2], SIDES[name]) for axis in range(2))

        def fill(crops: np.ndarray, rows: slice) -> None:
            crops[:] = self.sums.means(across[:, rows], down[:, rows])

        values = self.stages[name].batched(len(parts), fill)["values"]
        return boxes[seen], _probabilities(values), values


def _has_expected_shape(name: str, stage: Stage) -> bool:
    rows, height, width, channels = stage.input.shape
    if name == "pnet":
        valid_input = rows == 1 and min(height, width) >= 64 and height % 2 == 0 and width % 2 == 0
        output: tuple[int, ...] = (1, cells(height), cells(width), WIDTHS[name])
    else:
        valid_input = rows > 0 and height == width == SIDES[name]
        output = (rows, WIDTHS[name])
    return valid_input and channels == 3 and stage.outputs["values"].shape == output


def sizes(boxes: np.ndarray) -> np.ndarray:
    """The width and height of each box, counting its last pixel."""
    return boxes[:, 2:] - boxes[:, :2] + 1


def regions(boxes: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The frame's pixels in each box that has any, counted from 0; and which boxes those are."""
    parts = np.clip(np.trunc(np.nan_to_num(boxes)) - (1, 1, 0, 0), 0, size * 2).astype(np.int64)
    seen = (parts[:, 2:] > parts[:, :2]).all(1)
    return parts[seen], seen


def _probabilities(values: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(values[:, 0] - values[:, 1], 80)))


def _moved(boxes: np.ndarray, values: np.ndarray, units: np.ndarray) -> np.ndarray:
    return boxes + values[:, 2:6] * np.hstack((units, units))


def squares(boxes: np.ndarray) -> np.ndarray:
    """Each box grown to a square about its centre."""
    sides = boxes[:, 2:] - boxes[:, :2]
    side = sides.max(1, keepdims=True)
    corner = boxes[:, :2] + sides / 2 - side / 2
    return np.hstack((corner, corner + side))


def _crowd_nms(found: Detections, iou: float) -> np.ndarray:
    """NMS compares every pair, so a crowd is halved. Each half also gets the boxes that reach into it."""
    if len(found) > _NMS_AT_ONCE:
        centres = (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2
        axis = centres.std(0).argmax()
        line = np.median(centres[:, axis])
        halves = np.flatnonzero(found.xyxy[:, axis] <= line), np.flatnonzero(found.xyxy[:, axis + 2] >= line)
        if max(map(len, halves)) < 0.8 * len(found):
            low, high = (rows[_crowd_nms(found[rows], iou)] for rows in halves)
            return np.concatenate((low[centres[low, axis] < line], high[centres[high, axis] >= line]))
    return nms(found, iou)


PROGRAM = Cascade
