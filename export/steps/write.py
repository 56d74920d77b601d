"""Step 5: finish the draft with the selected variants, their self-test and this device's verdicts."""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping

import numpy as np

from edgewright.export.selection.entries import Entry, TargetSelection
from edgewright.export.steps.build import Build
from edgewright.export.steps.load import Inputs
from edgewright.export.steps.prepare_data import Data
from edgewright.export.steps.select import Selected
from edgewright.export.writing.draft import Draft
from edgewright.runtime.bundle import self_test
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.manifest import Variant
from edgewright.runtime.engines import Settings
from edgewright.verify.outcome import Report
from edgewright.verify.progress import Progress
from edgewright.verify.reference import embedded
from edgewright.verify.reference.detections import CALIBRATION, REFERENCE_DETECTIONS
from edgewright.verify.verdict.assumptions import assumed_sentence


def write(inputs: Inputs, data: Data, built: Build, selected: Selected, draft: Draft, progress: Progress) -> Report:
    """Make the draft a whole bundle, and return what the user is told about it."""
    judge, bundle, selections = selected.judge, selected.judge.bundle, selected.targets
    if data.fingerprints:
        draft.add_arrays(CALIBRATION, data.fingerprints)
    # Masks would reveal what the user's pictures show, so they are stored only with --carry.
    has_masks = any(found.size is not None for found in judge.expected)
    if data.validation and (inputs.options.carry or not has_masks):
        draft.add_arrays(REFERENCE_DETECTIONS, judge.reference.pack())
    if data.validation and inputs.options.carry:
        draft.add_arrays(embedded.INDEX, embedded.store(bundle, data.validation, draft.add, progress))
    test = self_test.make(judge.reference.pipeline, bundle.manifest.frame)
    draft.add_arrays(self_test.SELF_TEST, test)
    variants = [_self_tested(bundle, one, entry, test) for one in selections for entry in one.kept]
    draft.finish(replace(bundle.manifest, variants=tuple(variants)))
    if selected.record.results:
        selected.record.save()
    notes = [built.preprocessing, *inputs.notes, *data.notes, *built.notes, *selected.notes]
    notes += [note for one in selections for note in one.notes]
    return Report(
        str(draft.destination),
        [one.result for one in selections],
        list(dict.fromkeys(notes)),
        rejected=[result for one in selections for result in one.rejected],
        also=[result for one in selections for result in one.also],
        assumed=assumed_sentence(bundle.manifest.spec),
    )


def _self_tested(bundle: Bundle, selection: TargetSelection, entry: Entry, test: Mapping[str, np.ndarray]) -> Variant:
    """The variant with its own error in the self-test, which sets how far off it may be on another device."""
    variant, engine = entry.variant, selection.result.engine
    if not variant.graphs:
        return variant
    # An engine that has not passed may be the very one that is broken, so the graph's simulation speaks for it.
    passed = selection.result.verdict == "pass" and selection.result.identity == bundle.identity(variant)
    pipeline = bundle.pipeline(variant, engine, Settings()) if passed else entry.simulation()
    return replace(variant, self_test_error=round(self_test.error(test, pipeline), 4))
