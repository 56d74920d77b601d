"""A program as the bytes of one file.

    8 bytes    the signature, whose last byte is the format's version
    32 bytes   SHA-256 of the rest
    8 bytes    the length of the JSON, little-endian
    JSON       {"formulas": [[op, arguments, value], ...], "program": ...}
    arrays     little-endian, in C order

In the JSON a record is {"Conv": [its fields]}, an array is {"array": [type, shape, offset]}, and a formula is
{"formula": index}. A step of a formula names its arguments by index, and they come before it.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
from typing import Any

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.checker import check
from edgewright.compiler.expressions import Expr, walk
from edgewright.compiler.program import ProgramError

SIGNATURE = b"EWPROG\0\1"
MAX_JSON = 32 << 20
_DTYPES = {"uint8": "u1", "int8": "i1", "float32": "<f4"}
_RECORDS = {
    kind.__name__: kind
    for kind in (p.Program, p.Tensor, p.Part, p.Stage, p.Store, p.Output, p.Decoder, p.Level, *p.OPERATIONS)
}


def to_bytes(program: p.Program) -> bytes:
    """Check a program and write it. Equal programs give equal bytes."""
    check(program)
    writer = _Writer()
    encoded = writer.encode(program)
    return seal({"formulas": writer.formulas, "program": encoded}, bytes(writer.arrays))


def from_bytes(data: bytes) -> p.Program:
    """Read and check a program, or raise `ProgramError`. Its arrays are read-only views of `data`."""
    document, arrays = unseal(data)
    try:
        reader = _Reader(arrays)
        for op, arguments, value in document["formulas"]:
            reader.formulas.append(Expr(op, tuple(reader.formulas[i] for i in arguments), reader.decode(value)))
        program = reader.decode(document["program"])
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ProgramError(f"the program is malformed ({type(error).__name__}: {str(error)[:80]})") from None
    check(program)
    return program


def seal(document: Any, arrays: bytes) -> bytes:
    """A file around JSON and the bytes of its arrays."""
    text = json.dumps(document, separators=(",", ":")).encode()
    body = len(text).to_bytes(8, "little") + text + arrays
    return SIGNATURE + hashlib.sha256(body).digest() + body


def unseal(data: bytes) -> tuple[Any, memoryview]:
    """The JSON and the bytes of the arrays in a file that is whole."""
    if data[:7] != SIGNATURE[:7]:
        raise ProgramError("this is not a program file")
    if data[:8] != SIGNATURE:
        raise ProgramError("the program's format is not one that this release reads")
    body = memoryview(data)[40:]
    if hashlib.sha256(body).digest() != data[8:40]:
        raise ProgramError("the program is damaged: its checksum does not match")
    length = int.from_bytes(body[:8], "little")
    if length > MAX_JSON:
        raise ProgramError(f"the program's JSON is larger than {MAX_JSON} bytes")
    try:
        return json.loads(bytes(body[8 : 8 + length])), body[8 + length :]
    except (ValueError, RecursionError):
        raise ProgramError("the program's JSON cannot be read") from None


class _Writer:
    def __init__(self) -> None:
        self.formulas: list[Any] = []
        self.arrays = bytearray()
        self._indexes: dict[Expr, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, Expr):
            for node in walk([value]):
                if node not in self._indexes:
                    self._indexes[node] = len(self.formulas)
                    self.formulas.append([node.op, [self._indexes[arg] for arg in node.args], self.encode(node.value)])
            return {"formula": self._indexes[value]}
        if isinstance(value, np.ndarray):
            offset = len(self.arrays)
            self.arrays += value.astype(_DTYPES[value.dtype.name]).tobytes()
            return {"array": [value.dtype.name, value.shape, offset]}
        name = type(value).__name__
        if dataclasses.is_dataclass(value):
            return {name: [self.encode(getattr(value, field.name)) for field in dataclasses.fields(value)]}
        if isinstance(value, tuple):
            items = [self.encode(item) for item in value]
            return {name: items} if name in _RECORDS else items
        return value


class _Reader:
    def __init__(self, arrays: memoryview) -> None:
        self.formulas: list[Expr] = []
        self._arrays = arrays

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(self.decode(item) for item in value)
        if not isinstance(value, dict):
            return value
        ((name, content),) = value.items()
        if name == "formula":
            return self.formulas[content]
        if name == "array":
            dtype, shape, offset = content
            if len(shape) > 4 or not all(type(side) is int and side > 0 for side in shape):
                raise ValueError("an array's shape")
            return np.frombuffer(self._arrays, _DTYPES[dtype], math.prod(shape), offset).reshape(shape)
        return _RECORDS[name](*(self.decode(item) for item in content))
