"""Selecting for a target that does not run on this machine: the candidates that pass in simulation."""

from __future__ import annotations

import shlex

from edgewright.export.selection.diagnosis import diagnose
from edgewright.export.selection.entries import Entries, Entry, TargetSelection
from edgewright.runtime.bundle.choice import unjudged
from edgewright.verify.selection import as_simulated
from edgewright.verify.verdict.judging import Judge
from edgewright.verify.verdict.parity import lost


def select_by_simulation(judge: Judge, entries: Entries, bundle_name: str) -> TargetSelection:
    """Keep every entry that passes, so that the device can choose among them; or else the safest."""
    target, first, safest = entries.target, entries.full_resolution[0], entries.full_resolution[-1]
    kept: list[Entry] = []
    results, rejected, undecided = [], [], []
    for entry in entries.full_resolution:
        result = judge.judged(unjudged(judge.bundle, entry.variant, entry.variant.engines[0]), entry.simulation())
        if entry is first and lost(result):
            result = result.with_reason(diagnose(entries.builder, entry.candidate, None))
        if result.verdict in ("pass", "unverified") or (entry is safest and not kept):
            kept.append(entry)
            results.append(as_simulated(result))
            continue
        rejected.append(as_simulated(result))
        if result.verdict == "inconclusive":
            undecided.append(result.precision)
    notes = []
    if undecided:
        notes.append(
            f"{target.name}: left out {' and '.join(undecided)}, since these pictures cannot decide the simulation; "
            f"give more, or give --precision {undecided[0]} and let `verify` decide on the device"
        )
    if target.engines[0] != "trtexec":
        command = shlex.join(["edgewright", "verify", bundle_name, "--target", target.name])
        notes.append(f"{target.name}: on the device, run `{command}`, with --data if it carries no pictures")
    return TargetSelection(target, kept, results[0], rejected, results[1:], notes)
