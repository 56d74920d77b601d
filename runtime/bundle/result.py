"""What is known of one engine on one device."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple

from edgewright.runtime.bundle.parity import Parity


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
    """Width and height that a frame is resized into."""
    graphs: list[str]
    identity: str


@dataclass
class Result(Parity, _Engine):
    """One engine on one device: its verdict and its speed."""

    pictures: int = 0
    max_drop: float | None = None
    """The limit at which the verdict was given."""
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
    scenes: int | None = None
    """How many different scenes the pictures show. Copies of a picture, or a block of video, count as one."""
    spec_hash: str | None = None
    """Of the class names and all else that the verdict covers beside `identity`."""

    @property
    def subject(self) -> Subject:
        return Subject(self.name, self.identity, self.engine, (self.facts or {}).get("gpu"))

    @property
    def labelled(self) -> bool:
        """Whether labels that can be believed are among its evidence."""
        return self.drop is not None and self.labels_fit is not False

    def with_verdict_of(self, other: Result) -> Result:
        """This result's timing, with another's verdict and all that it rests on."""
        names = [field.name for field in fields(Parity)] + ["pictures", "scenes", "max_drop"]
        return replace(self, **{name: getattr(other, name) for name in names})

    def with_reason(self, reason: str) -> Result:
        return replace(self, reasons=[*self.reasons, reason])


def plain(record: Any) -> dict[str, Any]:
    """A dataclass for JSON. What only masks or landmarks fill is left out if empty."""

    def filled(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in items if value is not None or not ("mask" in key or "landmark" in key)}

    return asdict(record, dict_factory=filled)
