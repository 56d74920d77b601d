"""The readers of checkpoints, one file for each kind. Its `read(file)` gives None for content that is not its own.

One that takes names such as `hf:org/model` also has `SCHEME`, and `fetch(name)` for the path of the download.
"""

from __future__ import annotations

import importlib
from pathlib import Path
from types import ModuleType
from typing import Iterable, Iterator

from edgewright.models.catalogue import registered
from edgewright.models.checkpoint import Checkpoint
from edgewright.models.readers.common.file import File
from edgewright.runtime.errors import InputError


def _readers() -> Iterator[ModuleType]:
    """Each reader, imported when its turn comes."""
    # Ours comes first, so that no other reader mistakes its weights for its own.
    for name in sorted(registered("readers"), key=lambda name: name != "own"):
        yield importlib.import_module(f"{__name__}.{name}")


def read(path: Path) -> Checkpoint:
    """The checkpoint at a path, or with a name such as `hf:org/model`, from the first reader that knows it."""
    readers: Iterable[ModuleType]
    if path.exists():
        file = File(path)
        readers = _readers()
    else:
        scheme, _, name = path.as_posix().partition(":")
        supplier = next((reader for reader in _readers() if getattr(reader, "SCHEME", None) == scheme.lower()), None)
        if not (supplier and name):
            raise InputError("no such file")
        file = File(supplier.fetch(name), fetched=True)
        readers = [supplier]
    for reader in readers:
        if checkpoint := reader.read(file):
            return checkpoint
    if file.weights:
        kind = f"a {file.model.kind}" if file.model else f"weights such as {next(iter(file.weights))[:80]}"
        raise InputError(f"holds {kind}, of no architecture that edgewright knows; export it to ONNX, and convert that")
    raise InputError("holds no model in any format that edgewright reads")
