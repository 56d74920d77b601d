"""Scoring bundles on the same pictures, and timing them in turns."""

from __future__ import annotations

import os
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Callable, Iterator, Sequence

import numpy as np

from edgewright.runtime.bundle.choice import Choice
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.device import this_device
from edgewright.runtime.engines import Settings
from edgewright.runtime.errors import EdgewrightError, InputError, gist
from edgewright.verify.benchmark import timing
from edgewright.verify.comparing.ledger import Ledger, fingerprint, key
from edgewright.verify.comparing.standings import Entry, Standings
from edgewright.verify.datasets.classes import labelled_names, relabel
from edgewright.verify.evaluation import labelled
from edgewright.verify.progress import Progress, silent
from edgewright.verify.reference.detections import throughput_mode
from edgewright.verify.report import REPORT, check_replaceable
from edgewright.verify.verdict.duplicates import calibration_saw
from edgewright.verify.verdict.judging import Judge

_MAX_ENTRIES, _TIMED_FRAMES = 200, 12


class Contest:
    """One run of `compare`. Give each of its `entries` a `bundle`, then call `finish`."""

    def __init__(
        self,
        names: Sequence[str | os.PathLike[str]],
        data: str | os.PathLike[str],
        output: str | os.PathLike[str],
        *,
        split: str | None = None,
        target: str | None = None,
        progress: Progress = silent,
        log: Callable[[str], None] = lambda line: None,
    ) -> None:
        if isinstance(names, (str, os.PathLike)) or not 0 < len(names) <= _MAX_ENTRIES:
            raise InputError(f"give a list of 1 to {_MAX_ENTRIES} entries to compare")
        self.entries = [Entry(name) for name in dict.fromkeys(os.fspath(name) for name in names)]
        self.folder = Path(output)
        self.dataset = labelled(data, split)
        self.notes = list(self.dataset.notes)
        self.ledger = Ledger(self.folder)
        check_replaceable(self.folder / REPORT)
        self._target, self._progress, self._log = target, progress, log

    @contextmanager
    def trying(self, entry: Entry) -> Iterator[None]:
        """Record any error in the block as this entry's, and go on with the others."""
        try:
            yield
        except Exception as error:  # Hours of the others' work must not be lost to it, whatever it is.
            entry.error = str(error) if isinstance(error, EdgewrightError) else f"{type(error).__name__}: {gist(error)}"
            self._log(f"{entry.name} failed: {entry.error}")

    def leave_out(self, seen: np.ndarray, why: str) -> None:
        """Score no entry on these pictures."""
        if seen.all():
            raise InputError(f"{self.dataset.path}: no picture is left to score on, because {why} them all")
        if seen.any():
            self.notes.append(f"{seen.sum()} pictures are left out for all entries, because {why} them")
            self.dataset = self.dataset.subset(np.flatnonzero(~seen))

    def finish(self) -> Standings:
        """Score and time the entries, and write the report. Those that have simulated figures are left as they are."""
        opened = []
        for entry in self.entries:
            if not entry.error and entry.map is None:
                with self.trying(entry):
                    bundle = Bundle(str(entry.bundle))
                    choice = Record(bundle).allowed(self._target)[0]
                    self.leave_out(calibration_saw(bundle, self.dataset, self._progress), f"{entry.name} calibrated on")
                    opened.append((entry, bundle, choice))
        for entry, bundle, choice in opened:
            with self.trying(entry):
                self._score(entry, bundle, choice)
        self._benchmark([(entry, bundle, choice) for entry, bundle, choice in opened if not entry.error])
        standings = Standings(self.entries, len(self.dataset), str(this_device()) if opened else None, self.notes)
        standings.write(self.folder / REPORT)
        return standings

    def _score(self, entry: Entry, bundle: Bundle, choice: Choice) -> None:
        manifest = bundle.manifest
        record = Record(bundle)
        # The pictures are not cropped to a bundle's camera, since the others' pictures are not.
        dataset = relabel(self.dataset, manifest.model_names, manifest.spec.names)
        blank = record.result(choice)
        step = key(blank.subject, blank.engine_version, blank.device, manifest.max_drop, fingerprint(dataset))
        if not self.ledger.get(step):
            self._log(f"{entry.name}: scoring")
            judge = Judge(bundle, dataset, manifest.max_drop, self._progress)
            pipeline = bundle.pipeline(choice.variant, choice.engine, throughput_mode())
            self.ledger.add(step, asdict(judge.judged(blank, pipeline)))
        describe(entry, bundle, Result(**self.ledger.get(step)), record.results)
        if len(manifest.spec.names) < len(manifest.model_names):
            scored, whole = len(labelled_names(dataset)), len(labelled_names(self.dataset))
            entry.comparable = scored >= whole
            if not entry.comparable:
                self.notes.append(
                    f"{entry.name} is scored on only {scored} of the {whole} classes, so it is not ranked"
                )

    def _benchmark(self, scored_entries: list[tuple[Entry, Bundle, Choice]]) -> None:
        """Give each entry its FPS.

        That never comes from the ledger, since times of different moments do not compare.
        """
        frames = list(self.dataset.frames(_TIMED_FRAMES)) if scored_entries else []
        ready = {}
        for index, (entry, bundle, (variant, engine, threads)) in enumerate(scored_entries):
            with self.trying(entry):
                detect = timing.at_work(bundle.pipeline(variant, engine, Settings(threads)))
                for frame in frames:
                    detect(frame)
                ready[index] = detect
        if ready:
            self._log(f"timing {len(ready)} in turns")
        for index, seconds in timing.time_in_turns(ready, frames).items():
            scored_entries[index][0].fps = 1 / seconds


def describe(entry: Entry, bundle: Bundle, result: Result, others: Sequence[Result]) -> None:
    """Give an entry the figures of the engine that runs. INT8's drop may be among the `others`."""
    for name in ("engine", "precision", "input", "verdict", "reference_map", "map"):
        setattr(entry, name, getattr(result, name))
    variant = next(v for v in bundle.manifest.variants if bundle.identity(v) == result.identity)
    # Of graphs for several shapes, one counts.
    graphs = variant.graphs if bundle.manifest.spec.host else variant.graphs[-1:]
    files = replace(variant, graphs=tuple(replace(graph, program=None) for graph in graphs)).files
    entry.size_mb = sum((bundle.folder / path).stat().st_size for path in files) / 1e6
    for other in (*others, result):
        if (other.name, other.precision) == (result.name, "int8"):
            entry.int8_drop, entry.int8_drop_interval = other.drop, other.drop_interval
