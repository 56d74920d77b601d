"""The two HTML pages: a bundle's report, and the scores of `eval`."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import replace
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.manifest import Manifest
from edgewright.runtime.bundle.record import Record, devices
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import EdgewrightError
from edgewright.runtime.io.containment import is_inside
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.metrics.coco import WORKING_SCORE
from edgewright.verify.metrics.scores import Scores, measure
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.outcome import Evidence, Report
from edgewright.verify.report import figures, gallery
from edgewright.verify.report.summary import loss, summary, without_folders
from edgewright.verify.report.writing import check_replaceable, is_ours, render, save

REPORT = "report.html"
_PICTURES = re.compile(r"<!--pictures-->.*?(?:<!--/pictures-->|\Z)", re.DOTALL)


def with_pages(bundle: Bundle, report: Report, sections: Mapping[str, str], pictures: bool = True) -> Report:
    """Write a bundle's reports, and return `report` with their paths, or with a note on each that was not written.

    The one in the bundle shows none of the user's pictures, since it goes wherever the bundle goes. With `pictures`,
    a second one that does is written beside the bundle. `sections` come from `evidence_sections`.
    """
    notes = list(report.notes)
    page = picture_page = None
    try:
        page = _write_page(bundle, report, sections, bundle.own(REPORT), pictures=False).name
    except (EdgewrightError, OSError) as error:
        notes.append(f"no report is written: {error}")
    beside = beside_bundle(bundle.folder)
    if (pictures and sections) or is_ours(beside):
        try:
            picture_page = str(_write_page(bundle, report, sections, beside, pictures))
        except (EdgewrightError, OSError) as error:
            notes.append(f"no report with pictures is written: {error}")
    return replace(report, notes=notes, page=page, picture_page=picture_page if pictures else None)


def beside_bundle(folder: Path) -> Path:
    """Where the report with pictures goes. It is never inside the bundle, even by way of a link or `.`."""
    given = Path(os.path.abspath(folder))
    if not given.name or is_inside(given.parent / "_", folder):
        given = given.resolve()
    return given.parent / f"{given.name}-{REPORT}"


def evidence_sections(
    bundle: Bundle, report: Report, evidence: Mapping[str, Evidence], pictures: bool = True
) -> dict[str, str]:
    """This run's evidence as HTML, by target and device. With `pictures`, it reads the dataset's worst ones."""
    sections = {}
    for result in report.targets:
        # The fastest one that was rejected is what its maker will want to look into.
        rejected = [other for other in report.rejected if other.name == result.name][:1]
        parts = [
            _evidence(shown, evidence[shown.identity], bundle.manifest.spec.names, shown is result, pictures)
            for shown in (result, *rejected)
            if shown.identity in evidence
        ]
        if parts:
            sections[_digest(result.name, result.device)] = "".join(parts)
    return sections


def _write_page(bundle: Bundle, report: Report, new_sections: Mapping[str, str], path: Path, pictures: bool) -> Path:
    """Write a bundle's page. One that is there keeps its evidence for each target and device that this run lacks."""
    check_replaceable(path)
    owner = _digest(sorted(bundle.manifest.files.items()))
    sections = dict(new_sections)
    earlier = path.read_text("utf-8", "replace") if path.exists() else ""
    for key, section in re.findall(rf"<!--evidence {owner} (\w+)-->(.*?)(?:<!--/evidence-->|\Z)", earlier, re.DOTALL):
        sections.setdefault(key, section)
    if not pictures:
        sections = {key: _PICTURES.sub("", section) for key, section in sections.items()}
    values = _on_other_devices(bundle, report)
    if not new_sections:
        report = replace(report, rejected=_rejected_on_record(bundle, report))
    return save(path, _verdict_page(report, manifest=bundle.manifest, sections=sections, owner=owner, **values))


