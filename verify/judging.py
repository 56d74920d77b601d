"""Choosing a bundle's engine on this device, and judging it."""

from __future__ import annotations

import math
import re
from dataclasses import asdict, replace
from typing import Sequence

import numpy as np

from edgewright.runtime import jetson
from edgewright.runtime.bundle import Bundle
from edgewright.runtime.detections import Detections
from edgewright.runtime.device import cores
from edgewright.runtime.engines import ENGINES, Engine, Settings, adapter
from edgewright.runtime.engines.base import BF16
from edgewright.runtime.errors import EngineError, InputError
from edgewright.runtime.pipeline import STAGES, Pipeline
from edgewright.runtime.record import Choice, Record, Result
from edgewright.verify import likeness, parity, timing
from edgewright.verify.classes import relabel
from edgewright.verify.dataset import Dataset
from edgewright.verify.metrics import Truth
from edgewright.verify.outcome import Evidence
from edgewright.verify.progress import Progress
from edgewright.verify.reference import CALIBRATION, Reference, run
from edgewright.verify.stored import opened

# A rival must beat the default thread count by more than timing noise.
_CLEARLY_FASTER = 0.9
# The first choice loses only in a race of some seconds. A moment's load can decide a short one, and the outcome lasts.
_ROUNDS = 5, 300
# In a manifest's `made`: the targets whose INT8 was tuned, which is done after plain INT8 has been judged.
TUNED = "tuned"


