"""Selecting for a target that runs on this machine: the fastest candidate that passes."""

from __future__ import annotations

from dataclasses import replace

from edgewright.export.selection.diagnosis import diagnose
from edgewright.export.selection.entries import Entries, Entry, TargetSelection
from edgewright.runtime.bundle.choice import Choice
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.engines.base import BF16
from edgewright.verify.selection import Selection, Selector
from edgewright.verify.verdict.parity import lost

_NEXT_BEST = {"int8": "fp16", BF16: "fp32"}


def select_on_device(selector: Selector, entries: Entries, min_fps: float | None) -> TargetSelection:
    """Benchmark and judge a target's entries with the real engines."""
    choices = [Choice(entry.variant, engine) for entry in entries.full_resolution for engine in entry.variant.engines]
    selection = _diagnosed(selector.select(choices), entries)
    notes = []
    if not selector.judge.dataset and selection.chosen.verdict != "unverified":
        notes.append("no pictures were given, so this is the verdict on record for these very graphs")
    if entries.full_resolution[0].variant.precision == "int8" and selection.chosen.precision != "int8":
        notes.append(_why_float(selection))
    if min_fps and (selection.chosen.fps or 0) < min_fps:
        selection = _at_lower_resolution(selector, entries, selection, min_fps)
    result, rejected = selection
    # The last result that is added is the one that `Detector` runs.
    selector.record.add(result)
    if min_fps and (result.fps or 0) < min_fps:
        result = replace(result, verdict="fail").with_reason(_too_slow(selection, min_fps))
    identity = selector.record.bundle.identity
    chosen = next(
        one for one in (*entries.full_resolution, *entries.smaller) if identity(one.variant) == result.identity
    )
    return TargetSelection(entries.target, [chosen, *_fallbacks(entries, chosen)], result, rejected, notes=notes)


def _diagnosed(selection: Selection, entries: Entries) -> Selection:
    """If the first candidate lost accuracy, its result says where."""
    results, first = [*selection.rejected, selection.chosen], entries.full_resolution[0].candidate
    index = next((index for index, result in enumerate(results) if result.precision == first.precision), None)
    if index is not None and lost(results[index]):
        results[index] = results[index].with_reason(diagnose(entries.builder, first, results[index].engine))
    return Selection(results[-1], results[:-1])


def _fallbacks(entries: Entries, chosen: Entry) -> list[Entry]:
    """Another device may lack the chosen engine, or fail its graph, so float on the full input stays as well."""
    if len(entries.full_resolution) == 1:
        return []
    safest, next_best = entries.full_resolution[-1], _NEXT_BEST.get(chosen.variant.precision)
    others = [entry for entry in entries.full_resolution if entry is not chosen]
    return [entry for entry in others if entry is safest or entry.variant.precision == next_best]


def _at_lower_resolution(selector: Selector, entries: Entries, selection: Selection, min_fps: float) -> Selection:
    """The largest size that is fast enough, if it passes. Only time picks the size, so its verdict stays honest."""
    unreduced, rejected = selection.chosen, list(selection.rejected)
    for entry in entries.smaller:
        engines = entry.variant.engines
        engine = unreduced.engine if unreduced.engine in engines else engines[0]
        result = selector.evaluate(Choice(entry.variant, engine))
        fast = (result.fps or 0) >= min_fps
        if fast and result.verdict in ("pass", "unverified"):
            return Selection(result, [*rejected, unreduced])
        rejected.append(result)
        if fast:
            break
    return Selection(unreduced, rejected)


def _too_slow(selection: Selection, min_fps: float) -> str:
    def nearness(result: Result) -> tuple[float, float]:
        return min(result.fps or 0, min_fps), -(result.loss or 0)

    nearest = max([selection.chosen, *selection.rejected], key=nearness)
    return (
        f"nothing both passes and reaches {min_fps:g} FPS; the nearest is {nearest.precision} at "
        f"{nearest.input}, with {nearest.fps:.0f} FPS and the verdict {nearest.verdict}"
    )


def _why_float(selection: Selection) -> str:
    int8 = next((result for result in selection.rejected if result.precision == "int8"), None)
    if int8 is None:
        return "float is shipped, because INT8 is no faster on this machine"
    if int8.fps is None:
        return "float is shipped, because INT8 does not build on this machine"
    note = f"float is shipped, because the verdict on INT8 is {int8.verdict}"
    gain = int8.fps / (selection.chosen.fps or 1)
    # The two were timed minutes apart, so on a busy machine the faster can seem the slower.
    if gain > 1:
        note += f"; INT8 would run {gain:.1f}× as fast"
        if int8.verdict == "inconclusive":
            note += ", and --precision int8 ships it unproved"
    return note
