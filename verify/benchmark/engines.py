"""Building a bundle's engines on this device, and finding how fast each is."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Sequence

import numpy as np

from edgewright.runtime import jetson
from edgewright.runtime.bundle import self_test
from edgewright.runtime.bundle.choice import Choice, unjudged_here
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.device import cores
from edgewright.runtime.engines import ON_CPU, Settings
from edgewright.runtime.inference.pipeline import STAGES, Pipeline
from edgewright.runtime.layer_names import source_layers
from edgewright.verify.benchmark import timing
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.metrics.coco import WORKING_SCORE
from edgewright.verify.progress import Progress

# Another thread count must beat the engine's default by more than timing noise.
_CLEARLY_FASTER = 0.9
# The first choice loses only in a run of some seconds. A moment's load can decide a short one, and the outcome lasts.
_ROUNDS = 5, 300


class Benchmark:
    """Times choices on a few of the dataset's frames, or on a plain one. It says nothing of accuracy."""

    def __init__(self, bundle: Bundle, dataset: Dataset | None, progress: Progress) -> None:
        self._bundle, self._progress = bundle, progress
        self._frames = timing.sample_frames(bundle, dataset)
        # Choices are compared on frames of one shape, so that each builds one graph.
        shapes = [frame.shape for frame in self._frames]
        self._usual_frames = [frame for frame in self._frames if frame.shape == max(shapes, key=shapes.count)][:4]
        self._loaded: dict[tuple[str, str, int, bool], Pipeline] = {}

    def pipeline(self, choice: Choice, trial: bool = False) -> Pipeline:
        """A choice's pipeline, which is kept until `release`. A `trial` on the CPU leaves nothing in the bundle."""
        # Only accelerators are slow enough to build that the losers are worth caching.
        cached = not (trial and choice.engine in ON_CPU)
        key = self._bundle.identity(choice.variant), choice.engine, choice.threads, cached
        if key not in self._loaded:
            self._loaded[key] = self._bundle.pipeline(choice.variant, choice.engine, Settings(choice.threads), cached)
        return self._loaded[key]

    def release(self) -> None:
        """Let go of all engines."""
        self._loaded.clear()

    def try_out(self, choice: Choice, with_self_test: bool) -> None:
        """Build and run a choice. Raises an EngineError if it does not work here."""
        pipeline = self.pipeline(choice, trial=True)
        pipeline(self._usual_frames[0], 0.5)
        if with_self_test:
            self_test.check(self._bundle, choice.variant, pipeline)

    def ranked(self, choices: Sequence[Choice]) -> list[Choice]:
        """The choices from the fastest down, timed in turns."""
        if len(choices) < 2:
            return list(choices)
        shown = self._progress(choices, "Benchmarking", len(choices))
        rivals = {index: timing.at_work(self.pipeline(choice, trial=True)) for index, choice in enumerate(shown)}
        frames = self._usual_frames
        if len(frames) > 1:
            frames = timing.affordable(frames, timing.time_in_turns({0: rivals[0]}, frames[:1], 1)[0])
        handicap = [1 / _CLEARLY_FASTER if choice.threads else 1 for choice in choices]
        for rounds in _ROUNDS:
            seconds = timing.time_in_turns(rivals, frames, rounds)
            order = np.argsort(np.multiply(list(seconds.values()), handicap), kind="stable")
            if order[0] == 0:
                break
        return [choices[index] for index in order]

    def with_best_threads(self, choice: Choice) -> Choice:
        """The choice with the thread count that is fastest here."""
        if choice.engine not in ON_CPU:
            return choice
        counts = sorted({0, *(count for count in (1, 2, 4, 8, 16) if count < cores())})
        return self.ranked([choice._replace(threads=count) for count in counts])[0]

    def measure(self, choice: Choice) -> Result:
        """Build all of a choice's engines, and give its speed and its share of INT8. The verdict is unverified."""
        variant, pipeline = choice.variant, self.pipeline(choice)
        built = [pipeline.engine(index) for index in range(len(variant.graphs))]
        result = self.timed(unjudged_here(self._bundle, choice), pipeline)
        if variant.precision != "int8":
            return replace(result, int8_share=0.0)
        # The graphs for a stage's several input shapes have the same layers, so one of them speaks for all.
        by_stage = {graph.stage: engine for graph, engine in zip(variant.graphs, built)}
        reported = [engine.int8_layers() for engine in by_stage.values()]
        if None in reported:
            return result
        in_int8 = {name for layers in reported for name in layers or ()}
        share = sum(variant.work.get(name, 0) for name in in_int8) / (sum(variant.work.values()) or 1)
        in_float = source_layers(name for name in variant.work if name not in in_int8)
        return replace(result, int8_share=share, float_layers=in_float)

    def timed(self, result: Result, pipeline: Pipeline) -> Result:
        """The result with the pipeline's rate and the time of each stage."""
        with jetson.watch() as readings:
            fps = self.fps(pipeline)
        frames = timing.affordable(self._frames * 2, 1 / fps)
        stages = np.median([pipeline.timed(frame, WORKING_SCORE)[1] for frame in frames], 0) * 1000
        facts = {**(result.facts or {}), **readings} or None
        return replace(result, fps=fps, stages_ms=dict(zip(STAGES, stages.tolist())), facts=facts)

    def fps(self, pipeline: Pipeline) -> float:
        """Frames a second, one at a time."""
        # The first run may build the engine.
        seconds = [sum(pipeline.timed(self._frames[0], WORKING_SCORE)[1]) for _ in range(2)]
        frames = timing.affordable(self._frames * math.ceil(8 / len(self._frames)), seconds[1])
        return 1 / timing.time_in_turns({0: timing.at_work(pipeline)}, frames, 3)[0]
