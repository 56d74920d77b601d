"""Opening the engine that a device may run: one that has passed there, or else one that matches the self-test."""

from __future__ import annotations

import logging

from edgewright.runtime.bundle import self_test
from edgewright.runtime.bundle.choice import Choice
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.engines import Settings
from edgewright.runtime.errors import EngineError
from edgewright.runtime.inference.pipeline import Pipeline

_log = logging.getLogger("edgewright")


def trusted(record: Record, target: str | None, threads: int = 0) -> tuple[Choice, Pipeline]:
    """The first allowed choice that can be trusted, and its pipeline. A bundle lists float last, as the fallback."""
    bundle, refusals = record.bundle, []
    for choice in record.allowed(target):
        pipeline = bundle.pipeline(choice.variant, choice.engine, Settings(threads or choice.threads))
        try:
            if record.result(choice).verdict != "pass":
                self_test.check(bundle, choice.variant, pipeline)
        except EngineError as error:
            refusals.append(f"{choice.engine} {choice.variant.precision}: {error}")
            continue
        for refusal in refusals:
            _log.warning("Falling back to %s %s, in place of %s", choice.engine, choice.variant.precision, refusal)
        return choice, pipeline
    raise EngineError(f"{bundle.folder}: no engine works on this device; {'; '.join(refusals)}")
