"""`eval`: the scores of a bundle, or of a file of results."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.bundle.trust import trusted
from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.pipeline import Pipeline
from edgewright.verify.datasets.dataset import FRACTIONS, Dataset
from edgewright.verify.datasets.result_files import is_results, read_results
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.scores import Scores, measure
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.progress import Progress, silent
from edgewright.verify.reference.detections import run, throughput_mode
from edgewright.verify.report import REPORT, check_replaceable, write_scores
from edgewright.verify.verdict.assumptions import assumed_sentence
from edgewright.verify.verdict.judging import as_judged


def evaluate(
    subject: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    target: str | None = None,
    boxes: str | None = None,
    names: Sequence[str] | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Scores:
    """Score a bundle's engine, or results, against labels. `boxes` and `names` describe results; see `Options` too."""
    path = Path(subject)
    name = Path(os.path.abspath(path)).name
    if not is_results(path):
        bundle = Bundle(path)
        if boxes or names:
            raise InputError(f"{path}: is a bundle, and --boxes and --names describe results")
        variant, engine, _ = trusted(Record(bundle), target)[0]
        dataset = as_judged(bundle, labelled(data, split))
        return score(bundle.pipeline(variant, engine, throughput_mode()), dataset, progress, name, **options)
    chosen = Options(**options)
    dataset = labelled(data, split, pictures=False)
    found = read_results(path, dataset, boxes, names)
    truths = [item.truth for item in dataset.items if item.truth is not None]
    scores = _scores(found, truths, dataset, chosen)
    if chosen.page:
        # Results can be scored without the pictures, and then the page does without them too.
        if chosen.report_pictures:
            with suppress(InputError):
                write_scores(chosen.page, name, scores, labelled(data, split), found, truths)
                return scores
        write_scores(chosen.page, name, scores, None, found, truths)
    return scores


@dataclass
class Options:
    """The keyword options of `evaluate` and `score`. They are checked before any work is done."""

    match_iou: float = 0.5
    """The overlap that makes a box right under VOC's and Open Images' rules."""
    report: str | os.PathLike[str] | None = None
    """An HTML file to write, or the folder for a `report.html`."""
    report_pictures: bool = True
    """Whether that file shows the worst pictures."""

    def __post_init__(self) -> None:
        if not 0 < self.match_iou <= 1:
            raise InputError(f"--match-iou must be above 0 and at most 1, not {self.match_iou}")
        if self.page:
            check_replaceable(self.page)

    @property
    def page(self) -> Path | None:
        """The file that the report goes to, if one is wanted."""
        if self.report is None:
            return None
        path = Path(self.report)
        return path / REPORT if path.is_dir() or not path.suffix else path


def labelled(data: str | os.PathLike[str], split: str | None, pictures: bool = True) -> Dataset:
    """Open a dataset as `open_dataset` does, and refuse it if it has no labels."""
    dataset = open_dataset(data, split, pictures)
    if not dataset.names:
        raise InputError(f"{data}: has no labels to score against")
    return dataset


def score(pipeline: Pipeline, dataset: Dataset, progress: Progress, name: str = "model", **options: Any) -> Scores:
    """Run a pipeline on a dataset whose labels index its classes, and measure what it finds. See `Options`."""
    chosen = Options(**options)
    found, labels = run(pipeline, dataset, "Detecting", progress)
    truths = [truth for truth in labels if truth is not None]
    scores = _scores(found, truths, dataset, chosen)
    scores.guessed = pipeline.spec.guessed
    scores.assumed = assumed_sentence(pipeline.spec, "this score")
    if scores.assumed:
        scores.notes.append(scores.assumed)
    if chosen.page:
        write_scores(chosen.page, name, scores, dataset if chosen.report_pictures else None, found, truths)
    return scores


def _scores(found: Sequence[Detections], truths: Sequence[Truth], dataset: Dataset, options: Options) -> Scores:
    if all(truth.crowd.all() for truth in truths):
        raise InputError(f"{dataset.path}: has no labelled objects")
    pixels = all(item.size != FRACTIONS for item in dataset.items)
    scores = measure(found, truths, dataset.names, dataset.ancestors, options.match_iou, pixels)
    scores.format = dataset.format
    scores.notes = list(dataset.notes)
    if scores.masks:
        bare = sum(int((~truth.masks.known & ~truth.crowd).sum()) for truth in truths if truth.masks is not None)
        if bare:
            scores.notes.append(f"objects without a mask, which mask AP ignores: {bare:,}")
    elif any(boxes.size for boxes in found):
        scores.notes.append("the labels have no masks, so only boxes are scored")
    if not pixels:
        scores.notes.append("the pictures' sizes are unknown, so VOC's AP and the figures by size are left out")
    return scores
