"""Two-stage detectors: Faster and Mask R-CNN, R-FCN, and cascades. The steps are torchvision's.

maps      a picture's pixels, to `object{level}` and `delta{level}` for each anchor, and the maps to pool:
          `map{level}`, or R-FCN's `class` and `box`
boxes{n}  pooled regions, to `class` and `box`. A cascade has several, and each moves the regions for the next
masks     the pooled boxes that stay, to `mask`: [box, class, side, side] logits
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Mapping

import numpy as np

from edgewright.runtime.bundle.fields import checked
from edgewright.runtime.detections import Detections
from edgewright.runtime.heads import gate_floor
from edgewright.runtime.hosts import pooling
from edgewright.runtime.hosts.base import Program, Stage
from edgewright.runtime.inference.nms import areas, nms
from edgewright.runtime.inference.preprocess import Canvas, place
from edgewright.runtime.spec import Spec

BINS, PROPOSAL_IOU = 7, 0.7
_MAX_BOXES, _MAX_STRIDE, _CELL = 6000, 128, 32
# A pyramid's level at stride 16 pools boxes from this side to twice that.
_CANONICAL = 224
# Doubtful boxes can be hundreds, and each may cost a mask. Past the best hundred, only the likely ones stay.
_ALWAYS_KEPT, _LIKELY, _LEAST_SCORE = 100, 0.25, 1e-3


@dataclass(frozen=True)
class Options:
    """The layout of a two-stage detector's levels, anchors and proposals, as its spec stores them."""

    strides: tuple[int, ...]
    """Of the levels that propose."""
    anchors: tuple[tuple[float, ...], ...]
    """For each level, width and height of each anchor, flat."""
    pooled: int = 1
    """How many of the first levels are pooled."""
    pooling: str = "align"
    candidates: int = 1000
    """The most that a level brings to NMS."""
    proposals: int = 1000
    floor: float = 0.0
    """The least objectness of a proposal."""

    def __post_init__(self) -> None:
        checked(self)
        levels = len(self.strides)
        if len(self.anchors) != levels or levels > 8 or not 0 < self.pooled <= levels:
            raise ValueError("its levels' strides and anchors do not agree")
        if not all(0 < len(sides) <= 128 and all(0 < x < 1e5 for x in sides) for sides in self.anchors):
            raise ValueError("a level has from 1 to 64 anchors, each of some size")
        if not all(0 < count <= _MAX_BOXES for count in (self.candidates, self.proposals)):
            raise ValueError(f"it has from 1 to {_MAX_BOXES} proposals")
        if not all(0 < stride <= _MAX_STRIDE for stride in self.strides) or not 0 <= self.floor < 1:
            raise ValueError("its strides or its floor are out of range")
        if self.pooling not in ("align", "max", "vote"):
            raise ValueError(f"there is no pooling {self.pooling!r:.40}")


def weights(stage: int) -> tuple[float, ...]:
    """What a box stage's deltas are divided by. The later stages of a cascade make finer moves."""
    return tuple(weight * (stage + 1) for weight in pooling.WEIGHTS)


