"""Judging engines on one set of pictures, against one run of a bundle's reference."""

from __future__ import annotations

from dataclasses import asdict, replace

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.pipeline import Pipeline
from edgewright.verify.datasets.classes import relabel
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.outcome import Evidence
from edgewright.verify.progress import Progress
from edgewright.verify.reference.detections import Reference, Size, run
from edgewright.verify.verdict import parity
from edgewright.verify.verdict.duplicates import resampling_groups

TUNED = "tuned"
"""In a manifest's `made`: the targets whose INT8 was tuned, which is done after plain INT8 has been judged."""


class Judge:
    """Gives verdicts. It neither builds nor times engines, and records nothing."""

    def __init__(
        self,
        bundle: Bundle,
        dataset: Dataset | None,
        max_drop: float,
        progress: Progress,
        expected: list[Detections] | None = None,
    ) -> None:
        """Without a `dataset`, results stay unverified. `expected` is what the reference finds, if that is known."""
        self.bundle, self.dataset, self.max_drop, self._progress = bundle, dataset, max_drop, progress
        self.reference = Reference(bundle)
        self.expected: list[Detections] = expected or []
        self._sizes: list[Size] = []
        if dataset and expected:
            self._sizes = [(frame.shape[1], frame.shape[0]) for frame in dataset.frames()]
        elif dataset:
            self.expected, self._sizes = self.reference.detect_with_sizes(dataset, progress)
        self.evidence: dict[str, Evidence] = {}
        """By the identity of each variant that has been judged."""
        self._groups = resampling_groups(dataset, self.expected, progress) if dataset else []

    def judged(self, result: Result, pipeline: Pipeline) -> Result:
        """The result with the pipeline's verdict, if there are pictures."""
        if not self.dataset:
            return result
        return self.compared(result, *run(pipeline, self.dataset, f"Judging {result.precision}", self._progress))

    def compared(self, result: Result, found: list[Detections], truths: list[Truth | None], floor: float = 0) -> Result:
        """The result with the verdict on what was found in each picture. The reference's boxes stop at `floor`."""
        assert self.dataset
        expected = [boxes[boxes.scores >= floor] for boxes in self.expected]
        labels = [truth for truth in truths if truth is not None] or None
        self.evidence[result.identity] = Evidence(self.dataset, expected, found, labels, self._groups)
        return self.at_limit(result, self.max_drop)

    def at_limit(self, result: Result, max_drop: float) -> Result:
        """The verdict at any limit, on an engine that has been judged. No picture is run again."""
        _, expected, found, labels, groups = self.evidence[result.identity]
        manifest = self.bundle.manifest
        tuned = result.precision == "int8" and result.name in manifest.made.get(TUNED, ())
        outcome = parity.judge(expected, found, labels, groups, manifest.spec.names, max_drop, tuned, sizes=self._sizes)
        return replace(result, **asdict(outcome), pictures=len(found), scenes=len(set(groups)), max_drop=max_drop)


def checked_drop(max_drop: float) -> float:
    """The value of `--max-drop`, or an InputError."""
    if not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop is points of mAP, from 0 to 100, not {max_drop}")
    return max_drop


def as_judged(bundle: Bundle, dataset: Dataset) -> Dataset:
    """The dataset with the bundle's classes, cropped to its camera's aspect."""
    manifest = bundle.manifest
    return replace(relabel(dataset, manifest.model_names, manifest.spec.names), aspect=manifest.frame)
