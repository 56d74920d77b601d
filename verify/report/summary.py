"""The answer in words, which the page and the CI files share."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from edgewright.runtime.bundle.result import Result
from edgewright.verify.outcome import Report
from edgewright.verify.report.figures import Loss

# The limit on disagreement for each point of `max_drop`, in records that do not give it.
_RECORDED_PERCENT = 7.0


def loss(result: Result) -> Loss | None:
    """The figure that decided on the boxes, with its limit."""
    limit = result.max_drop or 0
    if result.loss is not None and result.loss_interval:
        return Loss("mAP drop" if result.labelled else "Expected mAP drop", result.loss, result.loss_interval, limit)
    # Earlier releases recorded one of these two.
    if result.drop is not None and result.drop_interval:
        return Loss("mAP drop", result.drop, result.drop_interval, limit)
    if result.disagreement is not None and result.disagreement_interval:
        return Loss("Disagreement %", result.disagreement, result.disagreement_interval, limit * _RECORDED_PERCENT)
    return None


def other_losses(result: Result) -> list[Loss]:
    """The losses of masks and landmarks that a result has, each with its limit."""
    limit = result.max_drop or 0
    percent = result.mask_disagreement_limit or limit * _RECORDED_PERCENT
    losses = (
        ("Mask mAP drop", result.mask_drop, result.mask_drop_interval, limit),
        ("Mask disagreement %", result.mask_disagreement, result.mask_disagreement_interval, percent),
        ("Landmark error %", result.landmark_error, result.landmark_error_interval, result.landmark_limit or 0),
    )
    return [Loss(name, value, bounds, most) for name, value, bounds, most in losses if value is not None and bounds]


def summary(report: Report) -> dict[str, Any]:
    """The values that every template of a report takes."""
    baseline = report.baseline
    verdict, answer = _answer(report, baseline.verdict if baseline else "pass")
    return {
        "name": Path(os.path.abspath(report.bundle)).name,
        "report": report,
        "candidates": [*report.targets, *report.rejected, *report.also],
        "baseline": baseline,
        "verdict": verdict,
        "answer": answer,
        "notes": [without_folders(note) for note in report.notes],
        "loss": loss,
        "other_losses": other_losses,
    }


def _answer(report: Report, against_baseline: str) -> tuple[str, str]:
    """The verdict over all targets and the baseline, and the headline that says it."""

    def named(verdict: str) -> str:
        return ", ".join(result.name for result in report.targets if result.verdict == verdict)

    verdicts = {result.verdict for result in report.targets}
    if against_baseline == "fail" and "fail" not in verdicts:
        return "fail", "Do not ship: it is worse than its baseline"
    if verdicts == {"pass"}:
        if against_baseline == "inconclusive":
            return "inconclusive", "Not proven: it passes, but may be worse than its baseline"
        return "pass", "Ready to ship"
    if "pass" in verdicts:
        others = [f"{named(v)}: {v}" for v in ("fail", "inconclusive", "unverified") if v in verdicts]
        verdict = "fail" if "fail" in verdicts else "inconclusive"
        return verdict, f"Ship only {named('pass')} ({'; '.join(others)})"
    if "fail" in verdicts:
        return "fail", "Do not ship"
    if "inconclusive" in verdicts:
        return "inconclusive", "Not proven: these pictures cannot decide"
    return "unverified", "Not proven: it has not been judged on its device"


def without_folders(note: str) -> str:
    """A note with its absolute paths cut to file names. A report should not show how its maker's disk is laid out."""
    return re.sub(r"""(?<![^\s'"(`])(?:[A-Za-z]:)?[\\/](?:[^\\/:]*[^\\/:\s][\\/])+""", "", note)
