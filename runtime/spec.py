"""The spec: everything about a detector that its graph does not say."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from edgewright.runtime.errors import InputError

COLORS = ("bgr", "rgb")
FITS = ("letterbox", "letterbox-top-left", "stretch")
INTERPOLATIONS = ("linear", "cubic", "area", "nearest")
HEADS = ("yolox", "yolov5", "gfl", "fastestdet", "ssd", "yolov2", "yolov3", "retina", "detr", "boxes")
HOSTS = ("region", "rcnn", "mtcnn", "viola_jones", "hog", "dpm", "hands")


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
        _one_of("color", self.color, COLORS)
        _one_of("fit", self.fit, FITS)
        _one_of("interpolation", self.interpolation, INTERPOLATIONS)
        if len(self.mean) != 3 or len(self.std) != 3:
            raise InputError("mean and std each take one value or three")
        if not all(0 < std < 1e6 for std in self.std) or not all(abs(mean) < 1e6 for mean in self.mean):
            raise InputError("mean must be finite, and std above 0")
        if not 0 <= self.fill <= 255:
            raise InputError(f"fill must be from 0 to 255, not {self.fill}")

    def __str__(self) -> str:
        mean, std = (",".join(f"{v:g}" for v in (x[:1] if len(set(x)) == 1 else x)) for x in (self.mean, self.std))
        fit = self.fit if self.fit == "stretch" else f"{self.fit} (fill {self.fill})"
        return f"{self.width}x{self.height} {self.color}, mean {mean}, std {std}, {fit}, {self.interpolation}"


@dataclass(frozen=True)
class Head:
    """How the maps of each level, finest first, become boxes."""

    kind: str
    strides: tuple[Any, ...]
    """Whole numbers, except that an SSD may spread its cells evenly over its stretched input."""
    anchors: tuple[tuple[float, ...], ...] = ()
    """For each level, width and height of each anchor in pixels, flat. A `fastestdet` or `detr` has the input."""
    offset: float = 0.0
    """Where in its cell a point, or the centre of an anchor, sits."""
    # Not in the repr, which the identities of format 1 were made from.
    row_strides: tuple[float, ...] = field(default=(), repr=False)
    """Of an SSD whose rows are not as far apart as its columns."""
    spreads: tuple[float, ...] = field(default=(), repr=False)
    """For each level of a `yolov2` or `yolov3`, how many cells wide the range of a box's centre is. By default one."""

    def __post_init__(self) -> None:
        _one_of("head", self.kind, HEADS)

    def per_cell(self, level: int) -> int:
        """How many rows each cell of a level has."""
        return len(self.anchors[level]) // 2 if self.anchors else 1

    @property
    def objectness(self) -> bool:
        """Whether a row's fifth box channel bounds its score. Otherwise its best class logit does."""
        return self.kind not in ("gfl", "ssd", "retina", "detr", "boxes")

    @property
    def softmax(self) -> bool:
        """Whether a class's score depends on the logits of all classes."""
        return self.kind in ("fastestdet", "ssd", "yolov2", "detr")

    @property
    def gridded(self) -> bool:
        """Whether rows belong to cells of the input. Otherwise there is one level, a list of a fixed length."""
        return self.kind not in ("detr", "boxes")


@dataclass(frozen=True)
class Host:
    """A program on the host that runs several graphs in turn, or none. It takes the place of fitting and of a head."""

    kind: str
    """Its module in `edgewright.runtime.hosts`."""
    options: dict[str, Any] = field(default_factory=dict)
    labels: tuple[int, ...] = ()
    """With `--classes`: for each class of the model, its index among the spec's names, or -1."""

    def __post_init__(self) -> None:
        _one_of("host", self.kind, HOSTS)


@dataclass(frozen=True)
class Spec:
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
        data = tuples(data)
        host = Host(**data["host"]) if data.get("host") else None
        return cls(**{**data, "input": Input(**data["input"]), "head": Head(**data["head"]), "host": host})


def tuples(value: Any) -> Any:
    """Turn JSON's lists back into the tuples that frozen records hold."""
    if isinstance(value, dict):
        return {key: tuples(item) for key, item in value.items()}
    return tuple(tuples(item) for item in value) if isinstance(value, (list, tuple)) else value


def _one_of(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
