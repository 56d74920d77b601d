"""`verify --baseline`: is this bundle less accurate or slower than an earlier one, on this device?"""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any, Mapping, Sequence

import numpy as np

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.detections import Detections
from edgewright.runtime.engines import Settings
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.pipeline import Pipeline
from edgewright.verify.benchmark import timing
from edgewright.verify.datasets.classes import match
from edgewright.verify.outcome import Evidence
from edgewright.verify.progress import Progress
from edgewright.verify.reference.detections import run
from edgewright.verify.verdict.checks import Check, Comparison, accuracy_check
from edgewright.verify.verdict.duplicates import calibration_saw

MAX_SLOWDOWN = 10.0
_ROUNDS = 7
_FRAMES = 8


class Baseline:
    """The engine that `Detector` would run from an earlier bundle. That bundle is only read."""

    def __init__(
        self, folder: str | os.PathLike[str], bundle: Bundle, target: str | None, max_slowdown: float = MAX_SLOWDOWN
    ) -> None:
        if not 0 <= max_slowdown <= 100:
            raise InputError(f"--max-slowdown is percent of FPS, from 0 to 100, not {max_slowdown}")
        self._old, self._new, self._max_slowdown = Bundle(folder), bundle, max_slowdown
        self._choice = Record(self._old).allowed(target if target in self._old.targets else None)[0]
        self._labels = match(self._old.manifest.spec.names, bundle.manifest.spec.names)
        if (self._labels < 0).all():
            raise InputError(f"{folder}: shares no class with {bundle.folder}, so it cannot be its baseline")

    def compare(self, result: Result, evidence: Evidence | None, max_drop: float, progress: Progress) -> Comparison:
        """Compare the engine of `result` with the baseline's: in speed, and with `evidence` in accuracy too.

        Both run now, since what the baseline has on record may come from other pictures, or from a cooler device.
        """
        old = self._old.pipeline(self._choice.variant, self._choice.engine, Settings(self._choice.threads), False)
        variant = next(v for v in self._new.manifest.variants if self._new.identity(v) == result.identity)
        new = self._new.pipeline(variant, result.engine, Settings(result.threads))
        speed = self._speed(old, new, timing.sample_frames(self._new, evidence.dataset if evidence else None), progress)
        accuracy = Check("unverified", "accuracy is not compared without --data")
        if evidence:
            accuracy = self._accuracy(old, evidence, max_drop, progress)
        verdicts = {accuracy.verdict, speed.verdict}
        if "fail" in verdicts:
            verdict = "fail"
        elif "inconclusive" in verdicts:
            verdict = "inconclusive"
        else:
            verdict = "pass"
        return Comparison(self._old.folder.resolve().name, verdict, accuracy, speed)

    def _speed(self, old: Pipeline, new: Pipeline, frames: list[np.ndarray], progress: Progress) -> Check:
        frames = [frames[index * len(frames) // _FRAMES] for index in range(_FRAMES)]
        detectors = {0: timing.at_work(old), 1: timing.at_work(new)}
        before, after = [], []
        for _ in progress(range(_ROUNDS), "Benchmarking the baseline", _ROUNDS):
            seconds = timing.time_in_turns(detectors, frames, 1)
            before.append(seconds[0])
            after.append(seconds[1])
        return speed_check(before, after, self._max_slowdown)

    def _accuracy(self, old: Pipeline, evidence: Evidence, max_drop: float, progress: Progress) -> Check:
        dataset = evidence.dataset
        same = same_model(self._old.manifest.made, self._new.manifest.made)
        if evidence.truths is None and not same:
            return Check("inconclusive", "the bundles hold different models, and only labels can tell which is better")
        seen = calibration_saw(self._old, dataset, progress)
        if seen.all():
            return Check("inconclusive", "the baseline's calibration saw all of these pictures")
        rows = np.flatnonzero(~seen).tolist()
        found = run(old, dataset.subset(rows), "Running the baseline", progress)[0]

        def shared(side: Sequence[Detections]) -> list[Detections]:
            return [boxes[np.isin(boxes.labels, self._labels) & (boxes.labels >= 0)] for boxes in side]

        truths = None
        if evidence.truths:
            truths = [evidence.truths[row] for row in rows]
            truths = [truth.select(np.isin(truth.labels, self._labels)) for truth in truths]
        check = accuracy_check(
            shared([replace(boxes, labels=self._labels[boxes.labels]) for boxes in found]),
            shared([evidence.found[row] for row in rows]),
            shared([evidence.expected[row] for row in rows]),
            truths,
            [evidence.groups[row] for row in rows],
            self._new.manifest.spec.names,
            max_drop,
            same,
        )
        shared_classes = (self._labels >= 0).sum()
        if any(len(bundle.manifest.spec.names) != shared_classes for bundle in (self._old, self._new)):
            check.reason += f"; classes that both bundles have: {shared_classes}"
        if seen.any():
            check.reason += f"; pictures left out because the baseline's calibration saw them: {seen.sum()}"
        return check


def same_model(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Whether two manifests' `made` name one model. Older bundles have only the hash of the file that was given."""
    key = "weights_sha256" if "weights_sha256" in old and "weights_sha256" in new else "model_sha256"
    return old.get(key) == new.get(key)


def speed_check(old: Sequence[float], new: Sequence[float], max_slowdown: float) -> Check:
    """Judge a slowdown from the seconds that a frame took in each round of the benchmark.

    One round at either end may be noise, and the rest must agree for a fail.
    """
    losses = np.sort(100 * (1 - np.divide(old, new)))
    loss, low, high = float(np.median(losses)), float(losses[1]), float(losses[-2])
    before, after = 1 / float(np.median(old)), 1 / float(np.median(new))
    change = f"{abs(loss):.0f}% {'slower' if loss > 0 else 'faster'}"
    reason = f"{after:.1f} FPS against {before:.1f}: {change}, where {max_slowdown:g}% slower is allowed"
    if low > max_slowdown:
        verdict = "fail"
    elif loss > max_slowdown:
        verdict = "inconclusive"
        reason += "; the rounds disagree, so run again on an idle device"
    else:
        verdict = "pass"
    return Check(verdict, reason, before, after, loss, [low, high])
