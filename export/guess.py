"""Working out how a model wants its input, from what it finds in a few pictures.

A model that is fed rightly is sure of its boxes, and finds the same ones in a mirrored picture. One that is fed
wrongly finds nothing, or finds things that the mirror does not confirm.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import cv2
import numpy as np

from edgewright.export.conventions import RANGES, Convention, Overrides, as_spec
from edgewright.export.ends import add_input
from edgewright.export.graph import Graph
from edgewright.export.model import Model
from edgewright.runtime.errors import InputError
from edgewright.runtime.pipeline import Pipeline, overlapped
from edgewright.runtime.spec import COLORS, FITS, Input, Spec
from edgewright.verify.metrics import iou
from edgewright.verify.parity import CONFIDENT, WORKING_SCORE
from edgewright.verify.progress import Progress
from edgewright.verify.reference import bulk

PICTURES = 64
_ROUND = 8
# Paired t values at which a rival is accepted, or given up.
_CLEAR, _HOPELESS = 3.0, -0.5
# How much more evidence a rival needs. A fit changes the size of objects, which alone makes a model surer.
_MARGINS = {"offset": 0.1, "range": 0.05, "color": 0.02, "fit": 0.15}
# Of the weight of all boxes, the share that the mirror confirms when detections are sensible.
_CONFIRMED = 0.35


class _Evidence(NamedTuple):
    confirmed: float
    total: float
    best: float
    aligned: float
    """As `confirmed`, but by how closely the two boxes agree. A wrong offset moves them apart."""


class _Trial:
    """One way of preparing the input, tried on as many pictures as are asked for."""

    def __init__(self, pipeline: Pipeline, frames: Sequence[np.ndarray]) -> None:
        self._pipeline, self._frames = pipeline, frames
        self._evidence: list[_Evidence] = []

    def evidence(self, count: int) -> np.ndarray:
        self._evidence += overlapped(self._one, self._frames[len(self._evidence) : count], bulk().streams)
        return np.array(self._evidence[:count])

    def merit(self, count: int, field: str) -> np.ndarray:
        confirmed, total, _, aligned = self.evidence(count).T
        # The root keeps one crowded picture from outvoting the rest.
        return (aligned if field == "offset" else confirmed) / np.sqrt(np.maximum(total, 1e-9))

    def _one(self, frame: np.ndarray) -> _Evidence:
        found = self._pipeline(frame, WORKING_SCORE)[:50]
        mirrored = self._pipeline(frame[:, ::-1], WORKING_SCORE / 2)[:100]
        back = mirrored.xyxy[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (frame.shape[1], 0, frame.shape[1], 0)
        overlap = iou(found.xyxy, back) * (found.labels[:, None] == mirrored.labels)
        agreed = np.minimum(found.scores, ((overlap > 0.6) * mirrored.scores).max(1, initial=0))
        aligned = (agreed * overlap.max(1, initial=0)) ** 4
        return _Evidence((agreed**4).sum(), (found.scores**4).sum(), agreed.max(initial=0), aligned.sum())


def guess_spec(
    graph: Graph,
    spec: Spec,
    convention: Convention,
    overrides: Overrides,
    frames: Sequence[np.ndarray],
    progress: Progress,
) -> Spec:
    """Start from the convention, and change a field that the user left open only on clear evidence."""
    trials: dict[Spec, _Trial] = {}

    def given(choice: Convention) -> Spec:
        return as_spec(spec, choice, overrides)

    def trial(choice: Convention) -> _Trial:
        key = given(choice)
        if key not in trials:
            trials[key] = _Trial(Model(add_input(graph, key.input), key).pipeline("openvino", bulk()), frames)
        return trials[key]

    best = convention
    offsets = (0.0, 0.5) if spec.head.kind == "gfl" else ()
    choices: dict[str, Sequence[Any]] = {"range": tuple(RANGES), "offset": offsets, "color": COLORS, "fit": FITS}
    for field in progress(choices, "Checking the input", len(choices)):
        for rival in [best._replace(**{field: value}) for value in choices[field]]:
            if given(rival) != given(best) and _beats(trial(rival), trial(best), len(frames), field):
                best = rival
            trials = {given(best): trial(best)}
    for count in (*range(_ROUND, len(frames), _ROUND), len(frames)):
        confirmed, total, surest, _ = trial(best).evidence(count).T
        if surest.max() >= CONFIDENT and confirmed.sum() >= _CONFIRMED * total.sum():
            return given(best)
    raise InputError(
        f"no sensible detections on {len(frames)} pictures (best input: {given(best).input}); check that they show "
        f"the model's objects, and {'set' if 'std' in spec.guessed else 'check'} --color, --mean, --std and --fit"
    )


def shrunk(frame: np.ndarray, given: Input) -> np.ndarray:
    """The frame at no more than twice the model's size, so that many can be held at once."""
    scale = 2 * max(given.width, given.height) / max(frame.shape)
    return cv2.resize(frame, None, fx=scale, fy=scale) if scale < 1 < scale * min(frame.shape[:2]) else frame


def _beats(rival: _Trial, holder: _Trial, pictures: int, field: str) -> bool:
    """Look at more pictures only while the answer is open."""
    for count in (*range(_ROUND, pictures, _ROUND), pictures):
        new, old = rival.merit(count, field), holder.merit(count, field)
        if old.sum() < 0.1 * new.sum():
            return True
        gain = new - old * (1 + _MARGINS[field])
        t = gain.mean() / (gain.std() / np.sqrt(max(count - 1, 1e-9)) + 1e-9)
        if t > _CLEAR:
            return True
        if t < _HOPELESS * (3 if count < 3 * _ROUND else 1) and old.any():
            break
    return False
