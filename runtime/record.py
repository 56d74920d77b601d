"""What this device has found about a bundle, and what it therefore runs."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from edgewright.runtime import engines
from edgewright.runtime.bundle import FORMAT, VERDICTS, Bundle, Variant
from edgewright.runtime.device import this_device
from edgewright.runtime.errors import BundleError, InputError, MissingExtraError, gist
from edgewright.runtime.files import new_file


@dataclass
class Result:
    """One engine on one device. mAP values are points, and None where the pictures had no labels."""

    name: str
    """The target's."""
    precision: str
    engine: str
    input: str
    """Width and height that a frame is fitted into."""
    graphs: list[str]
    identity: str
    verdict: str = "unverified"
    reasons: list[str] = field(default_factory=list)
    pictures: int = 0
    max_drop: float | None = None
    reference_map: float | None = None
    map: float | None = None
    drop: float | None = None
    drop_interval: list[float] | None = None
    disagreement: float | None = None
    """The measure that decides when there are no labels, in percent."""
    disagreement_interval: list[float] | None = None
    fps: float | None = None
    int8_share: float | None = None
    engine_version: str | None = None
    threads: int = 0
    device: str | None = None


class Choice(NamedTuple):
    variant: Variant
    engine: str
    threads: int = 0


class Record:
    """The file under `verdicts/` that belongs to this device."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._path = bundle.folder / VERDICTS / f"{this_device().key}.json"
        # For each target, the last result is the one that was chosen.
        self.results: list[Result] = []
        if self._path.exists():
            try:
                self.results = [Result(**result) for result in json.loads(self._path.read_bytes())["results"]]
            except (ValueError, KeyError, TypeError) as error:
                raise BundleError(f"{self._path}: damaged ({gist(error)}); delete it and verify again") from None

    def add(self, result: Result) -> Result:
        """Make this engine its target's choice, and return what now stands for it.

        Too few pictures overturn nothing: a fail stands, and so does a pass at a limit that was no looser.
        """
        key = result.name, result.identity, result.engine
        old = next((r for r in self.results if (r.name, r.identity, r.engine) == key), None)
        if old:
            self.results.remove(old)
            covers = old.engine_version == result.engine_version and (old.max_drop or 0) <= (result.max_drop or 0)
            if result.verdict == "inconclusive" and (old.verdict == "fail" or (old.verdict == "pass" and covers)):
                result = old
        self.results.append(result)
        return result

    def save(self) -> None:
        with new_file(self._path) as draft:
            data = {"format": FORMAT, "results": [asdict(result) for result in self.results]}
            draft.write_text(json.dumps(data, indent=1), encoding="utf-8")

    def result(self, choice: Choice) -> Result:
        """What is known of a choice here. A verdict does not carry over to another version of the engine."""
        variant, engine, threads = choice
        version = engines.adapter(engine).version() if engines.installed(engine) else None
        graphs, identity = [graph.path for graph in variant.graphs], self._bundle.identity(variant)
        for result in self.results:
            if (result.name, result.identity, result.engine, result.engine_version) == (
                (variant.target, identity, engine, version)
            ):
                return result
        size = f"{variant.input.width}x{variant.input.height}"
        result = Result(variant.target, variant.precision, engine, size, graphs, identity, threads=threads)
        if version:
            result.engine_version, result.device = version, str(this_device())
        return result

    def runnable(self, target: str | None) -> list[Choice]:
        """Every variant and installed engine for a target, by default the first that has one."""
        bundle = self._bundle
        if target not in (None, *bundle.targets):
            raise InputError(f"{bundle.folder}: has no target {target!r}, only {', '.join(bundle.targets)}")
        wanted = [Choice(v, e) for v in bundle.manifest.variants if target in (None, v.target) for e in v.engines]
        choices = [choice for choice in wanted if engines.installed(choice.engine)]
        if choices:
            return [choice for choice in choices if choice.variant.target == choices[0].variant.target]
        extras = [f"[{name}]" for name in engines.ENGINES if any(choice.engine == name for choice in wanted)]
        if not extras:
            raise BundleError(f"{bundle.folder}: edgewright cannot run {wanted[0].engine} engines; convert for cpu too")
        raise MissingExtraError(
            f"{bundle.folder}: no engine here; install edgewright with the {' or '.join(extras)} extra"
        )

    def allowed(self, target: str | None) -> list[Choice]:
        """The runnable choices whose graphs have not failed here, with this device's own choice first."""
        failed = {result.identity for result in self.results if result.verdict == "fail"}
        choices = [choice for choice in self.runnable(target) if self._bundle.identity(choice.variant) not in failed]
        if not choices:
            raise BundleError(
                f"{self._bundle.folder}: its graphs failed on this device, so none is run; see {self._path}"
            )
        for result in self.results:
            for index, (variant, engine, _) in enumerate(choices):
                if (variant.target, self._bundle.identity(variant), engine) == (
                    result.name,
                    result.identity,
                    result.engine,
                ):
                    choices.insert(0, choices.pop(index)._replace(threads=result.threads))
                    break
        return choices
