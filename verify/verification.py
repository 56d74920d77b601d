"""`verify` and `build`: a bundle's engine and verdict on this device."""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np

from edgewright.runtime.bundle.choice import Choice, obstacle
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.outcome import Report
from edgewright.verify.progress import Progress, silent
from edgewright.verify.reference import embedded
from edgewright.verify.regression import MAX_SLOWDOWN, Baseline
from edgewright.verify.report import evidence_sections, with_pages
from edgewright.verify.selection import Selector
from edgewright.verify.verdict.assumptions import assumed_sentence
from edgewright.verify.verdict.duplicates import calibration_saw
from edgewright.verify.verdict.judging import Judge, as_judged, checked_drop


def verify(
    bundle: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    *,
    split: str | None = None,
    target: str | None = None,
    max_drop: float | None = None,
    baseline: str | os.PathLike[str] | None = None,
    max_slowdown: float = MAX_SLOWDOWN,
    report_pictures: bool = True,
    progress: Progress = silent,
) -> Report:
    """Choose, build, time and judge a bundle's engine on this device, and record the result for `Detector`.

    Without `data`, this times the engine and repeats the verdict that this device has on record. If there is none, it
    judges on the bundle's embedded dataset, if any. It writes the bundle's `report.html`.
    """
    opened = Bundle(bundle)
    if data is None and max_drop is not None:
        raise InputError("--max-drop needs --data to judge on")
    max_drop = checked_drop(opened.manifest.max_drop if max_drop is None else max_drop)
    record = Record(opened)
    choices = record.runnable(target)
    earlier = None if baseline is None else Baseline(baseline, opened, choices[0].variant.target, max_slowdown)
    judge = None
    if data is not None:
        dataset, notes = _unseen(opened, open_dataset(data, split), progress)
        judge = Judge(opened, dataset, max_drop, progress)
    elif embedded.INDEX in opened.manifest.files and _lacks_verdict(record, choices):
        dataset, expected = embedded.load(opened)
        judge = Judge(opened, dataset, max_drop, progress, expected)
        notes = ["judged on the bundle's embedded dataset"]
    if judge:
        report = _select(str(bundle), Selector(record, judge, progress), choices, target)
        report = replace(report, notes=notes + report.notes)
        evidence = judge.evidence
    else:
        report = build(bundle, target=target, progress=progress)
        evidence = {}
    if earlier:
        result = report.targets[0]
        # The embedded dataset is prepared for this bundle, and would be unfair to another.
        shared = None if data is None else evidence[result.identity]
        report.baseline = earlier.compare(result, shared, max_drop, progress)
    return with_pages(opened, report, evidence_sections(opened, report, evidence, report_pictures), report_pictures)


def build(bundle: str | os.PathLike[str], *, target: str | None = None, progress: Progress = silent) -> Report:
    """Choose, build and time a bundle's engine on this device, keeping any verdict that is on record."""
    opened = Bundle(bundle)
    record = Record(opened)
    manifest = opened.manifest
    on_record = [record.result(choice) for choice in record.runnable(target)]
    if all(result.verdict == "fail" for result in on_record):
        note = "this is the verdict on record for this device"
        return Report(str(bundle), on_record[:1], [note], assumed=assumed_sentence(manifest.spec))
    allowed = record.allowed(target)
    choices = allowed if record.result(allowed[0]).verdict == "unverified" else allowed[:1]
    selector = Selector(record, Judge(opened, None, manifest.max_drop, progress), progress)
    report = _select(str(bundle), selector, choices, target)
    if report.targets[0].verdict == "unverified":
        notes = ["for a verdict, run `verify` with --data"]
    else:
        notes = ["no pictures were given, so this is the verdict on record for this device"]
    if manifest.spec.host and embedded.INDEX not in manifest.files:
        notes.append("the FPS is of a plain frame, and this detector may be slower on real ones: give `verify` --data")
    return replace(report, notes=notes + report.notes)


def _select(name: str, selector: Selector, choices: list[Choice], target: str | None) -> Report:
    """Select among the choices, and save what was found."""
    record = selector.record
    chosen, rejected = selector.select(choices)
    notes = _unrunnable_targets(record.bundle) if target is None else []
    try:
        record.save()
    except OSError as error:
        notes.append(f"the bundle cannot be written ({error.strerror}), so Detector will know only of what failed")
    return Report(name, [chosen], notes, rejected, assumed=assumed_sentence(record.bundle.manifest.spec))


def _lacks_verdict(record: Record, choices: list[Choice]) -> bool:
    """Whether some choice has not failed here, and none of those has been judged."""
    return {record.result(choice).verdict for choice in choices} - {"fail"} == {"unverified"}


def _unrunnable_targets(bundle: Bundle) -> list[str]:
    """A note on each target that cannot run here, so that a Jetson without TensorRT does not quietly use its CPU."""
    lacks = {v.target: [obstacle(Choice(v, name)) for name in v.engines] for v in bundle.manifest.variants}
    return [f"{target} does not run here: {reasons[0]}" for target, reasons in lacks.items() if all(reasons)]


def _unseen(bundle: Bundle, dataset: Dataset, progress: Progress) -> tuple[Dataset, list[str]]:
    """The pictures that calibration did not see, and notes on them."""
    dataset = as_judged(bundle, dataset)
    seen = calibration_saw(bundle, dataset, progress)
    notes = list(dataset.notes)
    if seen.all():
        raise InputError(f"{dataset.path}: calibration saw all of these pictures, so they cannot give a verdict")
    if seen.any():
        notes.append(f"{seen.sum()} pictures are left out of the verdict, because calibration saw them")
    return dataset.subset(np.flatnonzero(~seen)), notes
