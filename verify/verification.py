"""`verify`: a bundle's verdict on this device."""

from __future__ import annotations

import os

import numpy as np

from edgewright.runtime.bundle import Bundle
from edgewright.runtime.errors import EdgewrightError, InputError
from edgewright.runtime.record import Choice, Record, obstacle
from edgewright.verify import carried
from edgewright.verify.dataset import Dataset
from edgewright.verify.judging import Judge, as_judged, calibration_saw, checked_drop, guess_note
from edgewright.verify.outcome import Report
from edgewright.verify.progress import Progress, silent
from edgewright.verify.regression import MAX_SLOWDOWN, Baseline
from edgewright.verify.report import write_report
from edgewright.verify.sources import open_dataset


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
    judges on the pictures that the bundle carries, if any. It writes the bundle's `report.html`.
    """
    opened = Bundle(bundle)
    if data is None and max_drop is not None:
        raise InputError("--max-drop needs --data to judge on")
    max_drop = checked_drop(opened.manifest.max_drop if max_drop is None else max_drop)
    record = Record(opened)
    choices = record.runnable(target)
    earlier = None if baseline is None else Baseline(baseline, opened, choices[0].variant.target, max_slowdown)
    notes = _passed_over(opened) if target is None else []
    judge = None
    if data is not None:
        judge = Judge(opened, _unseen(opened, open_dataset(data, split), notes, progress), max_drop, progress)
    elif carried.INDEX in opened.manifest.files and all(record.result(c).verdict == "unverified" for c in choices):
        dataset, expected = carried.load(opened)
        judge = Judge(opened, dataset, max_drop, progress, expected)
        notes.append("judged on the pictures that the bundle carries")
    if judge:
        *rejected, result = judge.decide(choices)
        report, evidence = _recorded(judge, Report(str(bundle), [result], notes, rejected)), judge.evidence
    else:
        report, evidence = build(bundle, target=target, progress=progress), {}
    if earlier:
        result = report.targets[0]
        # Carried pictures are prepared for this bundle, and would be unfair to another.
        report.baseline = earlier.compare(
            result, None if data is None else evidence[result.identity], max_drop, progress
        )
    try:
        report.page = write_report(opened, report, evidence, report_pictures).name
    except (EdgewrightError, OSError) as error:
        report.notes.append(f"no report is written: {error}")
    return report


def build(bundle: str | os.PathLike[str], *, target: str | None = None, progress: Progress = silent) -> Report:
    """Choose, build and time a bundle's engine on this device, keeping any verdict that is on record."""
    opened = Bundle(bundle)
    judge = Judge(opened, None, opened.manifest.max_drop, progress)
    record = judge.record
    choices = record.runnable(target)
    judged = [choice for choice in choices if record.result(choice).verdict != "unverified"]
    if judged and all(record.result(choice).verdict == "fail" for choice in choices):
        return Report(str(bundle), [record.result(judged[0])], ["this is the verdict on record for this device"])
    allowed = record.allowed(target)
    result = judge.decide(allowed[:1] if allowed[0]._replace(threads=0) in judged else allowed)[-1]
    on_record = "no pictures were given, so this is the verdict on record for this device"
    note = "for a verdict, run `verify` with --data" if result.verdict == "unverified" else on_record
    notes = [note, *(_passed_over(opened) if target is None else [])]
    if opened.manifest.spec.host and carried.INDEX not in opened.manifest.files:
        notes.append("the FPS is of a plain frame, and this detector may be slower on real ones: give `verify` --data")
    return _recorded(judge, Report(str(bundle), [result], notes))


def _recorded(judge: Judge, report: Report) -> Report:
    report.notes += guess_note(judge.bundle)
    try:
        judge.record.save()
    except OSError as error:
        report.notes.append(f"the result is not recorded, so Detector will not know it ({error.strerror})")
    return report


def _passed_over(bundle: Bundle) -> list[str]:
    """So that a Jetson which cannot find its TensorRT does not quietly settle for its CPU."""
    lacks = {v.target: [obstacle(Choice(v, name)) for name in v.engines] for v in bundle.manifest.variants}
    return [f"{target} does not run here: {reasons[0]}" for target, reasons in lacks.items() if all(reasons)]


def _unseen(bundle: Bundle, dataset: Dataset, notes: list[str], progress: Progress) -> Dataset:
    dataset = as_judged(bundle, dataset)
    notes += dataset.notes
    seen = calibration_saw(bundle, dataset, progress)
    if seen.all():
        raise InputError(f"{dataset.path}: calibration saw all of these pictures, so they cannot give a verdict")
    if seen.any():
        notes.append(f"{seen.sum()} pictures are left out of the verdict, because calibration saw them")
    return dataset.subset(np.flatnonzero(~seen))
