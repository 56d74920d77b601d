"""A build: a program compiled for one CPU. It is the same for any number of threads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Call(NamedTuple):
    """One kernel with its constants."""

    stage: str
    function: str
    constants: int
    rows: int
    multiply_adds: int = 0
    is_sparse: bool = False


class Map(NamedTuple):
    """Where a tensor's first cell lies in the arena; the bytes between its cells, rows and planes; and its shape."""

    origin: int
    cell: int
    row: int
    plane: int
    height: int
    width: int
    channels: int


class Results(NamedTuple):
    """Where in the arena the number of boxes and their arrays lie, and the arrays' greatest sizes."""

    total: int
    xyxy: int
    scores: int
    labels: int
    rows: int
    extra: int
    capacity: int
    extra_width: int


class Build(NamedTuple):
    code: bytes
    """Machine code, which runs at any address and refers to nothing outside itself."""
    constants: np.ndarray
    functions: dict[str, int]
    """Where in the code each starts."""
    tasks: list[list[Call]]
    arena_size: int
    scratch_size: int
    image: Map
    image_border: tuple[int, int, list[int]]
    """The offset and the length of the input with its border, and the colour that fills that."""
    outputs: dict[str, Map]
    results: Results | None
