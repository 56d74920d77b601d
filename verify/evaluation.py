"""mAP of a bundle, or of a file of results."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from edgewright.runtime.bundle import Bundle
from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import InputError
from edgewright.runtime.pipeline import Pipeline
from edgewright.runtime.record import Record
from edgewright.verify import coco
from edgewright.verify.dataset import Dataset
from edgewright.verify.judging import as_judged
from edgewright.verify.metrics import Evaluation, Truth
from edgewright.verify.progress import Progress, silent
from edgewright.verify.reference import bulk, run
from edgewright.verify.sources import open_dataset


@dataclass
class Scores:
    """COCO's measures, in points."""

    map: float
    map50: float
    map75: float
    pictures: int
    classes: dict[str, float]


def evaluate(
    subject: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    target: str | None = None,
    progress: Progress = silent,
) -> Scores:
    """Score a bundle's engine, or a COCO results file, against labels."""
    path = Path(subject)
    if path.suffix.lower() == ".json" and not path.is_dir():
        dataset = labelled(data, split, pictures=False)
        return _scores(coco.read_results(path, dataset), [item.truth for item in dataset.items], dataset)
    bundle = Bundle(path)
    variant, engine, _ = Record(bundle).allowed(target)[0]
    return score(bundle.pipeline(variant, engine, bulk()), as_judged(bundle, labelled(data, split)), progress)


def labelled(data: str | os.PathLike[str], split: str | None, pictures: bool = True) -> Dataset:
    dataset = open_dataset(data, split, pictures)
    if not dataset.names:
        raise InputError(f"{data}: has no COCO annotations to score against")
    return dataset


def score(pipeline: Pipeline, dataset: Dataset, progress: Progress) -> Scores:
    return _scores(*run(pipeline, dataset, "Detecting", progress), dataset)


def _scores(found: Sequence[Detections], truths: Sequence[Truth | None], dataset: Dataset) -> Scores:
    evaluation = Evaluation(found, [truth for truth in truths if truth is not None])
    if not len(evaluation.classes):
        raise InputError(f"{dataset.path}: has no labelled objects")
    precision = evaluation.precision()
    by_class = {dataset.names[label]: float(row.mean()) for label, row in zip(evaluation.classes, precision)}
    means = precision.mean(0)
    return Scores(float(means.mean()), float(means[0]), float(means[5]), len(found), by_class)
