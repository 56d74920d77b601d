"""What a device has found about a bundle: the files under `verdicts/`."""

from __future__ import annotations

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgewright.runtime.bundle import precedence
from edgewright.runtime.bundle.choice import Choice, other_device, runnable, unjudged_here
from edgewright.runtime.bundle.fields import checked
from edgewright.runtime.bundle.folder import VERDICTS, Bundle, user_folder
from edgewright.runtime.bundle.identity import spec_hash
from edgewright.runtime.bundle.result import Result, plain
from edgewright.runtime.device import this_device
from edgewright.runtime.errors import BundleError, gist
from edgewright.runtime.io.files import new_file

_FORMAT = 1
# From this bundle format on, every verdict has a `spec_hash`.
_SPEC_HASHED = 5
FAILED = "failed"


class Record:
    """One device's results for a bundle: by default, this device's.

    A fail is also written to files of its own, in the bundle and in the user's state folder. So it outlives a record
    that is overwritten by a copy, and is known even if the bundle is read-only.
    """

    def __init__(self, bundle: Bundle, device: str | None = None, destination: Path | None = None) -> None:
        """`destination` is where the bundle will be published, if it is still a draft."""
        self.bundle, self._device = bundle, device or this_device().key
        self._place = os.path.realpath(destination or bundle.folder)
        self.path = bundle.own(f"{VERDICTS}/{self._device}.json")
        self._variants = {bundle.identity(variant): variant for variant in bundle.manifest.variants}
        self.results = _read(self.path)
        """For each target, the last result is the one that was chosen."""
        self._overturned: set[str] = set()
        for identity in self._variants:
            for path, least_limit in self._fail_files(identity):
                for fail in _read(path):
                    if fail.verdict == "fail" and precedence.limit(fail) >= least_limit:
                        self._recall(fail)
        self.results = [self._as_it_applies(result) for result in self.results]

    def result(self, choice: Choice) -> Result:
        """What is known of a choice here. Only a fail carries over to another version of the engine."""
        blank = unjudged_here(self.bundle, choice)
        fail = self.fail_of(blank)
        if fail:
            return fail if fail.subject == blank.subject else blank.with_verdict_of(fail)
        if other_device(choice):
            return blank
        same = (r for r in self.results if (r.subject, r.engine_version) == (blank.subject, blank.engine_version))
        return next(same, blank)

    def runnable(self, target: str | None) -> list[Choice]:
        """Every variant and installed engine for a target: by default, the one that best suits this device."""
        return runnable(self.bundle, target, {result.name for result in self.results})

    def allowed(self, target: str | None) -> list[Choice]:
        """The runnable choices whose graphs have not failed here, with this device's own choice first.

        One that has passed comes before any that has not.
        """
        blanks = [(unjudged_here(self.bundle, choice), choice) for choice in self.runnable(target)]
        choices = {blank.subject: choice for blank, choice in blanks if not self.fail_of(blank)}
        if not choices:
            raise BundleError(
                f"{self.bundle.folder}: its graphs failed on this device, so none is run; `edgewright verify` says why"
            )
        newest_first = [result for result in self.results[::-1] if result.subject in choices]
        chosen = [choices.pop(result.subject)._replace(threads=result.threads) for result in newest_first]
        return sorted([*chosen, *choices.values()], key=lambda choice: self.result(choice).verdict != "pass")

    def fail_of(self, result: Result) -> Result | None:
        """The fail that stands against a result's graphs. It holds for every engine and target that has them."""
        return next((old for old in self.results if old.verdict == "fail" and _same_graphs(old, result)), None)

    def add(self, result: Result) -> Result:
        """Make this engine its target's choice, and return what now stands for it."""
        fail = self.fail_of(result)
        old = next((other for other in self.results if other.subject == result.subject), None)
        if fail and precedence.overturns(result, fail, self.bundle.manifest.max_drop):
            self.results = [r for r in self.results if r.verdict != "fail" or not _same_graphs(r, result)]
            self._overturned.add(result.identity)
        elif fail and not precedence.confirms(result, fail):
            result = result.with_verdict_of(fail)
        elif old and not fail and precedence.outweighs(old, result):
            result = result.with_verdict_of(old)
        self.results = [other for other in self.results if other.subject != result.subject] + [result]
        return result

    def save(self) -> None:
        """Write the record. Raises an OSError if the bundle does not take it, and a BundleError if a fail is lost."""
        try:
            _write(self.path, self.results)
            refusal = None
        except OSError as error:
            refusal = error
        for identity in {result.identity for result in self.results if result.verdict == "fail"} | self._overturned:
            if not self._keep_apart(identity) and refusal:
                raise BundleError(
                    f"{self.bundle.folder}: an engine failed here, and that cannot be recorded ({refusal.strerror}), "
                    f"so Detector would still run it; make the bundle or {_state_folder()} writable, and verify again"
                )
        if refusal:
            raise refusal

    def _keep_apart(self, identity: str) -> bool:
        """Bring a graph's files of fails up to date, and tell whether none of its fails is left unwritten."""
        fails = [result for result in self.results if result.verdict == "fail" and result.identity == identity]
        kept = not fails
        for path, least_limit in self._fail_files(identity):
            with suppress(OSError):
                if not fails:
                    path.unlink()
                elif all(precedence.limit(fail) >= least_limit for fail in fails):
                    _write(path, fails)
                    kept = True
        return kept

    def _fail_files(self, identity: str) -> list[tuple[Path, float]]:
        """Each file of a graph's fails, and the least limit that a fail needs to count there.

        A fail at a limit stricter than the bundle's holds for this folder. Any other holds for every copy.
        """
        if not re.fullmatch("[0-9a-f]{16}", identity):
            return []
        name = f"{FAILED}/{self._device}-{identity}.json"
        files = [(self.bundle.own(f"{VERDICTS}/{name}"), 0.0)]
        if self._device == this_device().key:
            folder = hashlib.sha256(os.fsencode(self._place)).hexdigest()[:16]
            files += [(_state_folder() / folder / name, 0.0), (_state_folder() / name, self.bundle.manifest.max_drop)]
        return files

    def _recall(self, fail: Result) -> None:
        if self.fail_of(fail):
            return
        limit = self.bundle.manifest.max_drop
        if not any(_same_graphs(r, fail) and precedence.overturns(r, fail, limit) for r in self.results):
            self.results = [fail] + [result for result in self.results if not _same_graphs(result, fail)]

    def _as_it_applies(self, result: Result) -> Result:
        """A verdict other than a fail holds only for the class names, and at the limit, that it was given for."""
        manifest, variant = self.bundle.manifest, self._variants.get(result.identity)
        if variant is None or result.verdict in ("fail", "unverified"):
            return result
        unhashed = result.spec_hash is None and manifest.format < _SPEC_HASHED
        if not unhashed and result.spec_hash != spec_hash(manifest, variant):
            return replace(result, verdict="unverified", reasons=["it was judged under other class names or settings"])
        if result.verdict == "pass" and precedence.limit(result) > manifest.max_drop:
            reason = f"it passed at a limit of {result.max_drop:g}, but the bundle's is {manifest.max_drop:g}"
            return replace(result, verdict="inconclusive", reasons=[reason])
        return result


def devices(folder: Path) -> list[str]:
    """The keys of the devices that have a record in a bundle."""
    return sorted(path.stem for path in folder.glob(f"{VERDICTS}/[!.]*.json"))


def all_results(bundle: Bundle) -> list[Result]:
    """What every device found. Of a device's results for a target, the last is its choice."""
    return [result for device in devices(bundle.folder) for result in Record(bundle, device).results]


def _same_graphs(one: Result, other: Result) -> bool:
    return (one.identity, one.subject.gpu) == (other.identity, other.subject.gpu)


def _state_folder() -> Path:
    return user_folder("XDG_STATE_HOME", "~/.local/state")


def _read(path: Path) -> list[Result]:
    if not os.path.exists(path):
        return []
    try:
        return [checked(Result(**result)) for result in json.loads(path.read_bytes())["results"]]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise BundleError(f"{path}: damaged ({gist(error)}); delete it and verify again") from None


def _write(path: Path, results: list[Result]) -> None:
    with new_file(path) as draft:
        data = {"format": _FORMAT, "results": [plain(result) for result in results]}
        draft.write_text(json.dumps(data, indent=1), encoding="utf-8")
