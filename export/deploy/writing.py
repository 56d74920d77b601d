"""Writing a TensorRT target's deployment files into the draft, each checked against the reference."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from edgewright.export import deploy
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.deploy.job import Job, trtexec
from edgewright.export.model.one_graph import Model
from edgewright.export.selection.entries import Entries, TargetSelection, simulation
from edgewright.export.writing.draft import Draft, folder_of
from edgewright.runtime.bundle.choice import unjudged
from edgewright.runtime.bundle.result import Result
from edgewright.verify.selection import as_simulated
from edgewright.verify.verdict.judging import Judge


def with_deployment_files(
    selection: TargetSelection, entries: Entries, kinds: Sequence[str], draft: Draft, judge: Judge
) -> TargetSelection:
    """Write each kind of files that applies to the target, and add their results and commands to the selection."""
    builder, target, chosen = entries.builder, entries.target, selection.kept[0]
    # The graphs of a multi-stage detector are of no use without their host program.
    if not isinstance(builder, OneGraphBuilder):
        return selection
    variant = chosen.variant
    by_precision = {entry.variant.precision: entry.candidate for entry in entries.full_resolution}
    line = trtexec(target, variant.precision, variant.exact, variant.graphs[0].path, "model.plan")
    results = []
    notes = [f"{target.name}: for a plan without edgewright, run in the bundle: {line}"]
    for kind in dict.fromkeys(kind for kind in kinds if deploy.applies(kind, target)):
        folder = f"{folder_of(target)}/{kind}"
        blank = replace(unjudged(judge.bundle, variant, kind), identity=folder)

        def simulate(model: Model, precision: str, blank: Result = blank) -> Result:
            return judge.judged(replace(blank, precision=precision), simulation(model, precision))

        unchanged = replace(selection.result, verdict="unverified", fps=None)
        job = Job(builder, by_precision, variant.precision, chosen.candidate.model, unchanged, simulate)
        files, result = deploy.KINDS[kind](job)
        paths = [draft.add(f"{folder}/{name}", x.encode() if isinstance(x, str) else x) for name, x in files.items()]
        graphs = [path for path in paths if path.endswith(".onnx")]
        results.append(replace(as_simulated(result), engine=kind, graphs=graphs))
        notes.append(f"{target.name}: for {kind}, run `sh {folder}/build.sh` on the device")
    return replace(selection, also=selection.also + results, notes=selection.notes + notes)
