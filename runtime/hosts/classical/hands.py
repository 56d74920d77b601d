"""Hands by multiple proposals (Mittal, Zisserman and Torr, 2011), with axis-aligned boxes.

Shape, context and skin each propose boxes. All three score every box, and a linear classifier combines them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.hosts.base import Program, Stage, within
from edgewright.runtime.hosts.classical import dpm, skin
from edgewright.runtime.hosts.margins import as_margin, as_scores
from edgewright.runtime.inference.nms import areas, intersections, nms
from edgewright.runtime.spec import Spec

SOURCES = "shape", "context", "skin"
SURROUNDS = 1.0, 1.6
"""Of the shape model and the context model."""
LAYOUT = {"skin": (skin.BINS,) * 3, "combination": (5,)}
"""The combination has a weight for shape, context, skin inside and skin around, and a bias."""
# A model proposes windows from the first margin, and is asked about windows from the second.
_PROPOSED, _FLOOR = -1.0, -1.5
_MOST, _DISTINCT = 64, 0.5
# What a window's margin loses on its way to a box that it does not overlap at all.
_FADE = 2.0


class Hands(Program):
    """Finds hands with two part models and a table of skin colours."""

    def __init__(self, spec: Spec, stages: Mapping[str, Stage], tables: Mapping[str, np.ndarray]) -> None:
        super().__init__(spec, stages, tables)
        dpm.check(tables, LAYOUT)
        self._models = dpm.mixtures(tables, SURROUNDS)
        self._skin = tables["skin"].astype(np.float32).ravel()

    def propose(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Boxes inside the frame; each one's index into `SOURCES`; and what the combination weighs of each."""
        frame, back = within(frame, self.spec.input)
        found: list[list[Detections]] = [[] for _ in self._models]
        for model, scan in dpm.scans(frame, self._models):
            found[model].append(dpm.candidates(model, scan, np.flatnonzero(scan.margins > _FLOOR)))
        windows = [dpm.best(parts) for parts in found]
        windows = [replace(each, xyxy=each.xyxy.clip(0, frame.shape[1::-1] * 2)) for each in windows]
        likely = self._skin.take(skin.colours(frame))
        proposals = [*map(_distinct, windows), skin.ends(likely)]
        boxes = np.concatenate(proposals)
        sources = np.repeat(range(len(SOURCES)), list(map(len, proposals)))
        evidence = np.column_stack([*(_support(each, boxes) for each in windows), skin.shares(likely, boxes)])
        return (boxes * np.tile(back, 2)).astype(np.float32), sources, evidence.astype(np.float32)

    def find(self, frame: np.ndarray, score: float) -> Detections:
        boxes, _, evidence = self.propose(frame)
        margins = evidence @ self.tables["combination"][:-1] + self.tables["combination"][-1]
        return Detections(boxes, as_scores(margins), np.zeros(len(boxes), np.int64))[margins >= as_margin(score)]


def _distinct(windows: Detections) -> np.ndarray:
    good = windows[windows.scores >= _PROPOSED]
    return good.xyxy[nms(replace(good, scores=as_scores(good.scores)), _DISTINCT)[:_MOST]]


def _support(windows: Detections, boxes: np.ndarray) -> np.ndarray:
    """A model's margin for any box: that of its best window nearby, less for a poorer overlap."""
    sizes = areas(windows.xyxy)
    margins = []
    for box in boxes:
        shared = intersections(box, windows.xyxy)
        overlaps = shared / (areas(box) + sizes - shared)
        margins.append(np.max(windows.scores - _FADE * (1 - overlaps), where=overlaps > 0.5, initial=_FLOOR))
    return np.array(margins)


PROGRAM = Hands
