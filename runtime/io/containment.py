"""Keeping what a bundle makes us read and write inside its folder."""

from __future__ import annotations

import os
from pathlib import Path

# For each of ONNX's messages that can lead to a tensor, the numbers of the fields that do, and their types.
_FIELDS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {13: "external"},
}
# These are Protocol Buffers' wire types.
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def is_inside(path: Path, folder: Path) -> bool:
    """Whether a path lies under a folder, once all links are followed. The path need not exist."""
    return Path(os.path.realpath(folder)) in Path(os.path.realpath(path)).parents


def names_other_files(graph: bytes) -> bool:
    """Whether an ONNX model has external data, which an engine would open. Devices have no `onnx` to ask."""
    # Such a tensor has this key, and few graphs have the word at all.
    if b"location" not in graph:
        return False
    pending = [("model", 0, len(graph))]
    try:
        while pending:
            kind, at, end = pending.pop()
            if kind == "external":
                return True
            while at < end:
                tag, at = _varint(graph, at)
                number, wire = divmod(tag, 8)
                start, at = _payload(graph, at, wire)
                if at > end or tag >= 2**32:
                    return True
                if wire == _LENGTH_DELIMITED and number in _FIELDS[kind]:
                    pending.append((_FIELDS[kind][number], start, at))
    except LookupError:  # An engine might understand what this parser does not.
        return True
    return False


def _payload(data: bytes, at: int, wire: int) -> tuple[int, int]:
    """Where a field's value starts and ends, given the end of its tag."""
    if wire == _VARINT:
        return at, _varint(data, at)[1]
    if wire == _LENGTH_DELIMITED:
        length, start = _varint(data, at)
        return start, start + length
    return at, at + _FIXED_SIZES[wire]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            return value, at + count + 1
    raise IndexError
