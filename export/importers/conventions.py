"""What a model file leaves unsaid: filled in from its family's convention, or by what the user says instead."""

from __future__ import annotations

import ast
import itertools
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Mapping, Sequence

from edgewright.runtime.errors import InputError
from edgewright.runtime.heads import Convention
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.classes import COCO_BY_ID, COCO_NAMES, SPARE, labelled_names, match, placeholders, plain
from edgewright.verify.datasets.dataset import Dataset

# Mean and deviation, for red, green and blue.
RANGES: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "0-255": ((0.0,) * 3, (1.0,) * 3),
    "0-1": ((0.0,) * 3, (255.0,) * 3),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "-1-1": ((127.5,) * 3, (127.5,) * 3),
    "centred": ((127.5,) * 3, (255.0,) * 3),
    "caffe": ((123.0, 117.0, 104.0), (1.0,) * 3),
}


@dataclass(frozen=True)
class Overrides:
    """Fields of the spec that the user states. Those left as None are worked out."""

    color: str | None = None
    mean: Sequence[float] | None = None
    """One value or three, on the 0-255 scale and in the model's colour order. So is `std`."""
    std: Sequence[float] | None = None
    fit: str | None = None
    fill: int | None = None
    interpolation: str | None = None
    size: tuple[int, int] | None = None
    """Width and height, for a file that leaves them open."""
    anchors: Sequence[float] | None = None
    offset: float | None = None
    iou: float | None = None
    names: Sequence[str] | None = None

    def states(self, field: str) -> bool:
        """Whether the user gave this field of `Spec.guessed`."""
        return getattr(self, field, None) is not None

    def for_input(self) -> dict[str, Any]:
        """The fields of `Input` that the user gave, with three values for a mean or a deviation."""
        given = {f.name: value for f in fields(Input) if (value := getattr(self, f.name, None)) is not None}
        for key in given.keys() & {"mean", "std"}:
            values = tuple(map(float, given[key]))
            given[key] = values * 3 if len(values) == 1 else values
        return given


def normalisation(name: str, color: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the deviation of one of `RANGES`, in this colour order."""
    mean, std = RANGES[name]
    return (mean, std) if color == "rgb" else (mean[::-1], std[::-1])


def as_spec(spec: Spec, convention: Convention, overrides: Overrides) -> Spec:
    """The spec with its open fields filled in, by the user where they said, and otherwise by the convention."""
    given = overrides.for_input()
    mean, std = normalisation(convention.range, given.get("color", convention.color))
    color, _, fit, fill, interpolation, iou, offset = convention
    usual = Input(spec.input.width, spec.input.height, color, mean, std, fit, fill, interpolation)
    head = replace(spec.head, offset=offset if overrides.offset is None else overrides.offset)
    return replace(spec, input=replace(usual, **given), head=head, iou=iou if overrides.iou is None else overrides.iou)


def with_overrides(path: Path, spec: Spec, overrides: Overrides) -> Spec:
    """The spec that is embedded in the file at `path`, with the user's changes."""
    head = spec.head
    if overrides.anchors is not None:
        if "anchors" not in spec.guessed or spec.host:
            raise InputError(f"{path}: states its own head, so --anchors does not apply")
        head = replace(head, anchors=_by_level(path, overrides.anchors, head))
    iou = spec.iou if overrides.iou is None else overrides.iou
    return replace(spec, input=replace(spec.input, **overrides.for_input()), head=head, iou=iou)


def _by_level(path: Path, anchors: Sequence[float], head: Head) -> tuple[tuple[float, ...], ...]:
    """The user's anchors, divided among the levels as the head's own are."""
    counts = [len(level) for level in head.anchors]
    if len(anchors) != sum(counts) or min(anchors) <= 0:
        pairs = ", ".join(str(count // 2) for count in counts)
        raise InputError(f"{path}: --anchors needs positive width,height pairs for its levels: {pairs}")
    values = iter(anchors)
    return tuple(tuple(map(float, itertools.islice(values, count))) for count in counts)


def class_names(
    path: Path,
    count: int,
    metadata: Mapping[str, str],
    datasets: Sequence[Dataset],
    given: Sequence[str] | None,
    assumed: tuple[str, ...] = (),
) -> tuple[tuple[str, ...], bool]:
    """The model's class names, and whether they are a guess. `assumed` are those that its reader expects."""
    if given is not None:
        return given_names(path, count, given, assumed), False
    stated = _metadata_names(metadata.get("names", ""))
    if len(stated) == count:
        return stated, False
    default = assumed
    if assumed in ((), placeholders(count)) or assumed[0] == SPARE:
        published = {len(names): names for names in (COCO_NAMES, COCO_BY_ID)}
        default = published.get(count, placeholders(count))
    named = [dataset for dataset in datasets if dataset.names]
    # The published order stands, even where a dataset lists only some of those classes or sorts them anew.
    if default != placeholders(count) and all(match(labelled_names(x), default).min(initial=0) >= 0 for x in named):
        return default, True
    for dataset in named:
        names = _with_unused_class(dataset.names, count, assumed)
        if len(names) == count:
            return names, True
    return default, True


def given_names(path: Path, count: int, given: Sequence[str], assumed: tuple[str, ...]) -> tuple[str, ...]:
    """The names of `--names`, refused unless there is one for each of the model's `count` classes."""
    names = _with_unused_class(given, count, assumed)
    if len(names) != count:
        raise InputError(f"{path}: the model has {count} classes, but --names gives {len(names)}")
    if len(set(map(plain, names))) < count:
        raise InputError("--names gives one name twice")
    return names


def _with_unused_class(names: Sequence[str], count: int, assumed: tuple[str, ...]) -> tuple[str, ...]:
    """Some models number their classes from 1. Names for such a model need not include the unused class 0."""
    if assumed[:1] == (SPARE,) and len(names) == count - 1:
        return (SPARE, *names)
    return tuple(names)


def _metadata_names(text: str) -> tuple[str, ...]:
    """Ultralytics writes a Python list or dict. It is parsed, never run."""
    try:
        names = ast.literal_eval(text[:1_000_000])
        keys = sorted(names, key=int) if isinstance(names, dict) else range(len(names))
        return tuple(str(names[key]) for key in keys)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ()