class Regions(Program):
    """Proposes regions from the first graph's maps, pools them, and runs the box and mask graphs on them."""

    def __init__(self, spec: Spec, stages: Mapping[str, Stage], tables: Mapping[str, np.ndarray]) -> None:
        super().__init__(spec, stages, tables)
        self._layout = Options(**self.options)
        maps = stages["maps"]
        counts = [2 * maps.outputs[f"object{level}"].shape[3] for level in range(len(self._layout.anchors))]
        has_its_size = maps.input.shape[1:3] == (spec.input.height, spec.input.width)
        if not has_its_size or counts != [len(sides) for sides in self._layout.anchors]:
            raise ValueError("its first graph has another size, or other anchors")
        self._canvas = Canvas(spec, maps.input)
        sides = (np.reshape(level, (-1, 2)).astype(np.float32) for level in self._layout.anchors)
        self._halves = [np.hstack((-x, x)) / 2 for x in sides]
        self._cascade = [stages[name] for name in sorted(stages) if name.startswith("boxes")]

    def find(self, frame: np.ndarray, score: float) -> Detections:
        placement = place(self.spec, *frame.shape[1::-1])
        self._canvas.draw(frame, placement)
        self._start, self._extent = (np.array(pair * 2, np.float32) for pair in (placement[:2], placement[2:]))
        self._scale = np.array(frame.shape[1::-1] * 2, np.float32) / self._extent
        # torchvision pads a picture only this far.
        self._padded = -(-(self._start + self._extent)[1::-1].astype(int) // _CELL) * _CELL
        self._maps = self.stages["maps"].run()
        xyxy = self._proposals()
        if self._layout.pooling == "vote":
            stride = self._layout.strides[0]
            logits, deltas = (pooling.vote(self._map(x, stride), xyxy, 1 / stride, BINS) for x in ("class", "box"))
        else:
            xyxy, logits, deltas = self._refined(xyxy)
        scores = pooling.probabilities(logits)
        last = max(len(self._cascade) - 1, 0)
        found = pooling.classified(xyxy, scores, deltas, max(score, _LEAST_SCORE), weights(last))
        xyxy = self._clipped(found.xyxy)
        size = frame.shape[1::-1] if "masks" in self.stages else None
        return replace(found, xyxy=(xyxy - self._start) * self._scale, size=size)[_large_enough(xyxy, 1e-2)]

    def suppress(self, found: Detections, iou: float) -> Detections:
        found = super().suppress(found, iou)
        return found[: max(_ALWAYS_KEPT, int((found.scores >= _LIKELY).sum()))]

    def finish(self, found: Detections) -> Detections:
        if "masks" not in self.stages:
            return found
        stage = self.stages["masks"]
        xyxy = found.xyxy / self._scale + self._start
        logits = []
        # Only one class's logits are kept, so this does not use `batched`.
        for start in range(0, len(found), len(stage.input)):
            labels = found.labels[start : start + len(stage.input)]
            self._pool(xyxy[start : start + len(labels)], stage.input[: len(labels)])
            logits.append(stage.run(len(labels))["mask"][np.arange(len(labels)), labels])
        return replace(found, patches=_sigmoid(np.concatenate(logits).astype(np.float32)))

    def _map(self, name: str, stride: int) -> np.ndarray:
        rows, columns = -(-self._padded // stride)
        return self._maps[name][0, :rows, :columns]

    def _clipped(self, xyxy: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(xyxy, self._start), self._start + self._extent)

    def _proposals(self) -> np.ndarray:
        layout = self._layout
        floor = gate_floor(self.spec.head, layout.floor)
        parts = []
        for level, (stride, halves) in enumerate(zip(layout.strides, self._halves)):
            logits, deltas = (self._map(f"{name}{level}", stride) for name in ("object", "delta"))
            best = np.unravel_index(_best(logits.ravel(), floor, layout.candidates), logits.shape)
            rows, columns, anchors = best
            # As in torchvision, cells are spread over the padded picture, so a stride of 64 may come out as 61.
            down, across = self._padded // logits.shape[:2]
            xyxy = np.array((columns * across, rows * down) * 2, np.float32).T + halves[anchors]
            parts.append((xyxy, deltas.reshape(*logits.shape, 4)[best], logits[best], np.full(len(rows), level)))
        xyxy, deltas, logits, levels = map(np.concatenate, zip(*parts))
        found = Detections(self._clipped(pooling.moved(xyxy, deltas, (1,) * 4)), _sigmoid(logits), levels)
        found = found[_large_enough(found.xyxy, 1e-3) & (found.scores >= layout.floor)]
        return found.xyxy[nms(found, PROPOSAL_IOU)[: layout.proposals]]

    def _refined(self, xyxy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The regions that the last box stage saw, the mean of all stages' logits, and the last one's deltas."""
        results: list[dict[str, np.ndarray]] = []
        for index, stage in enumerate(self._cascade):
            if results:
                xyxy = self._clipped(pooling.moved(xyxy, results[-1]["box"], weights(index - 1)))
            results.append(self._batched(stage, xyxy))
        return xyxy, np.mean([result["class"] for result in results], 0), results[-1]["box"]

    def _batched(self, stage: Stage, xyxy: np.ndarray) -> dict[str, np.ndarray]:
        return stage.batched(len(xyxy), lambda out, rows: self._pool(xyxy[rows], out))

    def _pool(self, xyxy: np.ndarray, out: np.ndarray) -> None:
        strides = self._layout.strides[: self._layout.pooled]
        maps = [self._map(f"map{level}", stride) for level, stride in enumerate(strides)]
        if self._layout.pooling == "max":
            pooling.max_pool(maps[0], xyxy, 1 / strides[0], out)
            return
        levels = np.log2(np.sqrt(areas(xyxy)) / _CANONICAL * 16 / strides[0]) + 1e-6
        levels = np.clip(levels, 0, len(strides) - 1).astype(np.intp)
        pooling.align(maps, levels, xyxy / np.array(strides, np.float32)[levels, None], out)


def _best(logits: np.ndarray, floor: float, count: int) -> np.ndarray:
    rows = np.flatnonzero(logits >= floor)
    return rows if len(rows) <= count else np.sort(rows[np.argpartition(logits[rows], -count)[-count:]])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    """Each logit is of one class, against its background."""
    return pooling.probabilities(logits[:, None])[:, 0]


def _large_enough(xyxy: np.ndarray, side: float) -> np.ndarray:
    """Which boxes have both sides of at least this length. One with a NaN has not."""
    return (xyxy[:, 2:] - xyxy[:, :2] >= side).all(1)


PROGRAM = Regions