class Judge:
    """Judges a bundle's engines on one set of pictures, against one run of the reference."""

    def __init__(
        self,
        bundle: Bundle,
        dataset: Dataset | None,
        max_drop: float,
        progress: Progress,
        expected: list[Detections] | None = None,
    ) -> None:
        """`expected` is what the reference finds in the pictures, if that is known."""
        self.bundle, self.record, self.dataset = bundle, Record(bundle), dataset
        self._max_drop, self._progress = max_drop, progress
        self._frames = timing.sample_frames(bundle, dataset)
        self.reference = Reference(bundle)
        self.expected = expected or (self.reference.detect(dataset, progress) if dataset else [])
        self.evidence: dict[str, Evidence] = {}
        """By the identity of each variant that has been judged."""
        self._loaded: dict[tuple[str, str, int], Pipeline] = {}
        self._units = []
        if dataset:
            # A copy of a picture is no new evidence, so it is resampled with its original.
            self._units = [dataset.items[index].unit for index in likeness.originals(dataset.thumbnails(progress))]

    def decide(self, choices: Sequence[Choice]) -> list[Result]:
        """Race the choices, and judge them from the fastest down until one passes. The last result is the one to run.

        If none passes, that is the slowest one that did not fail: it stays closest to the reference.
        """
        results: list[Result] = []
        usable, refused = [], []
        for choice in self._progress(choices, "Building", len(choices)):
            try:
                # An accelerator's builder may refuse one precision and take the next.
                if choice.engine not in ENGINES:
                    self._engines(choice)
                elif choice.variant.precision == BF16:
                    # So may OpenVINO, which lacks some kernels in bfloat16.
                    self.bundle.pipeline(choice.variant, choice.engine, Settings(), cached=False)(self._frames[0], 0.5)
                usable.append(choice)
            except EngineError as error:
                if choice is choices[-1] and not usable:
                    raise
                refused.append(replace(self.record.result(choice), verdict="unverified", reasons=[str(error)]))
        for choice in self.ranked(usable):
            if all(result.identity != self.bundle.identity(choice.variant) for result in results):
                results.append(self.measure(self._tuned(choice)))
                if self.record.add(results[-1]).verdict in ("pass", "unverified"):
                    break
        self._loaded.clear()
        return refused + sorted(results, key=lambda result: result.verdict != "fail")

    def _pipeline(self, choice: Choice) -> Pipeline:
        """Kept until its choice is decided: an accelerator takes seconds to load an engine."""
        key = self.bundle.identity(choice.variant), choice.engine, choice.threads
        if key not in self._loaded:
            self._loaded[key] = self.bundle.pipeline(choice.variant, choice.engine, Settings(choice.threads))
        return self._loaded[key]

    def _engines(self, choice: Choice) -> list[Engine]:
        return [self._pipeline(choice).engine(index) for index in range(len(choice.variant.graphs))]

    def ranked(self, choices: Sequence[Choice]) -> list[Choice]:
        if len(choices) < 2:
            return list(choices)
        # Frames of one shape, so that each rival builds one graph.
        shapes = [frame.shape for frame in self._frames]
        frames = [frame for frame in self._frames if frame.shape == max(shapes, key=shapes.count)][:4]
        rivals = {}
        for index, choice in enumerate(self._progress(choices, "Racing", len(choices))):
            # Only accelerators are slow enough to build that the losers are worth caching.
            if choice.engine in ENGINES:
                pipeline = self.bundle.pipeline(choice.variant, choice.engine, Settings(choice.threads), cached=False)
            else:
                pipeline = self._pipeline(choice)
            rivals[index] = timing.at_work(pipeline)
        if len(frames) > 1:
            frames = timing.affordable(frames, timing.race({0: rivals[0]}, frames[:1], 1)[0])
        handicap = [1 / _CLEARLY_FASTER if choice.threads else 1 for choice in choices]
        for rounds in _ROUNDS:
            seconds = timing.race(rivals, frames, rounds)
            order = np.argsort(np.multiply(list(seconds.values()), handicap), kind="stable")
            if order[0] == 0:
                break
        return [choices[index] for index in order]

    def _tuned(self, choice: Choice) -> Choice:
        if choice.engine not in ENGINES:
            return choice
        counts = sorted({0, *(count for count in (1, 2, 4, 8, 16) if count < cores())})
        return self.ranked([choice._replace(threads=count) for count in counts])[0]

    def measure(self, choice: Choice) -> Result:
        """Build, time and, if there are pictures, judge one choice."""
        variant, engine, threads = choice
        pipeline, built = self._pipeline(choice), self._engines(choice)
        result = self.timed(
            replace(self.record.result(choice), threads=threads, facts=adapter(engine).facts()), pipeline
        )
        # Graphs for several shapes have the same layers, and stages each have their own.
        asked = (built if pipeline.spec.host else built[-1:]) if variant.precision == "int8" else []
        told = [layers for engine in asked if (layers := engine.int8_layers()) is not None]
        if len(told) == len(asked):
            in_int8 = {name for layers in told for name in layers}
            result.int8_share = sum(variant.work.get(name, 0) for name in in_int8) / (sum(variant.work.values()) or 1)
            floats = (re.split("[@~]", name)[0] for name in variant.work if name not in in_int8)
            result.float_layers = list(dict.fromkeys(floats)) if variant.precision == "int8" else None
        return self.judged(result, pipeline)

    def timed(self, result: Result, pipeline: Pipeline) -> Result:
        with jetson.watch() as readings:
            fps = self.fps(pipeline)
        frames = timing.affordable(self._frames * 2, 1 / fps)
        stages = np.median([pipeline.timed(frame, parity.WORKING_SCORE)[1] for frame in frames], 0) * 1000
        facts = {**(result.facts or {}), **readings} or None
        return replace(result, fps=fps, stages_ms=dict(zip(STAGES, stages.tolist())), facts=facts)

    def fps(self, pipeline: Pipeline) -> float:
        # The first run may build the engine.
        seconds = [sum(pipeline.timed(self._frames[0], parity.WORKING_SCORE)[1]) for _ in range(2)]
        frames = timing.affordable(self._frames * math.ceil(8 / len(self._frames)), seconds[1])
        return 1 / timing.race({0: timing.at_work(pipeline)}, frames, 3)[0]

    def judged(self, result: Result, pipeline: Pipeline) -> Result:
        """The result with the pipeline's verdict, if there are pictures."""
        if not self.dataset:
            return result
        return self.compared(result, *run(pipeline, self.dataset, f"Judging {result.precision}", self._progress))

    def compared(self, result: Result, found: list[Detections], truths: list[Truth | None], floor: float = 0) -> Result:
        """The result with the verdict on what was found in each picture. The reference's boxes stop at `floor`."""
        assert self.dataset
        spec, expected = self.bundle.manifest.spec, [boxes[boxes.scores >= floor] for boxes in self.expected]
        labels = [truth for truth in truths if truth is not None] or None
        self.evidence[result.identity] = Evidence(self.dataset, expected, found, labels, self._units)
        tuned = result.precision == "int8" and result.name in self.bundle.manifest.made.get(TUNED, ())
        outcome = parity.judge(expected, found, labels, self._units, spec.names, self._max_drop, tuned)
        if spec.guessed and any("the reference itself" in reason for reason in outcome.reasons):
            outcome.reasons.append(f"these fields were guessed: {', '.join(spec.guessed)}")
        return replace(result, **asdict(outcome), pictures=len(found), max_drop=self._max_drop)


def guess_note(bundle: Bundle) -> list[str]:
    guessed = bundle.manifest.spec.guessed
    return [f"guessed, and shared by reference and engine: {', '.join(guessed)}"] if guessed else []


def checked_drop(max_drop: float) -> float:
    if not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop is points of mAP, from 0 to 100, not {max_drop}")
    return max_drop


def as_judged(bundle: Bundle, dataset: Dataset) -> Dataset:
    """The dataset with the bundle's classes, cropped to its camera's aspect."""
    manifest = bundle.manifest
    return replace(relabel(dataset, manifest.model_names, manifest.spec.names), aspect=manifest.frame)


def calibration_saw(bundle: Bundle, dataset: Dataset, progress: Progress) -> np.ndarray:
    """Which of the pictures may not count towards this bundle's verdict."""
    if CALIBRATION not in bundle.manifest.files:
        return np.zeros(len(dataset), bool)
    thumbnails = dataset.thumbnails(progress)
    with opened(bundle, CALIBRATION) as arrays:
        seen = likeness.among(thumbnails, arrays["thumbnails"])
    return dataset.whole_units(seen)
