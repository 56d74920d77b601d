"""Timing from a decoded frame to boxes, one frame at a time."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from array import array
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Callable, Hashable, Mapping, Sequence, TypeVar

import cv2
import numpy as np

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.bundle.trust import trusted
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.native import Native
from edgewright.runtime.inference.pipeline import STAGES, Pipeline
from edgewright.runtime.layer_names import source_layer
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import WORKING_SCORE
from edgewright.verify.reference import embedded

Key = TypeVar("Key", bound=Hashable)

_FRAMES, _PIXELS = 24, 2**28
_PARTS = 10
PATIENCE = 3.0
"""Seconds after which a slow engine gets no more rounds. Long runs are steady enough without them."""


@dataclass
class LayerTiming:
    """One stage of the native engine: a layer with the elementwise work after it, or a step around the network."""

    name: str
    ms: float
    share_of_peak: float | None
    """Of the CPU's INT8 multiply-adds. None if it has none, or computes only the cells that can become boxes."""


@dataclass
class Timing:
    """What `bench` measured. Times are milliseconds."""

    name: str
    precision: str
    engine: str
    verdict: str
    device: str | None
    source: str
    frames: int
    fps: float
    median_ms: float
    p99_ms: float
    stages_ms: dict[str, float]
    fps_over_time: list[float]
    """For each tenth of the run. A device that throttles shows it here."""
    peak_memory_mb: float | None
    layers: list[LayerTiming] | None = None
    """From the native engine, for the first frame."""
    peak_multiply_adds: float | None = None
    """A second, in INT8, as measured on the cores that the native engine uses."""


def sample_frames(bundle: Bundle, dataset: Dataset | None) -> list[np.ndarray]:
    """Frames to time on, at the camera's size if the bundle was made for one. Without pictures, a plain grey one."""
    size, dataset = bundle.manifest.frame, dataset or own_pictures(bundle)
    if not dataset:
        width, height = size or (640, 480)
        return [np.full((height, width, 3), 128, np.uint8)]
    count = max(1, min(_FRAMES, _PIXELS // (size[0] * size[1]))) if size else _FRAMES
    return [cv2.resize(frame, size) if size else frame for frame in dataset.frames(count)]


def own_pictures(bundle: Bundle) -> Dataset | None:
    """The bundle's embedded dataset, if it is a host program's: the time of one depends on what it sees."""
    return embedded.load(bundle)[0] if bundle.manifest.spec.host and embedded.INDEX in bundle.manifest.files else None


def time_in_turns(
    rivals: Mapping[Key, Callable[[np.ndarray], object]], frames: Sequence[np.ndarray], rounds: int = 5
) -> dict[Key, float]:
    """Seconds a frame for each rival: the mean over frames of each frame's median.

    They take turns, so that a noisy neighbour slows them all alike.
    """
    times: dict[Key, list[list[float]]] = {key: [] for key in rivals}
    end = perf_counter() + PATIENCE * len(rivals)
    # To warm up. Each turn starts with the first frame anyway.
    for detect, frame in itertools.product(rivals.values(), frames[1:]):
        detect(frame)
    for done in range(rounds):
        if done and perf_counter() > end:
            break
        for key, detect in rivals.items():
            # The last rival's threads may still be spinning.
            detect(frames[0])
            ticks = [perf_counter()]
            for frame in frames:
                detect(frame)
                ticks.append(perf_counter())
            times[key].append(np.diff(ticks).tolist())
    return {key: float(np.median(rows, axis=0).mean()) for key, rows in times.items()}


def affordable(frames: Sequence[np.ndarray], seconds: float) -> list[np.ndarray]:
    """As many frames as a round has time for, at so many seconds a frame, spread evenly over them."""
    count = min(len(frames), max(4 if seconds < 1 else 1, int(PATIENCE / 2 / seconds)))
    return [frames[index * len(frames) // count] for index in range(count)]


def at_work(pipeline: Pipeline) -> Callable[[np.ndarray], object]:
    """The pipeline as an application calls it, at the usual score."""
    return functools.partial(pipeline, score=WORKING_SCORE)


def bench(
    bundle: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    *,
    target: str | None = None,
    seconds: float = 3.0,
) -> Timing:
    """Time the engine that `Detector` would run, on some pictures from `data` if it is given."""
    if not 0 < seconds <= 86_400:
        raise InputError(f"seconds must be above 0 and at most a day, not {seconds}")
    opened = Bundle(bundle)
    record = Record(opened)
    choice, pipeline = trusted(record, target)
    dataset = own_pictures(opened) if data is None else open_dataset(data)
    frames = sample_frames(opened, dataset)
    for frame in frames * 2:
        pipeline(frame, WORKING_SCORE)
    log = array("f")
    end = perf_counter() + seconds
    for count, frame in enumerate(itertools.cycle(frames)):
        if perf_counter() > end and count >= _PARTS:
            break
        log.extend(pipeline.timed(frame, WORKING_SCORE)[1])
    peak = _peak_memory_mb()
    stages = np.array(log, np.float64).reshape(-1, len(STAGES)) * 1000
    total = stages.sum(1)
    result = record.result(choice)
    timing = Timing(
        *(result.name, result.precision, result.engine, result.verdict, result.device),
        source="a plain {1}x{0} frame".format(*frames[0].shape) if dataset is None else f"{len(frames)} pictures",
        frames=len(total),
        fps=float(1000 / total.mean()),
        median_ms=float(np.median(total)),
        p99_ms=float(np.percentile(total, 99)),
        stages_ms=dict(zip(STAGES, np.median(stages, axis=0).tolist())),
        fps_over_time=[float(1000 / part.mean()) for part in np.array_split(total, _PARTS)],
        peak_memory_mb=peak,
    )
    return _with_layers(timing, pipeline, frames[0]) if isinstance(pipeline, Native) else timing


def _with_layers(timing: Timing, pipeline: Native, frame: np.ndarray) -> Timing:
    stages, peak = pipeline.profile(frame, WORKING_SCORE)
    layers = []
    for name, seconds, multiply_adds, is_sparse in stages:
        share = multiply_adds / seconds / peak if multiply_adds and seconds and not is_sparse else None
        layers.append(LayerTiming(source_layer(name), seconds * 1000, share))
    return replace(timing, layers=layers, peak_multiply_adds=peak)


def _peak_memory_mb() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
