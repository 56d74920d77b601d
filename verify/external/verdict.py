"""`verify ENGINE --reference`: the verdict on an engine that another tool made."""

from __future__ import annotations

import hashlib
import math
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Sequence

import numpy as np

from edgewright.runtime import engines
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.detections import Detections
from edgewright.runtime.device import this_device
from edgewright.runtime.errors import EdgewrightError, InputError
from edgewright.runtime.inference.pipeline import Pipeline, Slot
from edgewright.runtime.inference.preprocess import Canvas, InputShape
from edgewright.runtime.spec import COLORS, Input, Spec
from edgewright.verify.benchmark.engines import Benchmark
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.external.engines import engine_file, open_engine
from edgewright.verify.external.forms import Reading, Reordered
from edgewright.verify.external.lists import Listed
from edgewright.verify.external.matching import NOISE, Match, Probe, Trial
from edgewright.verify.external.ports import ExternalEngine, picture_port, session
from edgewright.verify.metrics.coco import MAX_BOXES, SCORE_FLOOR, WORKING_SCORE
from edgewright.verify.outcome import Report
from edgewright.verify.progress import Progress, silent
from edgewright.verify.reference.detections import run
from edgewright.verify.report import check_replaceable, write_engine_report
from edgewright.verify.verdict.assumptions import assumed_sentence
from edgewright.verify.verdict.judging import Judge, as_judged, checked_drop

_PROBES = 8
# The source's own file agrees with the reference at least this well if its outputs are read rightly.
_SELF_AGREEMENT = 0.9
# Other pixels or class numbers are named as a cause only if they raise the agreement by this much.
_CLEARLY_BETTER = 0.1


def verify_engine(
    engine: str | os.PathLike[str],
    reference: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    max_drop: float | None = None,
    runtime: str | None = None,
    pixels: str | None = None,
    report: str | os.PathLike[str] | None = None,
    report_pictures: bool = True,
    progress: Progress = silent,
) -> Report:
    """Judge and time an engine against the model in the bundle `reference`. Nothing is written but `report`.

    `edgewright.export.verify_engine` also takes the model's own file.
    """
    bundle = Bundle(reference)
    max_drop = bundle.manifest.max_drop if max_drop is None else max_drop
    candidate = EngineUnderTest(Path(engine), max_drop, runtime, pixels, report, report_pictures)
    return candidate.against(bundle, as_judged(bundle, open_dataset(data, split)), progress)


class EngineUnderTest:
    """An engine that has loaded, with its options checked, so that mistakes show before the slow reference is made."""

    def __init__(
        self,
        path: Path,
        max_drop: float,
        runtime: str | None,
        pixels: str | None,
        page: str | os.PathLike[str] | None,
        report_pictures: bool,
    ) -> None:
        if pixels not in (None, *COLORS):
            raise InputError(f"--pixels must be one of {', '.join(COLORS)}, not {pixels!r}")
        self._path, self._pixels, self._report_pictures = path, pixels, report_pictures
        self._max_drop = checked_drop(max_drop)
        self._page = Path(page).absolute() if page else None
        if self._page:
            check_replaceable(self._page)
        self._file = engine_file(path)
        self._engine = open_engine(self._file, runtime)

    def against(self, bundle: Bundle, dataset: Dataset, progress: Progress, source: Path | None = None) -> Report:
        """Judge and time the engine against a bundle's reference, and write the report if one is wanted.

        `source` is the ONNX file that the reference came from.
        """
        reference, model_names = bundle.manifest.spec, bundle.manifest.model_names
        engine = self._engine
        judge = Judge(bundle, dataset, self._max_drop, progress)
        probes = _probes(dataset, judge.expected)
        try:
            spec = _engine_spec(engine, reference, self._pixels)
            trial = Trial(engine, spec, probes)
            pinned = _reading_of_source(source, reference, probes, trial, model_names) if source else None
            readings = [pinned] if pinned else trial.readings(model_names)
            match = trial.best(readings)
            pipeline = _Pipeline(engine, spec, match.reading)
            result = Benchmark(bundle, dataset, progress).timed(self._unjudged(spec.input), pipeline)
            found, truths = run(pipeline, dataset, f"Judging {result.precision}", progress)
        except EdgewrightError as error:
            raise type(error)(f"{self._path}: {error}") from None
        floor = _score_floor(found) if match.reading.final else 0
        result = judge.compared(result, found, truths, floor)
        if result.verdict != "pass":
            result.reasons += self._causes(reference, probes, trial, readings, match)
        if pinned:
            how = "as the source's own"
        elif match.agreement >= NOISE:
            how = "by agreement"
        else:
            how = "by their shapes"
        notes = [f"engine's input: {spec.input}", f"engine's outputs, read {how}: {match.reading}", *dataset.notes]
        if floor:
            notes.append(f"the engine gives no box under score {floor:g}, so the reference's are left out too")
        width, height = reference.input.width, reference.input.height
        if (spec.input.width, spec.input.height) != (width, height):
            notes.append(f"the reference runs at {width}x{height}, so the loss includes the size's")
        report = Report(str(self._path), [result], notes, assumed=assumed_sentence(reference))
        if self._page:
            write_engine_report(self._page, bundle.manifest, report, judge.evidence, self._report_pictures)
            report.page = str(self._page)
        return report

    def _unjudged(self, given: Input) -> Result:
        """The result that names the engine and the device, with no figures yet."""
        engine, file = self._engine, self._file
        files = [file]
        weights = file.with_suffix(".bin")
        if file.suffix.lower() == ".xml" and weights.is_file():
            files.append(weights)
        identity = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
        size = f"{given.width}x{given.height}"
        facts = engine.facts()
        result = Result(file.name, engine.precision, engine.runtime, size, [f.name for f in files], identity)
        device = ", ".join(filter(None, [facts.get("gpu"), str(this_device())]))
        return replace(result, engine_version=engines.adapter(engine.runtime).version(), device=device, facts=facts)

    def _causes(
        self, reference: Spec, probes: list[Probe], trial: Trial, readings: Sequence[Reading], match: Match
    ) -> list[str]:
        """The likely cause of a verdict that is no pass, if one is found.

        Other numberings and pixels only explain a verdict: nothing tells that an application allows for them.
        """
        if not trial.finite:
            return ["its outputs hold NaN or infinity"]
        from_one = [one._replace(classes=one.classes.from_one()) for one in readings if isinstance(one, Listed)]
        if from_one and trial.best(from_one).agreement > match.agreement + _CLEARLY_BETTER:
            return ["its classes are numbered from 1, and the reference's from 0"]
        for color in COLORS:
            other = Trial(self._engine, _engine_spec(self._engine, reference, color), probes)
            if other.best(readings).agreement > match.agreement + _CLEARLY_BETTER:
                return [f"it does better on plain {color.upper()} pixels; if it is fed so, give --pixels {color}"]
        if match.agreement < NOISE and any(len(probe.expected) for probe in probes):
            return ["no reading of its outputs resembles the reference's"]
        return []


