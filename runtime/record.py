"""What this device has found about a bundle, and what it therefore runs."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edgewright.runtime import engines
from edgewright.runtime.bundle import VERDICTS, Bundle, Variant
from edgewright.runtime.device import machine, this_device
from edgewright.runtime.engines.base import BF16
from edgewright.runtime.errors import BundleError, InputError, MissingExtraError, gist
from edgewright.runtime.fields import checked
from edgewright.runtime.files import new_file
from edgewright.runtime.parity import Parity

_FORMAT = 1


class Subject(NamedTuple):
    """What a result is about. Machines with one kind of CPU share a record, so it includes the GPU."""

    target: str
    identity: str
    engine: str
    gpu: str | None


@dataclass
class _Engine:
    name: str
    """The target's."""
    precision: str
    engine: str
    input: str
    """Width and height that a frame is fitted into."""
    graphs: list[str]
    identity: str


@dataclass
class Result(Parity, _Engine):
    """One engine on one device."""

    pictures: int = 0
    max_drop: float | None = None
    fps: float | None = None
    int8_share: float | None = None
    engine_version: str | None = None
    threads: int = 0
    device: str | None = None
    stages_ms: dict[str, float] | None = None
    float_layers: list[str] | None = None
    """In an INT8 engine, the layers that are not."""
    facts: dict[str, str] | None = None
    """GPU, versions, power mode, watts and temperature, where the device tells them."""

    @property
    def subject(self) -> Subject:
        return Subject(self.name, self.identity, self.engine, (self.facts or {}).get("gpu"))


def plain(record: Any) -> dict[str, Any]:
    """A dataclass for JSON. What only masks or landmarks fill is left out if empty, so older versions can read it."""

    def filled(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in items if value is not None or not ("mask" in key or "landmark" in key)}

    return asdict(record, dict_factory=filled)


class Choice(NamedTuple):
    variant: Variant
    engine: str
    threads: int = 0


class Record:
    """A file under `verdicts/`: by default, this device's."""

    def __init__(self, bundle: Bundle, device: str | None = None) -> None:
        self._bundle = bundle
        self._path = bundle.own(f"{VERDICTS}/{device or this_device().key}.json")
        # For each target, the last result is the one that was chosen.
        self.results: list[Result] = []
        if self._path.exists():
            try:
                stored = json.loads(self._path.read_bytes())["results"]
                self.results = [checked(Result(**result)) for result in stored]
            except (ValueError, KeyError, TypeError, RecursionError) as error:
                raise BundleError(f"{self._path}: damaged ({gist(error)}); delete it and verify again") from None

    def add(self, result: Result) -> Result:
        """Make this engine its target's choice, and return what now stands for it.

        Too few pictures overturn nothing: a fail stands, and so does a pass at a limit that was no looser.
        """
        old = next((other for other in self.results if other.subject == result.subject), None)
        if old:
            self.results.remove(old)
            covers = old.engine_version == result.engine_version and (old.max_drop or 0) <= (result.max_drop or 0)
            if result.verdict == "inconclusive" and (old.verdict == "fail" or (old.verdict == "pass" and covers)):
                result = old
        self.results.append(result)
        return result

    def save(self) -> None:
        with new_file(self._path) as draft:
            data = {"format": _FORMAT, "results": [plain(result) for result in self.results]}
            draft.write_text(json.dumps(data, indent=1), encoding="utf-8")

    def result(self, choice: Choice) -> Result:
        """What is known of a choice here. A verdict does not carry over to another version of the engine."""
        blank = self._blank(choice)
        same = (r for r in self.results if (r.subject, r.engine_version) == (blank.subject, blank.engine_version))
        return next(same, blank)

    def _blank(self, choice: Choice) -> Result:
        variant, engine, threads = choice
        result = unjudged(self._bundle, variant, engine)
        if engines.installed(engine):
            adapter = engines.adapter(engine)
            result.threads, result.engine_version, result.facts = threads, adapter.version(), adapter.facts() or None
            result.device = ", ".join(filter(None, [result.subject.gpu, str(this_device())]))
        return result

    def runnable(self, target: str | None) -> list[Choice]:
        """Every variant and installed engine for a target: by default, the one that best suits this device."""
        bundle = self._bundle
        if target not in (None, *bundle.targets):
            raise InputError(f"{bundle.folder}: has no target {target!r}, only {', '.join(bundle.targets)}")
        wanted = [Choice(v, e) for v in bundle.manifest.variants if target in (None, v.target) for e in v.engines]
        choices = [choice for choice in wanted if not obstacle(choice)]
        if not choices:
            lacks = dict.fromkeys(f"{choice.variant.target}: {obstacle(choice)}" for choice in wanted)
            raise MissingExtraError(f"{bundle.folder}: no engine here; {'; '.join(lacks)}")
        best = min(choices, key=self._unsuitability).variant.target
        return [choice for choice in choices if choice.variant.target == best]

    def _unsuitability(self, choice: Choice) -> tuple[object, ...]:
        variant = choice.variant
        return (
            variant.machine not in (None, machine()),
            bool(variant.tensorrt) and variant.tensorrt > _tensorrt(),
            all(result.name != variant.target for result in self.results),
            choice.engine in engines.ENGINES,
            variant.machine is None,
            [-number for number in variant.tensorrt],
        )

    def allowed(self, target: str | None) -> list[Choice]:
        """The runnable choices whose graphs have not failed here, with this device's own choice first."""
        failed = {(r.identity, r.subject.gpu) for r in self.results if r.verdict == "fail"}
        known = {self._blank(choice).subject: choice for choice in self.runnable(target)}
        choices = {key: choice for key, choice in known.items() if (key.identity, key.gpu) not in failed}
        if not choices:
            raise BundleError(
                f"{self._bundle.folder}: its graphs failed on this device, so none is run; see {self._path}"
            )
        chosen = [
            choices.pop(r.subject)._replace(threads=r.threads) for r in self.results[::-1] if r.subject in choices
        ]
        return [*chosen, *choices.values()]


def obstacle(choice: Choice) -> str | None:
    """Why this device cannot run a choice, if it cannot."""
    if not engines.installed(choice.engine):
        return engines.missing(choice.engine) or f"{choice.engine} is not installed"
    if choice.variant.precision == BF16 and not this_device().bfloat16:
        return "this CPU has no bfloat16"
    # TensorRT 8 would read FP16 scales as FP32, and build the wrong network without a word.
    if choice.variant.tensorrt >= (10, 0) and _tensorrt() < (10, 0):
        return "made for TensorRT 10 or newer, and this is 8; convert for this device's version (see `edgewright list`)"
    return None


def _tensorrt() -> tuple[int, ...]:
    from edgewright.runtime.engines.plan import library

    return library().release


def unjudged(bundle: Bundle, variant: Variant, engine: str) -> Result:
    size, graphs = f"{variant.input.width}x{variant.input.height}", [graph.path for graph in variant.graphs]
    return Result(variant.target, variant.precision, engine, size, graphs, bundle.identity(variant))


def devices(folder: Path) -> list[str]:
    """The keys of the devices that have a record in a bundle."""
    return sorted(path.stem for path in folder.glob(f"{VERDICTS}/[!.]*.json"))


def all_results(bundle: Bundle) -> list[Result]:
    """What every device found. Of a device's results for a target, the last is its choice."""
    return [result for device in devices(bundle.folder) for result in Record(bundle, device).results]
