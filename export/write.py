"""Filling a draft of a bundle."""

from __future__ import annotations

import hashlib
import io
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Mapping

import numpy as np

from edgewright.export.harm import Harm
from edgewright.export.hosted.model import HostedModel
from edgewright.export.model import Model
from edgewright.export.targets import Target
from edgewright.runtime.bundle import (
    ENGINE_CACHE,
    MANIFEST,
    STANDALONE,
    VERDICTS,
    Bundle,
    GraphFile,
    Manifest,
    Variant,
    read_manifest,
)
from edgewright.runtime.engines import ENGINES, NO_GRAPH
from edgewright.runtime.engines.base import BF16
from edgewright.runtime.errors import BundleError, InputError
from edgewright.verify.dataset import Dataset
from edgewright.verify.report import REPORT, is_ours

_CHECKED_PICTURES, _SAME_BOXES = 2, 5.0
# A killed process leaves drafts, whose names start with a dot and eight digits.
_DRAFT = r"(\.[0-9a-f]{8}\.)?"
_MADE_ON_DEVICES = re.compile(
    rf"{VERDICTS}/{_DRAFT}[a-z0-9-]*-[0-9a-f]{{8}}\.json"
    rf"|\.[0-9a-f]{{8}}\.{re.escape(REPORT)}"
    rf"|{ENGINE_CACHE}/[^/]+/{_DRAFT}([0-9a-f]{{16}}/.+|timing\.cache(\.sha256)?)"
)


def folder_of(target: Target) -> str:
    """Without the colon, which scp and Windows read otherwise."""
    return target.name.replace(":", "-")


def check_replaceable(folder: Path) -> None:
    """Only an empty folder, or a bundle that holds nothing but what edgewright put there, may be replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        ours = {MANIFEST, *read_manifest(folder).files, *[REPORT] * is_ours(folder / REPORT)}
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
        self._offered: set[str] = set()

    def add_arrays(self, path: str, arrays: Mapping[str, np.ndarray]) -> str:
        stream = io.BytesIO()
        np.savez_compressed(stream, **arrays)  # type: ignore[arg-type]
        return self.add(path, stream.getvalue())

    def add_reference(self, model: Model | HostedModel, pictures: Dataset | None, notes: list[str]) -> Variant:
        """A fault of OpenVINO's would be in the reference and the candidate alike, so ONNX Runtime checks it."""
        variant = self.add_model(model, None, "fp32", {})
        frames = list(pictures.frames(_CHECKED_PICTURES)) if pictures and variant.graphs else []
        if frames and Harm(model.pipeline("onnxruntime"), frames)(model.pipeline("openvino")) > _SAME_BOXES:
            notes.append("OpenVINO and ONNX Runtime disagree on the float model, so the reference runs in ONNX Runtime")
            return replace(variant, engines=("onnxruntime",))
        return variant

    def add_model(
        self, model: Model | HostedModel, target: Target | None, precision: str, work: dict[str, int]
    ) -> Variant:
        """Without a target, as the reference."""
        given, stored = model.spec.input, "fp32" if precision == BF16 else precision
        stem = f"{folder_of(target) if target else 'reference'}/{stored}-{given.width}x{given.height}"
        variant = Variant("reference", precision, ENGINES, given, (), work, exact=model.exact)
        if isinstance(model, HostedModel):
            variant = self._with_stages(variant, model, stem)
        else:
            variant = self._with_windows(variant, model, stem)
        if not target:
            return variant
        self._offered.update(variant.files)
        engines = {"int8": target.engines[:1], BF16: ("openvino",)}.get(precision, target.engines)
        return replace(variant, target=target.name, engines=engines, machine=target.machine, tensorrt=target.tensorrt)

    def _with_windows(self, variant: Variant, model: Model, stem: str) -> Variant:
        graphs = []
        for window in model.windows:
            suffix = "" if window == model.windows[-1] else f"-at-{window.width}x{window.height}"
            path = self.add(f"{stem}{suffix}.onnx", model.graph_for(window).to_bytes())
            graphs.append(GraphFile(path, *window, STANDALONE if model.standalone else "network"))
        sparse = self.add_arrays(f"{stem}-classes.npz", model.sparse) if model.sparse else None
        return replace(variant, graphs=tuple(graphs), sparse_head=sparse)

    def _with_stages(self, variant: Variant, model: HostedModel, stem: str) -> Variant:
        graphs = []
        for name, graph in model.stages.items():
            _, height, width, _ = graph.inputs[graph.input][0]
            graphs.append(
                GraphFile(self.add(f"{stem}-{name}.onnx", model.graph_for(name).to_bytes()), width, height, name)
            )
        tables = self.add_arrays(f"{stem}-tables.npz", model.tables) if model.tables else None
        return replace(variant, graphs=tuple(graphs), tables=tables, engines=ENGINES if graphs else (NO_GRAPH,))

    def open(self, manifest: Manifest) -> Bundle:
        """The draft as a bundle of all that has been added so far."""
        replace(manifest, files=dict(self._hashes)).write(self.folder)
        return Bundle(self.folder)

    def finish(self, manifest: Manifest) -> Bundle:
        """Delete the graphs and engines that the manifest has no use for."""
        for path in self._offered - {path for variant in manifest.variants for path in variant.files}:
            (self.folder / path).unlink()
            del self._hashes[path]
        kept = {digest[:16] for digest in self._hashes.values()}
        for engine in self.folder.glob(f"{ENGINE_CACHE}/*/*"):
            if engine.is_dir() and engine.name not in kept:
                shutil.rmtree(engine)
        return self.open(manifest)

    def add(self, path: str, data: bytes) -> str:
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        self._hashes[path] = hashlib.sha256(data).hexdigest()
        return path