class _Pipeline(Pipeline):
    """Our preprocessing and NMS around an external engine."""

    def __init__(self, engine: ExternalEngine, spec: Spec, reading: Reading) -> None:
        self._engine, self._reading = engine, reading
        spec = replace(spec, iou=1.0) if reading.final else spec
        super().__init__(spec, [InputShape(spec.input.width, spec.input.height)], NotImplemented)

    def slot(self, index: int) -> Slot:
        buffers = session(self._engine, self.spec.input)

        def decode(score: float) -> Detections:
            with np.errstate(all="ignore"):
                return self._reading(list(buffers.outputs.values()), score)

        return Slot(Canvas(self.spec, buffers.input), buffers.run, decode)


def _probes(dataset: Dataset, expected: Sequence[Detections]) -> list[Probe]:
    """The pictures in which the reference's best boxes have the highest scores."""
    surest = np.argsort([-(found.scores[:3] ** 2).sum() for found in expected], kind="stable")[:_PROBES]
    frames = dataset.subset(surest.tolist()).frames()
    return [Probe(frame, expected[index]) for frame, index in zip(frames, sorted(surest))]


def _engine_spec(engine: ExternalEngine, spec: Spec, pixels: str | None) -> Spec:
    """The reference's spec at the engine's size. One that takes bytes has its normalisation inside."""
    picture = picture_port(engine.inputs)
    given = spec.input
    given = replace(given, width=picture.width or given.width, height=picture.height or given.height)
    if pixels or picture.port.dtype == np.uint8:
        given = replace(given, color=pixels or given.color, mean=(0.0,) * 3, std=(1.0,) * 3)
    return replace(spec, input=given, head=spec.head.for_input(given.width, given.height))


def _reading_of_source(
    source: Path, reference: Spec, probes: list[Probe], trial: Trial, names: Sequence[str]
) -> Reading | None:
    """The reading of the source's outputs, if the engine's have the same shapes.

    Such outputs have to mean the same, however well another reading would do.
    """
    with suppress(EdgewrightError):
        itself = open_engine(source)
        original = Trial(itself, _engine_spec(itself, reference, None), probes)
        output_names = original.names if set(trial.names) == set(original.names) else trial.names
        order = [trial.names.index(name) for name in output_names]
        if original.shapes == [trial.shapes[i] for i in order] and original.size == trial.size:
            match = original.best(original.readings(names))
            return Reordered(match.reading, order) if match.agreement >= _SELF_AGREEMENT else None
    return None


def _score_floor(found: Sequence[Detections]) -> float:
    """The score below which an engine's own NMS drops boxes. No application can do with more than the working score."""
    lowest = min((float(boxes.scores.min()) for boxes in found if len(boxes)), default=0)
    floor = min(math.floor(lowest * 100 + 0.1) / 100, WORKING_SCORE)
    return floor if floor > SCORE_FLOOR and min(map(len, found)) < MAX_BOXES else 0
