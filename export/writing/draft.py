"""Filling a draft of a bundle."""

from __future__ import annotations

import hashlib
import io
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Mapping

import numpy as np

from edgewright.export.model.base import BaseModel, Part
from edgewright.export.quantise.sensitivity import Sensitivity
from edgewright.export.targets.profiles import Target
from edgewright.runtime.bundle.folder import ENGINE_CACHE, VERDICTS, Bundle
from edgewright.runtime.bundle.manifest import GraphFile, Manifest, Variant
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.device import this_device
from edgewright.runtime.engines import NATIVE, NO_GRAPH, REFERENCE_ENGINES
from edgewright.runtime.engines.base import BF16
from edgewright.runtime.io.containment import is_inside
from edgewright.runtime.spec import Spec
from edgewright.verify.datasets.dataset import Dataset

_CHECKED_PICTURES, _SAME_BOXES = 2, 5.0


def folder_of(target: Target) -> str:
    """A target's folder in the bundle. It has no colon, which scp and Windows would misread."""
    return target.name.replace(":", "-")


class Draft:
    """A bundle that is being written. Graphs go in before they are judged, and `finish` deletes those not selected."""

    def __init__(self, folder: Path, destination: Path | None = None) -> None:
        """`destination` is where it will be published, which may hold an earlier bundle."""
        self.folder, self.destination = folder, destination or folder
        self._hashes: dict[str, str] = {}
        self._candidate_files: set[str] = set()

    def record(self, bundle: Bundle) -> Record:
        """This device's record for the opened draft. It starts from the earlier bundle's, so that no fail is lost."""
        for path in (self.destination / VERDICTS).rglob(f"{this_device().key}*.json"):
            if path.is_file() and is_inside(path, self.destination):
                copy = self.folder / path.relative_to(self.destination)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
        record = Record(bundle, destination=self.destination)
        current = set(map(bundle.identity, bundle.manifest.variants))
        record.results = [result for result in record.results if result.identity in current or result.verdict == "fail"]
        return record

    def add_arrays(self, path: str, arrays: Mapping[str, np.ndarray]) -> str:
        """Write arrays as an `.npz` file, and return its path."""
        stream = io.BytesIO()
        np.savez_compressed(stream, **arrays)  # type: ignore[arg-type]
        return self.add(path, stream.getvalue())

    def add_reference(self, model: BaseModel, pictures: Dataset | None) -> tuple[Variant, list[str]]:
        """Write the reference, and return it with any notes.

        ONNX Runtime checks it, since a fault in OpenVINO would be on both sides of a verdict alike.
        """
        variant = self.add_model(model, None, "fp32", {})
        frames = list(pictures.frames(_CHECKED_PICTURES)) if pictures and variant.graphs else []
        if frames and Sensitivity(model.pipeline("onnxruntime"), frames)(model.pipeline("openvino")) > _SAME_BOXES:
            note = "OpenVINO and ONNX Runtime disagree on the float model, so the reference runs in ONNX Runtime"
            return replace(variant, engines=("onnxruntime",)), [note]
        return variant, []

    def add_model(self, model: BaseModel, target: Target | None, precision: str, work: dict[str, int]) -> Variant:
        """Write a model's graphs and arrays as a variant of the target; or, without one, as the reference."""
        spec, stored = model.spec, "fp32" if precision == BF16 else precision
        stem = f"{folder_of(target) if target else 'reference'}/{stored}-{spec.input.width}x{spec.input.height}"
        graphs = []
        for part in model.parts:
            name = f"{stem}{_suffix(spec, part)}"
            path = self.add(f"{name}.onnx", part.graph().to_bytes())
            program = self.add(f"{name}.program", part.program()) if part.program else None
            graphs.append(GraphFile(path, part.width, part.height, part.stage, program))
        engines: tuple[str, ...] = REFERENCE_ENGINES if graphs else (NO_GRAPH,)
        variant = Variant("reference", precision, engines, spec.input, tuple(graphs), work, exact=model.fp32_nodes)
        if model.arrays and spec.host:
            variant = replace(variant, tables=self.add_arrays(f"{stem}-tables.npz", model.arrays))
        elif model.arrays:
            variant = replace(variant, sparse_head=self.add_arrays(f"{stem}-classes.npz", model.arrays))
        if not target:
            return variant
        self._candidate_files.update(variant.files)
        engines = {"int8": target.engines[:1], BF16: ("openvino",)}.get(precision, target.engines)
        if any(graph.program for graph in graphs):
            engines = (NATIVE, *engines)
        return replace(variant, target=target.name, engines=engines, machine=target.machine, tensorrt=target.tensorrt)

    def open(self, manifest: Manifest) -> Bundle:
        """The draft as a bundle of all that has been added so far."""
        replace(manifest, files=dict(self._hashes)).write(self.folder)
        return Bundle(self.folder)

    def finish(self, manifest: Manifest) -> Bundle:
        """Delete the graphs and engines that the manifest has no use for."""
        for path in self._candidate_files - {path for variant in manifest.variants for path in variant.files}:
            (self.folder / path).unlink()
            del self._hashes[path]
        kept = {digest[:16] for digest in self._hashes.values()}
        for engine in self.folder.glob(f"{ENGINE_CACHE}/*/*"):
            if engine.is_dir() and engine.name not in kept:
                shutil.rmtree(engine)
        return self.open(manifest)

    def add(self, path: str, data: bytes) -> str:
        """Write a file that the manifest will list, and return its path."""
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        self._hashes[path] = hashlib.sha256(data).hexdigest()
        return path


def _suffix(spec: Spec, part: Part) -> str:
    """What sets a graph's file apart from the others of its variant."""
    if spec.host:
        return f"-{part.stage}"
    if (part.width, part.height) == (spec.input.width, spec.input.height):
        return ""
    return f"-at-{part.width}x{part.height}"
