"""One table of what all devices found about a bundle."""

from __future__ import annotations

import os
import re

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.precedence import overturns
from edgewright.runtime.bundle.record import Record, all_results, devices
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.errors import InputError


def verdicts(bundle: str | os.PathLike[str], *copies: str | os.PathLike[str]) -> list[Result]:
    """Each device's choice for each target, after merging in the records of copies that come back from devices."""
    opened = Bundle(bundle)
    others = [Bundle(copy) for copy in copies]
    for other in others:
        if other.manifest.files != opened.manifest.files:
            raise InputError(f"{other.folder}: not a copy of {bundle}, so its verdicts are about other graphs")
    for other in others:
        for device in devices(other.folder):
            _merge(Record(opened, device), Record(other, device).results)
    current = set(map(opened.identity, opened.manifest.variants))
    # Records also hold results for graphs that were not selected, or that an earlier conversion made.
    results = [result for result in all_results(opened) if result.identity in current]
    # A fail is the choice only where nothing else is left.
    ranked = sorted(results, key=lambda result: result.verdict != "fail")
    return list({(result.device, result.name): result for result in ranked}.values())


def _merge(record: Record, results: list[Result]) -> None:
    """Add a copy's results for one device to the record, and save it."""
    for result in results:
        known = [other for other in record.results if other.subject == result.subject]
        if result.verdict == "fail":
            # Records have no dates, so a copy's fail may be one that a pass here has already overturned.
            if not any(overturns(other, result, record.bundle.manifest.max_drop) for other in known):
                record.add(result)
        elif not known or _version(result) >= _version(known[0]):
            record.add(result)
    # The last is a device's choice, and merging may not put a doubtful engine ahead of one that passed.
    record.results.sort(key=lambda result: result.verdict == "pass")
    record.save()


def _version(result: Result) -> list[int]:
    return list(map(int, re.findall(r"\d+", result.engine_version or "")))
