"""From a graph's logits to boxes. Only the cells that can reach the score are ever converted.

A graph gives, for each level, maps of [1, rows, columns, channels]:

    box{level}     for each anchor, the box's channels and then objectness, if the head has it
    class{level}   for each anchor, the class logits; or, in a sparse head, the features that they are computed from
    best{level}    for each anchor, at least its highest class logit, in heads without objectness
"""

from __future__ import annotations

from typing import Mapping, NamedTuple

import numpy as np

from edgewright.runtime import heads
from edgewright.runtime.detections import Detections
from edgewright.runtime.spec import Spec


class _Level(NamedTuple):
    """Views of an engine's buffers, with one row for each anchor of each cell."""

    gate: np.ndarray
    box: np.ndarray
    classes: np.ndarray
    priors: np.ndarray
    per_cell: int
    weight: np.ndarray | None
    bias: np.ndarray | None


class Decoder:
    """Reads the output buffers of one session."""

    def __init__(self, spec: Spec, outputs: Mapping[str, np.ndarray], sparse: Mapping[str, np.ndarray]) -> None:
        self._spec = spec
        self._head = spec.head
        self._levels = []
        for index in range(len(spec.head.strides)):
            _, rows, columns, _ = outputs[f"box{index}"].shape
            per_cell = spec.head.per_cell(index)
            count = rows * columns * per_cell
            box = outputs[f"box{index}"].reshape(count, -1)
            gate = box[:, 4] if spec.head.objectness else outputs[f"best{index}"].reshape(-1)
            weight, bias = sparse.get(f"weight{index}"), sparse.get(f"bias{index}")
            classes = outputs[f"class{index}"].reshape(count if weight is None else rows * columns, -1)
            priors = heads.priors(spec.head, index, rows, columns)
            self._levels.append(_Level(gate, box, classes, priors, per_cell, weight, bias))

    def __call__(self, score: float) -> Detections:
        """Each cell's box and best class, where its score is at least `score`. Unsorted, in the input's pixels."""
        floor = heads.gate_floor(self._head, score)
        found = []
        for level in self._levels:
            rows = (level.gate >= floor).nonzero()[0]
            if len(rows):
                found.append((level.box.take(rows, 0), self._logits(level, rows), level.priors.take(rows, 0)))
        if not found:
            return Detections.empty()
        box, logits, priors = found[0] if len(found) == 1 else (np.concatenate(part) for part in zip(*found))
        labels = logits[:, : len(self._spec.names)].argmax(1)
        scores = heads.scores(self._head, box, logits, logits[np.arange(len(labels)), labels])
        keep = (scores >= score).nonzero()[0]
        xyxy = heads.boxes(self._head, box.take(keep, 0), priors.take(keep, 0))
        return Detections(xyxy, scores[keep], labels[keep])

    def _logits(self, level: _Level, rows: np.ndarray) -> np.ndarray:
        if level.weight is None:
            return level.classes.take(rows, 0)
        cells, anchors = np.divmod(rows, level.per_cell)
        # One small product for each row: a single large one would wake BLAS threads, which then fight the engine's.
        logits = level.classes.take(cells, 0)[:, None].astype(np.float32, copy=False) @ level.weight + level.bias
        return logits.reshape(len(rows), level.per_cell, -1)[np.arange(len(rows)), anchors]
