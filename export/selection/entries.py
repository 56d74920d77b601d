"""Candidates that have been put in the draft, and what selecting among them gives."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Sequence

from edgewright.export.candidates.builder import Candidate, CandidateBuilder
from edgewright.export.model.base import BaseModel
from edgewright.export.targets.profiles import Target
from edgewright.export.writing.draft import Draft
from edgewright.runtime.bundle.manifest import Variant
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.inference.pipeline import Pipeline
from edgewright.verify.reference.detections import throughput_mode


class Entry(NamedTuple):
    """A candidate, and the variant that it is in the draft."""

    candidate: Candidate
    lowered: BaseModel
    """The candidate's model with the outputs, opset and operators of its target."""
    variant: Variant

    def simulation(self) -> Pipeline:
        return simulation(self.lowered, self.variant.precision)


@dataclass(frozen=True)
class Entries:
    """One target's entries."""

    builder: CandidateBuilder
    full_resolution: list[Entry]
    """From the one that should be fastest to the safest."""
    smaller: list[Entry]

    @property
    def target(self) -> Target:
        return self.builder.target


@dataclass(frozen=True)
class TargetSelection:
    """What ships for one target, and what the user is told about it."""

    target: Target
    kept: list[Entry]
    """Those that stay in the bundle: the chosen one, and then its fallbacks."""
    result: Result
    """Of the chosen one."""
    rejected: list[Result] = field(default_factory=list)
    also: list[Result] = field(default_factory=list)
    """Of the other graphs that a device is given, as they simulated."""
    notes: list[str] = field(default_factory=list)


def add_to_draft(
    draft: Draft, builder: CandidateBuilder, full_resolution: Sequence[Candidate], smaller: Sequence[Candidate]
) -> Entries:
    """Write a target's candidates into the draft, so that they are judged from the very files that would ship."""

    def entry(candidate: Candidate) -> Entry:
        lowered = builder.lowered(candidate.model)
        return Entry(candidate, lowered, draft.add_model(lowered, builder.target, candidate.precision, builder.work))

    return Entries(builder, list(map(entry, full_resolution)), list(map(entry, smaller)))


def simulation(model: BaseModel, precision: str) -> Pipeline:
    """Another device's graphs in ONNX Runtime, with no INT8 fused. It proves nothing about that device."""
    return model.pipeline("onnxruntime", replace(throughput_mode(), unoptimised=precision == "int8"))
