"""What judging a bundle gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from edgewright.runtime.bundle.result import Result
from edgewright.runtime.detections import Detections
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.verdict.checks import Comparison


@dataclass
class Report:
    """What `convert`, `verify` and `build` return. `targets` has the selected engine's result for each target."""

    bundle: str
    targets: list[Result]
    notes: list[str] = field(default_factory=list)
    rejected: list[Result] = field(default_factory=list)
    """Faster engines that were judged and did not pass."""
    also: list[Result] = field(default_factory=list)
    """Other graphs that are written for a device, with the results of their simulation."""
    baseline: Comparison | None = None
    page: str | None = None
    """The HTML report's path inside the bundle, or its whole path, if this run wrote it."""
    picture_page: str | None = None
    """The whole path of the report that also shows the user's pictures. It lies beside the bundle."""
    assumed: str | None = None
    """A sentence on what was only assumed about the model, which no verdict can check."""


class Evidence(NamedTuple):
    """What one verdict rests on, with an entry for each of the dataset's pictures."""

    dataset: Dataset
    expected: list[Detections]
    """The reference's detections."""
    found: list[Detections]
    """The engine's detections."""
    truths: list[Truth] | None
    groups: list[int]
    """Each picture's resampling group. The bootstrap takes or leaves a group as a whole."""
