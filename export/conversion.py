"""The main job: a model file in, a judged bundle out."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path
from typing import Any

from edgewright.export.calibration.frame_cache import FrameCache
from edgewright.export.options import Options
from edgewright.export.steps.build import build
from edgewright.export.steps.load import load
from edgewright.export.steps.prepare_data import prepare_data
from edgewright.export.steps.select import select
from edgewright.export.steps.write import write
from edgewright.export.writing.draft import Draft
from edgewright.export.writing.publishing import new_bundle
from edgewright.runtime.bundle.folder import Bundle
from edgewright.verify.outcome import Report
from edgewright.verify.progress import Progress, silent
from edgewright.verify.report import evidence_sections, with_pages


def convert(
    model: str | os.PathLike[str], output: str | os.PathLike[str], *, progress: Progress = silent, **options: Any
) -> Report:
    """Write a bundle to `output`, judged on this machine for each target that runs here.

    The `options` are the fields of `Options`, such as `calib`, `data`, `targets` and `precision`.
    """
    asked = Options(**options)
    with new_bundle(Path(output)) as folder, closing(FrameCache(folder, progress)) as cache:
        draft = Draft(folder, destination=Path(output))
        inputs = load(Path(model), asked)
        data = prepare_data(inputs, cache, progress)
        built = build(inputs, data, cache, progress)
        selected = select(inputs, data, built, draft, progress)
        report = write(inputs, data, built, selected, draft, progress)
        # The HTML report's pictures are rendered before the cache closes. It is saved once the bundle is published.
        sections = evidence_sections(selected.judge.bundle, report, selected.judge.evidence, asked.report_pictures)
    return with_pages(Bundle(output), report, sections, asked.report_pictures)
