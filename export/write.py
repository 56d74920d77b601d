"""Filling a draft of a bundle."""

from __future__ import annotations

import hashlib
import io
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Mapping, Sequence

import numpy as np

from edgewright.export.model import Model
from edgewright.runtime.bundle import (
    ENGINE_CACHE,
    MANIFEST,
    VERDICTS,
    Bundle,
    GraphFile,
    Manifest,
    Variant,
    read_manifest,
)
from edgewright.runtime.errors import BundleError, InputError

_MADE_ON_DEVICES = re.compile(rf"{VERDICTS}/[a-z0-9-]*-[0-9a-f]{{8}}\.json|{ENGINE_CACHE}/[^/]+/[0-9a-f]{{16}}/.+")


def check_replaceable(folder: Path) -> None:
    """Only an empty folder, or a bundle that holds nothing but what edgewright put there, may be replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        ours = {MANIFEST, *read_manifest(folder).files}
    except BundleError:
        raise InputError(f"{folder}: exists and is not a bundle, so it is left alone; choose another -o") from None
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name).relative_to(folder) for name in names):
            if path.as_posix() not in ours and not _MADE_ON_DEVICES.fullmatch(path.as_posix()):
                raise InputError(
                    f"{folder}: holds {path}, which edgewright did not make; move it, or choose another -o"
                )


class Draft:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._hashes: dict[str, str] = {}

    def add_arrays(self, path: str, arrays: Mapping[str, np.ndarray]) -> str:
        stream = io.BytesIO()
        np.savez_compressed(stream, **arrays)  # type: ignore[arg-type]
        return self._add(path, stream.getvalue())

    def add_model(
        self, model: Model, target: str, precision: str, engines: Sequence[str], work: dict[str, int]
    ) -> Variant:
        given = model.spec.input
        stem = f"{target}/{precision}-{given.width}x{given.height}"
        graphs = []
        for window in model.windows:
            suffix = "" if window == model.windows[-1] else f"-at-{window.width}x{window.height}"
            graphs.append(GraphFile(self._add(f"{stem}{suffix}.onnx", model.graph_for(window).to_bytes()), *window))
        sparse = self.add_arrays(f"{stem}-classes.npz", model.sparse) if model.sparse else None
        return Variant(target, precision, tuple(engines), given, tuple(graphs), work, sparse)

    def open(self, manifest: Manifest) -> Bundle:
        """The draft as a bundle of all that has been added so far."""
        replace(manifest, files=dict(self._hashes)).write(self.folder)
        return Bundle(self.folder)

    def finish(self, manifest: Manifest) -> Bundle:
        """Delete the graphs and engines that the manifest has no use for."""
        used = {path for variant in (manifest.reference, *manifest.variants) for path in variant.files}
        for path in [path for path in self._hashes if path not in used and not path.startswith("reference/")]:
            (self.folder / path).unlink()
            del self._hashes[path]
        kept = {digest[:16] for digest in self._hashes.values()}
        for engine in self.folder.glob(f"{ENGINE_CACHE}/*/*"):
            if engine.name not in kept:
                shutil.rmtree(engine)
        return self.open(manifest)

    def _add(self, path: str, data: bytes) -> str:
        file = self.folder / path
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(data)
        self._hashes[path] = hashlib.sha256(data).hexdigest()
        return path
