"""The spec: everything about a detector that its graph does not say."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from edgewright.runtime.errors import InputError, one_of
from edgewright.runtime.heads import Head

COLORS = ("bgr", "rgb")
FITS = ("letterbox", "letterbox-top-left", "stretch")
INTERPOLATIONS = ("linear", "cubic", "area", "nearest")
HOSTS = {
    "region": "region",
    "rcnn": "rcnn",
    "mtcnn": "mtcnn",
    "viola_jones": "classical.viola_jones",
    "hog": "classical.hog",
    "dpm": "classical.dpm",
    "hands": "classical.hands",
}
"""Each kind of host program, and its module in `edgewright.runtime.hosts`."""


@dataclass(frozen=True)
class Input:
    """How a frame becomes the model's input: (pixel - mean) / std, on 0-255 pixels in `color` order."""

    width: int
    height: int
    color: str = "bgr"
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    fit: str = "letterbox"
    fill: int = 114
    interpolation: str = "linear"

    def __post_init__(self) -> None:
        one_of("color", self.color, COLORS)
        one_of("fit", self.fit, FITS)
        one_of("interpolation", self.interpolation, INTERPOLATIONS)
        if len(self.mean) != 3 or len(self.std) != 3:
            raise InputError("mean and std each take one value or three")
        if not all(0 < std < 1e6 for std in self.std) or not all(abs(mean) < 1e6 for mean in self.mean):
            raise InputError("mean must be finite, and std above 0")
        if not 0 <= self.fill <= 255:
            raise InputError(f"fill must be from 0 to 255, not {self.fill}")

    def __str__(self) -> str:
        mean, std = _per_channel(self.mean), _per_channel(self.std)
        fit = self.fit if self.fit == "stretch" else f"{self.fit} (fill {self.fill})"
        return f"{self.width}x{self.height} {self.color}, mean {mean}, std {std}, {fit}, {self.interpolation}"


def _per_channel(values: tuple[float, ...]) -> str:
    """One number if all three are equal, as `--mean` and `--std` take them."""
    shown = values[:1] if len(set(values)) == 1 else values
    return ",".join(f"{value:g}" for value in shown)


@dataclass(frozen=True)
class Host:
    """A program on the host that runs several graphs in turn, or none. It takes the place of a head."""

    kind: str
    """A key of `HOSTS`."""
    options: dict[str, Any] = field(default_factory=dict)
    labels: tuple[int, ...] = ()
    """With `--classes`: for each class of the model, its index among the spec's names, or -1."""

    def __post_init__(self) -> None:
        one_of("host", self.kind, tuple(HOSTS))


@dataclass(frozen=True)
class Spec:
    """How to prepare a detector's input and decode its outputs, with its class names and its NMS threshold."""

    input: Input
    head: Head
    names: tuple[str, ...]
    iou: float
    guessed: tuple[str, ...] = ()
    """Fields that rest only on a convention or on behaviour: not the user, the model file or labels established them.

    They are among color, mean, std, fit, size, offset, anchors, activation and names.
    """
    host: Host | None = None

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Spec:
        """Read a spec from what `dataclasses.asdict` gave, perhaps by way of JSON."""
        data = tuples(data)
        host = Host(**data["host"]) if data.get("host") else None
        return cls(**{**data, "input": Input(**data["input"]), "head": Head(**data["head"]), "host": host})


def tuples(value: Any) -> Any:
    """Turn JSON's lists back into the tuples that frozen records hold."""
    if isinstance(value, dict):
        return {key: tuples(item) for key, item in value.items()}
    return tuple(tuples(item) for item in value) if isinstance(value, (list, tuple)) else value
