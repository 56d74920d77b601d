"""A verdict in the forms that CI services show."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from edgewright.runtime.bundle.result import Result
from edgewright.verify.outcome import Report
from edgewright.verify.report.summary import loss, other_losses, summary
from edgewright.verify.report.writing import bounded, number, render, save


class Case(NamedTuple):
    """One test case of the JUnit file."""

    name: str
    verdict: str
    message: str


def write_junit(report: Report, path: str | os.PathLike[str]) -> Path:
    """Write a report as JUnit XML, and return the path.

    There is one test for each target, and two for a baseline. Inconclusive is an error, and unverified is skipped.
    """
    cases = [Case(result.name, result.verdict, _message(result, report.assumed)) for result in report.targets]
    if report.baseline:
        checks = report.baseline.checks
        cases += [Case(f"{name} against baseline", check.verdict, check.reason) for name, check in checks.items()]
    return save(Path(path), render("junit.xml", cases=cases, **summary(report)))


def write_markdown(report: Report, path: str | os.PathLike[str]) -> Path:
    """Write a report's summary as Markdown, and return the path."""
    return save(Path(path), render("summary.md", **summary(report)))


def _message(result: Result, assumed: str | None) -> str:
    parts = [*result.reasons, f"{result.engine} {result.precision} at {result.input}"]
    if measured := loss(result):
        parts.append(f"{measured.name} {bounded(measured.value, measured.bounds)} on {result.pictures} pictures")
    parts += [f"{other.name} {bounded(other.value, other.bounds)}" for other in other_losses(result)]
    if result.fps:
        parts.append(f"{number(result.fps, 1)} FPS on {result.device}")
    if assumed:
        parts.append(assumed)
    return "; ".join(parts)
