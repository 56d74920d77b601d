"""What a model file leaves unsaid: filled in from its family's convention, or by what the user says instead."""

from __future__ import annotations

import ast
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Mapping, Sequence

from edgewright.runtime.errors import InputError
from edgewright.runtime.heads import Convention
from edgewright.runtime.spec import Input, Spec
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
        given = {f.name: value for f in fields(Input) if (value := getattr(self, f.name, None)) is not None}
        for key in given.keys() & {"mean", "std"}:
            given[key] = tuple(map(float, given[key])) * (3 if len(given[key]) == 1 else 1)
        return given


def as_spec(spec: Spec, convention: Convention, overrides: Overrides) -> Spec:
    """The spec with its open fields filled in, by the user where they said, and otherwise by the convention."""
    given = overrides.for_input()
    order = slice(None, None, 1 if given.get("color", convention.color) == "rgb" else -1)
    mean, std = (values[order] for values in RANGES[convention.range])
    color, _, fit, fill, interpolation, iou, offset = convention
    usual = Input(spec.input.width, spec.input.height, color, mean, std, fit, fill, interpolation)
    head = replace(spec.head, offset=offset if overrides.offset is None else overrides.offset)
    return replace(spec, input=replace(usual, **given), head=head, iou=iou if overrides.iou is None else overrides.iou)


def class_names(
    path: Path,
    count: int,
    metadata: Mapping[str, str],
    datasets: Sequence[Dataset],
    given: Sequence[str] | None,
    assumed: tuple[str, ...] = (),
) -> tuple[tuple[str, ...], bool]:
    """The model's class names, and whether they are a guess. `assumed` are those that its reader expects."""
    spare = assumed[:1] == (SPARE,)

    def filled(names: Sequence[str]) -> tuple[str, ...]:
        return (SPARE, *names) if spare and len(names) == count - 1 else tuple(names)

    if given is not None:
        given = filled(given)
        if len(given) != count:
            raise InputError(f"{path}: the model has {count} classes, but --names gives {len(given)}")
        if len(set(map(plain, given))) < count:
            raise InputError("--names gives one name twice")
        return given, False
    stated = _metadata_names(metadata.get("names", ""))
    if len(stated) == count:
        return stated, False
    named = [dataset for dataset in datasets if dataset.names]
    usual = {len(names): names for names in (COCO_NAMES, COCO_BY_ID)}
    numbered = spare or assumed in ((), placeholders(count))
    default = usual.get(count, placeholders(count)) if numbered else assumed
    # The published order, even where a dataset lists only some of those classes or sorts them anew.
    if default != placeholders(count) and all(match(labelled_names(x), default).min(initial=0) >= 0 for x in named):
        return default, True
    return next((filled(x.names) for x in named if len(filled(x.names)) == count), default), True


def _metadata_names(text: str) -> tuple[str, ...]:
    """Ultralytics writes a Python list or dict. It is parsed, never run."""
    try:
        names = ast.literal_eval(text[:1_000_000])
        return tuple(
            str(names[key]) for key in (sorted(names, key=int) if isinstance(names, dict) else range(len(names)))
        )
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ()
