"""Judging another tool's engine against a model's own file."""

from __future__ import annotations

import os
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Sequence

from edgewright.export.importers.conventions import Overrides
from edgewright.export.importers.embedded_spec import is_checkpoint
from edgewright.export.importers.source import Source
from edgewright.export.writing.draft import Draft
from edgewright.runtime.bundle.manifest import Manifest
from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.classes import relabel
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.external.verdict import EngineUnderTest
from edgewright.verify.outcome import Report
from edgewright.verify.progress import Progress, silent


def verify_engine(
    engine: str | os.PathLike[str],
    reference: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    max_drop: float = 1.0,
    runtime: str | None = None,
    pixels: str | None = None,
    classes: Sequence[str] | None = None,
    overrides: Overrides | None = None,
    report: str | os.PathLike[str] | None = None,
    report_pictures: bool = True,
    progress: Progress = silent,
) -> Report:
    """Judge and time an engine against the model that it was made from. Nothing is written but `report`."""
    external = EngineUnderTest(Path(engine), max_drop, runtime, pixels, report, report_pictures)
    dataset = open_dataset(data, split)
    source = Source(Path(reference), overrides or Overrides(), [dataset], classes)
    if source.multi_stage:
        raise InputError(f"{reference}: a multi-stage detector, so no single engine can stand for it")
    dataset = relabel(dataset, source.names, source.kept_names)
    model, how = source.reference(dataset, progress, calibrating=False)
    made = {"edgewright": version("edgewright"), "model": source.path.name, "model_sha256": source.digest}
    with tempfile.TemporaryDirectory() as folder:
        draft = Draft(Path(folder))
        stored, notes = draft.add_reference(model, dataset)
        dataset.notes.extend(notes)
        bundle = draft.open(Manifest(model.spec, stored, (), source.names, None, max_drop, made, {}))
        dataset.notes.insert(0, f"reference's {how}")
        onnx_file = None if is_checkpoint(source.path) else source.path
        return external.against(bundle, dataset, progress, onnx_file)
