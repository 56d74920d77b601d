"""Scoring a model file that has not been converted."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

from edgewright.export.importers.conventions import Overrides
from edgewright.export.importers.source import Source
from edgewright.verify import evaluation
from edgewright.verify.datasets.classes import relabel
from edgewright.verify.progress import Progress, silent
from edgewright.verify.reference.detections import throughput_mode


def evaluate_model(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    overrides: Overrides | None = None,
    progress: Progress = silent,
    **options: Any,
) -> evaluation.Scores:
    """Score a model file in strict FP32, as the verdict's reference runs it."""
    dataset = evaluation.labelled(data, split)
    source = Source(Path(model), overrides or Overrides(), [dataset], classes)
    dataset = relabel(dataset, source.names, source.kept_names)
    reference, how = source.reference(dataset, progress, calibrating=False, judging=False)
    dataset = replace(dataset, notes=[*dataset.notes, how])
    return evaluation.score(
        reference.pipeline("openvino", throughput_mode()), dataset, progress, Path(model).name, **options
    )
