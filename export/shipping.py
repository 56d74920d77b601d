"""Choosing, for one target, which of its candidates ships."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from edgewright.export.diagnosis import diagnose
from edgewright.export.hosted.model import HostedModel
from edgewright.export.model import Model
from edgewright.export.offering import Candidate, Offering
from edgewright.export.request import Request
from edgewright.export.write import Draft
from edgewright.runtime.bundle import Variant
from edgewright.runtime.engines import NO_GRAPH
from edgewright.runtime.engines.base import BF16
from edgewright.runtime.record import Choice, Result, unjudged
from edgewright.verify.judging import Judge
from edgewright.verify.outcome import Report
from edgewright.verify.parity import lost
from edgewright.verify.progress import Progress
from edgewright.verify.reference import bulk


@dataclass
class Offer:
    """The variants of one target that are in the draft."""

    candidates: Offering
    variants: list[Variant]
    """From the boldest to the safest."""
    smaller: list[Variant]
    made: list[Candidate]
    """One for each of `variants`."""


def make_offer(draft: Draft, candidates: Offering, request: Request, progress: Progress) -> Offer:
    target, precisions = candidates.target, request.precisions(candidates.target)
    made = [candidates.reduced(name, request.seed, progress, request.tune) for name in precisions if name != "fp32"]
    if target.bfloat16 and len(precisions) > 1:
        made.append(Candidate(BF16, candidates.shaped))
    if "fp32" in precisions:
        # On an accelerator, one more variant would cost minutes of building.
        spare = target.cpu and candidates.shaped is not candidates.whole
        made += [Candidate("fp32", model) for model in (candidates.shaped, *[candidates.whole] * spare)]

    def add(precision: str, model: Model | HostedModel) -> Variant:
        return draft.add_model(candidates.ended(model), target, precision, candidates.work)

    smaller = [add(made[0].precision, model) for model in candidates.smaller(made[0].model)] if request.min_fps else []
    return Offer(candidates, [add(one.precision, one.model) for one in made], smaller, made)


def ship(judge: Judge, offer: Offer, min_fps: float | None, report: Report) -> list[Variant]:
    """Judge a target's variants into the report, and return those that stay in the bundle, its choice first."""
    target, safest = offer.candidates.target, offer.variants[-1]
    by_identity = {judge.bundle.identity(variant): variant for variant in (*offer.variants, *offer.smaller)}
    if not target.here:
        return _simulated(judge, offer, report)
    *rejected, result = judge.decide([Choice(variant, e) for variant in offer.variants for e in variant.engines])
    first = next((one for one in (*rejected, result) if one.precision == offer.variants[0].precision), None)
    if first and lost(first):
        first.reasons.append(diagnose(offer.candidates, offer.made[0], first.engine))
    if result.precision != offer.variants[0].precision == "int8":
        report.notes.append(_why_float(result, rejected))
    if min_fps and (result.fps or 0) < min_fps:
        result = _shrink(judge, offer, result, min_fps, rejected)
    report.targets.append(result)
    report.rejected += rejected
    winner = by_identity[result.identity]
    judge.record.add(result)
    if min_fps and (result.fps or 0) < min_fps:
        nearest = max(
            [result, *rejected], key=lambda r: min(r.fps or 0, min_fps) - 1e-3 * (r.drop or r.disagreement or 0)
        )
        reason = (
            f"nothing both passes and reaches {min_fps:g} FPS; the nearest is {nearest.precision} at "
            f"{nearest.input}, with {nearest.fps:.0f} FPS and the verdict {nearest.verdict}"
        )
        report.targets[-1] = replace(result, verdict="fail", reasons=[*result.reasons, reason])
    # Another device may lack this engine, or fail this graph, so float on the full input stays as well.
    next_best = {"int8": "fp16", BF16: "fp32"}.get(winner.precision)
    spares = [variant for variant in offer.variants if variant is safest or variant.precision == next_best]
    return [winner, *(v for v in spares if v is not winner and len(offer.variants) > 1)]


def _simulated(judge: Judge, offer: Offer, report: Report) -> list[Variant]:
    """For a device that is not here: the variants that pass in simulation, or else the safest."""
    candidates, target = offer.candidates, offer.candidates.target
    kept: list[tuple[Variant, Result]] = []
    undecided: list[str] = []
    for variant, candidate in zip(offer.variants, offer.made):
        blank = unjudged(judge.bundle, variant, variant.engines[0])
        result = simulate(judge, blank, candidates.ended(candidate.model))
        passed = result.verdict in ("pass", "unverified")
        if lost(result) and variant is offer.variants[0]:
            result.reasons.append(diagnose(candidates, candidate, None))
        if passed or (variant is offer.variants[-1] and not kept):
            kept.append((variant, as_unverified(result)))
        else:
            report.rejected.append(as_unverified(result))
            undecided += [variant.precision] * (result.verdict == "inconclusive")
    if undecided:
        report.notes.append(
            f"{target.name}: left out {' and '.join(undecided)}, since these pictures cannot decide the simulation; "
            f"give more, or give --precision {undecided[0]} and let `verify` decide on the device"
        )
    report.targets.append(kept[0][1])
    report.also += [result for _, result in kept[1:]]
    if target.engines[0] != "trtexec":
        command = shlex.join(["edgewright", "verify", Path(report.bundle).name, "--target", target.name])
        report.notes.append(f"{target.name}: on the device, run `{command}`, with --data if it carries no pictures")
    return [variant for variant, _ in kept]


def simulate(judge: Judge, blank: Result, model: Model | HostedModel) -> Result:
    """Accuracy of another device's graph, run here with no INT8 fused. It proves nothing about the device."""
    return judge.judged(blank, model.pipeline("onnxruntime", replace(bulk(), literal=blank.precision == "int8")))


def as_unverified(result: Result) -> Result:
    where = "here" if result.engine == NO_GRAPH else "in ONNX Runtime"
    reasons = [f"simulated {where}: {result.verdict}"] * (result.verdict != "unverified")
    return replace(result, verdict="unverified", reasons=[*reasons, *result.reasons])


def _shrink(judge: Judge, offer: Offer, full: Result, min_fps: float, rejected: list[Result]) -> Result:
    """Lower the resolution until it is fast enough. Only time picks the size, so its verdict stays honest."""
    for variant in offer.smaller:
        result = judge.measure(Choice(variant, full.engine if full.engine in variant.engines else variant.engines[0]))
        fast = (result.fps or 0) >= min_fps
        if fast and result.verdict in ("pass", "unverified"):
            rejected.append(full)
            return result
        rejected.append(result)
        if fast:
            break
    return full


def _why_float(shipped: Result, rejected: list[Result]) -> str:
    int8 = next((result for result in rejected if result.precision == "int8"), None)
    if int8 is None or int8.fps is None:
        return f"float is shipped, because INT8 {'does not build' if int8 else 'is no faster'} on this machine"
    gain = int8.fps / (shipped.fps or 1)
    note = f"float is shipped, because the verdict on INT8 is {int8.verdict}"
    # The two were timed minutes apart, so on a busy machine the faster can seem the slower.
    if gain <= 1:
        return note
    note += f"; INT8 would run {gain:.1f}× as fast"
    return note + ", and --precision int8 ships it unproved" * (int8.verdict == "inconclusive")
