"""One file a kind of checkpoint. It has `read(file)`, which gives None for content that is not its own.

One that takes names such as `hf:org/model` also has `SCHEME`, and `fetch(name)` for the path of the download.
"""

from __future__ import annotations

import importlib
from pathlib import Path

from edgewright.models.catalogue import registered
from edgewright.models.checkpoint import Checkpoint
from edgewright.models.readers.common.file import File
from edgewright.runtime.errors import InputError


def read(path: Path) -> Checkpoint:
    # Ours comes first, so that no other reader mistakes its weights for its own.
    names = sorted(registered("readers"), key=lambda name: name != "own")
    modules = (importlib.import_module(f"{__name__}.{name}") for name in names)
    fetched = not path.exists()
    if fetched:
        scheme, _, name = path.as_posix().partition(":")
        supplier = next((module for module in modules if getattr(module, "SCHEME", None) == scheme.lower()), None)
        if not (supplier and name):
            raise InputError("no such file")
        path, modules = supplier.fetch(name), (module for module in [supplier])
    file = File(path, fetched)
    for module in modules:
        if checkpoint := module.read(file):
            return checkpoint
    if file.weights:
        kind = f"a {file.model.kind}" if file.model else f"weights such as {next(iter(file.weights))[:80]}"
        raise InputError(f"holds {kind}, of no architecture that edgewright knows; export it to ONNX, and convert that")
    raise InputError("holds no model in any format that edgewright reads")
