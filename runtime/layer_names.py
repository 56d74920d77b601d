"""The names of layers. A node that a pass adds is named after its source, with a suffix that starts with @ or ~."""

from __future__ import annotations

import re
from typing import Iterable

_LISTED = 6


def source_layer(name: str) -> str:
    """A node's name as the user's file has it."""
    return re.split("[@~]", name)[0]


def source_layers(names: Iterable[str]) -> list[str]:
    """The layers of the user's file that these nodes come from, each once."""
    return list(dict.fromkeys(map(source_layer, names)))


def listed(names: Iterable[str]) -> str:
    """The first few of those layers, for a message."""
    layers = source_layers(names)
    return ", ".join(layers if len(layers) <= _LISTED else [*layers[:_LISTED], "..."])
