"""Writing a TensorRT target's hand-overs into the draft, each checked against the reference."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from edgewright.export import handover
from edgewright.export.candidates import Candidates
from edgewright.export.handover.parcel import Job, trtexec
from edgewright.export.model import Model
from edgewright.export.shipping import Offer, as_unverified, simulate
from edgewright.export.write import Draft, folder_of
from edgewright.runtime.bundle import Variant
from edgewright.runtime.record import Result, unjudged
from edgewright.verify.judging import Judge
from edgewright.verify.outcome import Report


def hand_over(draft: Draft, judge: Judge, offer: Offer, chosen: Variant, kinds: Sequence[str], report: Report) -> None:
    """`chosen` is the variant whose result the report ends in."""
    target, shipped = offer.candidates.target, report.targets[-1]
    if not isinstance(offer.candidates, Candidates):
        # Its graphs are of no use without their program.
        return
    line = trtexec(target, chosen.precision, chosen.exact, chosen.graphs[0].path, "model.plan")
    report.notes.append(f"{target.name}: for a plan without edgewright, run in the bundle: {line}")
    for kind in (kind for kind in kinds if handover.applies(kind, target)):
        folder = f"{folder_of(target)}/{kind}"
        blank = replace(unjudged(judge.bundle, chosen, kind), identity=folder)

        def judged(model: Model, precision: str, blank: Result = blank) -> Result:
            return simulate(judge, replace(blank, precision=precision), model)

        model = offer.made[offer.variants.index(chosen)].model
        made = {candidate.precision: candidate for candidate in offer.made}
        files, result = handover.KINDS[kind](Job(offer.candidates, made, chosen.precision, model, shipped, judged))
        paths = [draft.add(f"{folder}/{name}", x.encode() if isinstance(x, str) else x) for name, x in files.items()]
        result = replace(shipped, verdict="unverified", fps=None) if result is shipped else as_unverified(result)
        report.also.append(replace(result, engine=kind, graphs=[path for path in paths if path.endswith(".onnx")]))
        report.notes.append(f"{target.name}: for {kind}, run `sh {folder}/build.sh` on the device")
