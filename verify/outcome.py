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
    bundle: str
    targets: list[Result]
    notes: list[str] = field(default_factory=list)
    rejected: list[Result] = field(default_factory=list)
    """Faster engines that were judged and did not pass."""
    also: list[Result] = field(default_factory=list)
    """Other graphs that are handed over for a device, as they simulated."""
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
    """The reference's."""
    found: list[Detections]
    truths: list[Truth] | None
    groups: list[int]
    """Pictures that share one are resampled together."""
