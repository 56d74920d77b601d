"""Checking a record that was read from JSON against its dataclass's annotations.

They are read as text, since Python 3.8 cannot evaluate them.
"""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

Record = TypeVar("Record")
_PLAIN: dict[str, tuple[type, ...]] = {"str": (str,), "bool": (bool,), "None": (type(None),)}


def checked(record: Record) -> Record:
    """Raises a ValueError that names the first field to hold something else."""
    for field in fields(record):  # type: ignore[arg-type]
        if not any(_fits(getattr(record, field.name), kind) for kind in str(field.type).split(" | ")):
            raise ValueError(f"{field.name} is not {field.type}")
    return record


def _fits(value: Any, kind: str) -> bool:
    outer, _, inner = kind.partition("[")
    if outer == "dict":
        return isinstance(value, dict) and all(_fits(item, inner[:-1].partition(", ")[2]) for item in value.values())
    if outer in ("tuple", "list"):
        kinds = [inner[:-6]] if inner.endswith(", ...]") else inner[:-1].split(", ")
        sized = isinstance(value, (tuple, list)) and len(kinds) in (1, len(value))
        return sized and all(_fits(item, kinds[0]) for item in value)
    if kind in ("int", "float"):
        # JSON's integers have no limit, and NumPy's have.
        return abs(value) < 2**64 if isinstance(value, int) else isinstance(value, float) and kind == "float"
    if is_dataclass(value):
        checked(value)
    return isinstance(value, _PLAIN.get(kind, object))
