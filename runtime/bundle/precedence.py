"""Which of two verdicts on one engine stands. A fail does, until stronger evidence overturns it."""

from __future__ import annotations

from edgewright.runtime.bundle.result import Result


def overturns(new: Result, fail: Result, bundle_limit: float) -> bool:
    """Whether `new` is a pass that outweighs an earlier fail of the same graphs on the same device."""
    if new.verdict != "pass" or not as_strong(new, fail):
        return False
    if limit(new) > max(limit(fail), bundle_limit):
        return False
    # Equal evidence is enough where the question has changed, as it has with a new engine or a limit that was raised.
    asked_anew = (new.engine, new.engine_version) != (fail.engine, fail.engine_version) or limit(new) > limit(fail)
    return asked_anew or not as_strong(fail, new)


def confirms(new: Result, fail: Result) -> bool:
    """Whether `new` is a fail that says at least as much as an earlier one, and so takes its place."""
    return new.verdict == "fail" and as_strong(new, fail) and limit(new) >= limit(fail)


def outweighs(old: Result, new: Result) -> bool:
    """Whether a verdict on record says more than a newer one that is no fail, and so stays."""
    if (old.engine_version, old.spec_hash or new.spec_hash) != (new.engine_version, new.spec_hash):
        return False
    if new.verdict == "unverified":
        return old.verdict != "unverified"
    if old.verdict != "pass" or new.verdict == "fail":
        return False
    return new.verdict == "inconclusive" or not as_strong(new, old)


def as_strong(one: Result, other: Result) -> bool:
    """Whether `one` rests on as many scenes as `other`, and on labels if `other` does."""
    if other.labelled and not one.labelled:
        return False
    if one.scenes is None or other.scenes is None:
        return one.pictures >= other.pictures
    return one.scenes >= other.scenes


def limit(result: Result) -> float:
    """The points of mAP that the result was allowed to lose."""
    return result.max_drop or 0.0


def evidence(result: Result) -> str:
    """What a verdict rests on, in words."""
    scenes = ""
    if result.scenes not in (None, result.pictures):
        scenes = " of one scene" if result.scenes == 1 else f" of {result.scenes} scenes"
    labels = "with" if result.labelled else "without"
    return f"{result.pictures} pictures{scenes} {labels} labels, at a limit of {limit(result):g}"
