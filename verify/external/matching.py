"""Choosing how to read an engine's outputs.

Their shapes alone decide which readings there are, so an engine that computes nonsense still has one, and fails.
Pictures only choose among them.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.pipeline import guarded
from edgewright.runtime.inference.preprocess import Canvas, InputShape, choose, to_frame
from edgewright.runtime.inference.rows import ROWS, TOP
from edgewright.runtime.spec import Spec
from edgewright.verify.external import lists, tables
from edgewright.verify.external.forms import Reading, Shape
from edgewright.verify.external.ports import ExternalEngine, session
from edgewright.verify.metrics.coco import SCORE_FLOOR, iou

# Below this agreement, the best reading is only the luckiest.
NOISE = 0.02
# A reading is given up once its sum over the pictures is this far under half of the best.
_BEHIND = 0.1
MAX_OUTPUTS = 40
# In each picture, this many of the reference's best boxes are looked for among this many of the engine's.
_REFERENCE_BOXES, _ENGINE_BOXES = 10, 300


class Probe(NamedTuple):
    """A picture to try an engine on, with the reference's detections."""

    frame: np.ndarray
    expected: Detections


class Match(NamedTuple):
    """The reading that was chosen, and how well it did."""

    reading: Reading
    agreement: float
    """From 0 to 1: how nearly the reference's surest boxes are there, with their classes and scores."""


class Trial:
    """What an engine gives for a few pictures."""

    def __init__(self, engine: ExternalEngine, spec: Spec, probes: Sequence[Probe]) -> None:
        self._spec, self._probes = spec, probes
        buffers = session(engine, spec.input)
        canvas = Canvas(spec, buffers.input)
        self.size = InputShape(spec.input.width, spec.input.height)
        self._placements = [choose(spec, [self.size], *probe.frame.shape[1::-1])[1] for probe in probes]
        self._outputs = []
        for probe, placement in zip(probes, self._placements):
            canvas.draw(probe.frame, placement)
            guarded(buffers.run)
            self._outputs.append([np.array(output) for output in buffers.outputs.values()])
        self.names = list(buffers.outputs)
        self.shapes = [_common_shape(arrays) for arrays in zip(*self._outputs)]

    @property
    def finite(self) -> bool:
        """Whether no output holds NaN or infinity."""
        return all(np.isfinite(array).all() for arrays in self._outputs for array in arrays)

    def readings(self, model_names: Sequence[str]) -> list[Reading]:
        """Every reading that the outputs' shapes allow, the likeliest first. It is an error if there is none."""
        if len(self.shapes) > MAX_OUTPUTS:
            raise InputError(f"has {len(self.shapes)} outputs, which is past the limit of {MAX_OUTPUTS}")
        dense = sum(map(math.prod, tables.grids(self._spec)))
        listed = list(lists.readings(self.shapes, self._spec, model_names, dense))
        own = [x._replace(final=False) for x in listed if self.names[x.pieces[0]] == ROWS]
        if own and set(self.names) <= {ROWS, TOP}:  # A bundle's graph, which leaves NMS to the host.
            return [own[0]]
        found: list[Reading] = [x for x in listed if x.final]
        found += [*tables.readings(self.shapes, self._spec, model_names), *(x for x in listed if not x.final)]
        if not found:
            shapes = ", ".join(str(list(shape)).replace("None", "?") for shape in self.shapes)
            raise InputError(
                f"its outputs, {shapes}, are no form of the reference's {self._spec.head.kind} head with "
                f"{len(model_names)} classes; was it made from this model?"
            )
        return found

    def best(self, readings: Sequence[Reading]) -> Match:
        """The first of the readings that agree best with the reference.

        One that is far behind sees no more pictures.
        """
        totals = dict.fromkeys(range(len(readings)), 0.0)
        for picture in range(len(self._probes)):
            totals = {key: total + self._agreement(readings[key], picture) for key, total in totals.items()}
            lead = max(totals.values())
            totals = {key: total for key, total in totals.items() if total >= lead / 2 - _BEHIND}
        key = max(totals, key=totals.__getitem__)
        agreement = totals[key] / len(self._probes)
        return Match(readings[key if agreement >= NOISE else 0], agreement)

    def _agreement(self, reading: Reading, picture: int) -> float:
        frame, expected = self._probes[picture]
        # A box in the padding is clipped to no area, and overlaps nothing.
        expected = expected[(expected.xyxy[:, 2:] > expected.xyxy[:, :2]).all(1)][:_REFERENCE_BOXES]
        if not len(expected):
            return 0.0
        # Fainter boxes are not looked for, so even the source itself would seem to lack them.
        expected = expected[expected.scores >= expected.scores[0] / 2]
        with np.errstate(all="ignore"):
            found = reading(self._outputs[picture], max(SCORE_FLOOR, float(expected.scores[0]) / 4))
        found = found[np.argsort(-found.scores)[:_ENGINE_BOXES]]
        xyxy = to_frame(found.xyxy, self._placements[picture], *frame.shape[1::-1])
        ratio = found.scores / expected.scores[:, None]
        alike = iou(expected.xyxy, xyxy) * (found.labels == expected.labels[:, None]) * np.minimum(ratio, 1 / ratio)
        return float(np.average(alike.max(1, initial=0) ** 2, weights=expected.scores**2))


def _common_shape(arrays: Sequence[np.ndarray]) -> Shape:
    """The shape of one output over all pictures, with None for a size that changes or is always 0."""
    by_axis = zip(*(array.shape for array in arrays))
    return tuple(sides[0] if len(set(sides)) == 1 and sides[0] else None for sides in by_axis)