def _on_other_devices(bundle: Bundle, report: Report) -> dict[str, Any]:
    """The template's `devices`, if the records hold more than this run shows, and its `unjudged` targets."""
    current = set(map(bundle.identity, bundle.manifest.variants))
    # A device's last result for a target is the one that it runs.
    chosen = {
        (key, result.subject.gpu, result.name): result
        for key in devices(bundle.folder)
        for result in Record(bundle, key).results
        if result.identity in current
    }
    judged = {result.name for result in chosen.values() if result.verdict != "unverified"}
    judged.update(result.name for result in report.targets)
    shown = {(result.subject, result.device, result.verdict) for result in report.targets}
    others = any((result.subject, result.device, result.verdict) not in shown for result in chosen.values())
    return {
        "devices": list(chosen.values()) if others else [],
        "unjudged": [name for name in bundle.targets if name not in judged],
    }


def write_engine_report(
    path: Path, reference: Manifest, report: Report, evidence: Mapping[str, Evidence], pictures: bool = True
) -> Path:
    """Write the page of an external engine. It has no bundle, and so no devices on record."""
    sections = {
        r.identity: _evidence(r, evidence[r.identity], reference.spec.names, True, pictures) for r in report.targets
    }
    made = {key: reference.made.get(key) for key in ("model", "model_sha256")}
    manifest = replace(reference, made=made)
    return save(path, _verdict_page(report, manifest=manifest, sections=sections, owner="", devices=[], unjudged=[]))


def _verdict_page(report: Report, **values: Any) -> str:
    answer = summary(report)
    losses = [measured for measured in map(loss, answer["candidates"]) if measured]
    speed_chart = figures.candidates(answer["candidates"])
    loss_axis = figures.loss_axis(losses) if losses else None
    return filled_page("bundle.html", speed_chart=speed_chart, loss_axis=loss_axis, **values, **answer)


def write_scores(
    path: Path, name: str, scores: Scores, dataset: Dataset | None, found: Sequence[Detections], truths: Sequence[Truth]
) -> Path:
    """Write the page of `eval`. With a `dataset`, it shows that one's worst pictures."""
    exhibits = None
    if dataset:
        classes = np.unique(np.concatenate([truth.labels for truth in truths]))
        pairs = [gallery.against_labels(truth, boxes, classes) for truth, boxes in zip(truths, found)]
        exhibits = gallery.worst(dataset, pairs, dataset.names, [item.group for item in dataset.items])
    values = {"curves": figures.curves(scores), "matrix": figures.readable(scores.confusion), "exhibits": exhibits}
    notes = [without_folders(note) for note in scores.notes]
    return save(path, filled_page("scores.html", name=name, scores=scores, notes=notes, **values))


def _rejected_on_record(bundle: Bundle, report: Report) -> list[Result]:
    """The candidates that this device has rejected, now or earlier. A run without pictures judges none."""
    shown = [r.subject for r in (*report.targets, *report.rejected)]
    names = [r.name for r in report.targets]
    return report.rejected + [r for r in Record(bundle).results if r.name in names and r.subject not in shown]


def _evidence(result: Result, evidence: Evidence, names: Sequence[str], chosen: bool, pictures: bool) -> str:
    dataset, expected, found, truths, groups = evidence
    values: dict[str, Any] = {"sides": None, "exhibits": None, "shift": figures.score_shift(expected, found)}
    if truths and not all(truth.crowd.all() for truth in truths):
        before, after = (measure(side, truths, names) for side in (expected, found))
        values["sides"] = before, after
        values["classes"] = figures.class_precisions(before, after)
        values["curves"] = figures.curves(after, before)
        values["matrix"] = figures.readable(after.confusion)
    else:
        values["classes"] = figures.class_counts(expected, found, names)
    values["largest_losses"] = figures.largest_losses(values["classes"])
    if pictures:
        values["exhibits"] = gallery.worst(dataset, list(map(gallery.between, expected, found)), names, groups)
    key = _digest(result.name, result.device, chosen)
    return filled_page("evidence.html", result=result, chosen=chosen, key=key, count=len(found), **values)


def filled_page(template: str, **values: Any) -> str:
    """Render an HTML template, with the date and the version that every page shows."""
    date = f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC"
    return render(template, date=date, version=version("edgewright"), working_score=WORKING_SCORE, **values)


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]
