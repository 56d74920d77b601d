"""Selecting the engine that a device runs: the fastest that passes."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, Sequence

from edgewright.runtime.bundle import precedence
from edgewright.runtime.bundle.choice import Choice, other_device, unjudged_here
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.engines import NO_GRAPH
from edgewright.runtime.errors import EngineError
from edgewright.verify.benchmark.engines import Benchmark
from edgewright.verify.progress import Progress
from edgewright.verify.verdict.judging import Judge


class Selection(NamedTuple):
    """The engine that runs, and the others that were tried."""

    chosen: Result
    rejected: list[Result]
    """Those that did not build, or were faster and did not pass."""


class Selector:
    """Joins the benchmark, the judge and the device's record. It adds to the record, and leaves saving it to others."""

    def __init__(self, record: Record, judge: Judge, progress: Progress) -> None:
        self.record, self.judge, self._progress = record, judge, progress
        self._benchmark = Benchmark(record.bundle, judge.dataset, progress)

    def select(self, choices: Sequence[Choice]) -> Selection:
        """Benchmark the choices, and judge them from the fastest down until one passes.

        If none passes, the slowest that did not fail is chosen, since it stays closest to the reference.
        """
        pending = list(choices)
        results: list[Result] = []
        broken: list[Result] = []
        while pending:
            contenders = _first_of_each_kind(pending)
            errors = self._errors(contenders)
            broken += [unjudged_here(self.record.bundle, choice).with_reason(str(error)) for choice, error in errors]
            pending = [choice for choice in pending if all(choice is not other for other, _ in errors)]
            if errors and not pending and not results:
                raise errors[-1][1]
            if errors:
                continue
            choice = self._benchmark.ranked(contenders)[0]
            results.append(self.evaluate(self._benchmark.with_best_threads(choice)))
            if self._settles(choice, results[-1]):
                break
            # A variant that has had its verdict in one engine is not judged again in a slower one.
            pending = [other for other in pending if other.variant is not choice.variant]
        self._benchmark.release()
        *rejected, chosen = sorted(results, key=lambda result: result.verdict != "fail")
        return Selection(chosen, broken + rejected)

    def evaluate(self, choice: Choice) -> Result:
        """Time and judge one choice, and add that to the record."""
        result = self.judge.judged(self._benchmark.measure(choice), self._benchmark.pipeline(choice))
        difference = other_device(choice)
        if difference:
            return as_simulated(result).with_reason(f"{difference}, so run `verify` on that device")
        return self._recorded(result)

    def _errors(self, choices: Sequence[Choice]) -> list[tuple[Choice, EngineError]]:
        """The choices that do not build or run here, each with the reason."""
        errors = []
        for choice in self._progress(choices, "Building", len(choices)):
            unproved = not self.judge.dataset and self.record.result(choice).verdict != "pass"
            try:
                self._benchmark.try_out(choice, with_self_test=unproved)
            except EngineError as error:
                errors.append((choice, error))
        return errors

    def _settles(self, choice: Choice, result: Result) -> bool:
        """Whether there is no need to try a slower choice."""
        if result.verdict in ("pass", "unverified"):
            return True
        # Too few pictures take nothing from a pass on record.
        on_record = self.record.result(choice)
        return on_record.verdict == "pass" and precedence.limit(on_record) <= self.judge.max_drop

    def _recorded(self, result: Result) -> Result:
        """Add a result to the record, and return what to report: a fail on record may stand against it."""
        earlier_fail, bundle_limit = self.record.fail_of(result), self.record.bundle.manifest.max_drop
        # A limit that is looser than the bundle's answers this run's question, and changes nothing for applications.
        loosened = precedence.limit(result) > bundle_limit
        stands = self.record.add(self.judge.at_limit(result, bundle_limit) if loosened else result)
        if result.verdict == "unverified":
            return stands
        if result.verdict == "fail":
            return result
        if earlier_fail and stands.verdict != "fail":
            return result.with_reason(f"this overturns an earlier fail on {precedence.evidence(earlier_fail)}")
        if earlier_fail and not (loosened and precedence.as_strong(result, earlier_fail)):
            return result.with_verdict_of(stands).with_reason(
                f"an earlier fail stands ({precedence.evidence(stands)}), since today's evidence is too weak to "
                f"overturn it ({result.verdict} on {precedence.evidence(result)})"
            )
        if loosened and stands.verdict != "pass":
            return result.with_reason(
                f"at the bundle's own limit of {bundle_limit:g} the verdict is {stands.verdict}, and Detector goes by "
                f"that; to accept a loss of {precedence.limit(result):g}, convert again with that --max-drop"
            )
        return result


def _first_of_each_kind(choices: Sequence[Choice]) -> list[Choice]:
    """One for each precision and engine. Later ones have fewer input shapes, so they are safer and never faster."""
    first: dict[tuple[str, str], Choice] = {}
    for choice in choices:
        first.setdefault((choice.variant.precision, choice.engine), choice)
    return list(first.values())


def as_simulated(result: Result) -> Result:
    """A verdict that was not given on its target's kind of device, as the `unverified` that it is."""
    if result.verdict == "unverified":
        return result
    where = "in ONNX Runtime" if result.fps is None and result.engine != NO_GRAPH else "here"
    return replace(result, verdict="unverified", reasons=[f"simulated {where}: {result.verdict}", *result.reasons])
