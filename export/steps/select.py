"""Step 4: put every candidate in the draft, benchmark and judge them, and select those that stay."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from edgewright.export.deploy.writing import with_deployment_files
from edgewright.export.selection.entries import TargetSelection, add_to_draft
from edgewright.export.selection.on_device import select_on_device
from edgewright.export.selection.simulation import select_by_simulation
from edgewright.export.steps.build import Build
from edgewright.export.steps.load import Inputs
from edgewright.export.steps.prepare_data import Data
from edgewright.export.writing.draft import Draft
from edgewright.runtime.bundle.manifest import Manifest
from edgewright.runtime.bundle.record import Record
from edgewright.verify.progress import Progress
from edgewright.verify.selection import Selector
from edgewright.verify.verdict.judging import TUNED, Judge


@dataclass(frozen=True)
class Selected:
    """What was selected for each target, and what that rests on."""

    targets: list[TargetSelection]
    judge: Judge
    """It holds the reference's boxes, and the evidence for each verdict."""
    record: Record
    """This device's results. They include those of the bundle that is being replaced."""
    notes: list[str]


def select(inputs: Inputs, data: Data, built: Build, draft: Draft, progress: Progress) -> Selected:
    """A target that runs here is selected by its real engines, and any other by simulation."""
    options = inputs.options
    reference, notes = draft.add_reference(built.reference, data.calibration)
    drafted = [add_to_draft(draft, target.builder, target.candidates, target.smaller) for target in built.targets]
    variants = tuple(entry.variant for entries in drafted for entry in (*entries.full_resolution, *entries.smaller))
    manifest = Manifest(
        spec=built.reference.spec,
        reference=reference,
        variants=variants,
        model_names=inputs.source.names,
        frame=options.frame,
        max_drop=options.max_drop,
        made=_how_it_was_made(inputs, data, built),
        files={},
    )
    bundle = draft.open(manifest)
    judge = Judge(bundle, data.validation, options.max_drop, progress)
    selector = Selector(draft.record(bundle), judge, progress)
    selections = []
    for entries in drafted:
        if entries.target.here:
            selection = select_on_device(selector, entries, options.min_fps)
        else:
            selection = select_by_simulation(judge, entries, draft.destination.name)
        if entries.target.tensorrt:
            selection = with_deployment_files(selection, entries, options.handovers, draft, judge)
        selections.append(selection)
    return Selected(selections, judge, selector.record, notes)


def _how_it_was_made(inputs: Inputs, data: Data, built: Build) -> dict[str, Any]:
    source = inputs.source
    made = {
        "edgewright": version("edgewright"),
        "model": source.path.name,
        "model_sha256": source.digest,
        "weights_sha256": source.weights,
        "family": source.family,
        "calibration_pictures": len(data.calibration or ()),
        "seed": inputs.options.seed,
    }
    if tuned := [one.target.name for one in built.targets if one.candidates[0].tuned]:
        made[TUNED] = tuned
    return made
