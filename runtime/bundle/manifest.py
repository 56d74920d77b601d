"""`bundle.json`: what a bundle holds, and the checks that it has to pass. See docs/bundle.md."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from edgewright.runtime.bundle.fields import checked
from edgewright.runtime.engines import NATIVE
from edgewright.runtime.errors import BundleError, InputError, gist
from edgewright.runtime.io.containment import is_inside
from edgewright.runtime.spec import Input, Spec, tuples

FORMAT = 5
"""Earlier formats lack only fields that have defaults."""
MANIFEST = "bundle.json"
PICTURES = "reference/pictures/"
NETWORK = "network"
"""The stage of a detector that is one graph."""
STANDALONE = "standalone"
"""The stage of a graph that takes a picture of any size and gives its final boxes."""
_MAX_SIDE, _MAX_STAGES = 2**15, 32


@dataclass(frozen=True)
class GraphFile:
    """One ONNX file of a variant, with the input shape that it takes."""

    path: str
    width: int
    height: int
    stage: str = NETWORK
    """Or its name in the spec's host program."""
    program: str | None = None
    """The same graph with its decode, for the compiled engine."""


@dataclass(frozen=True)
class Variant:
    """One way to run the model: a graph for each input shape or each stage, all at one precision."""

    target: str
    precision: str
    engines: tuple[str, ...]
    input: Input
    graphs: tuple[GraphFile, ...]
    work: dict[str, int]
    """Multiply-adds of each layer, at the full input."""
    sparse_head: str | None = None
    machine: str | None = None
    """The kind of CPU that the target has, where that is known."""
    tensorrt: tuple[int, ...] = ()
    """The release that it was made for."""
    exact: tuple[str, ...] = ()
    """Nodes that have to stay FP32."""
    tables: str | None = None
    """The arrays of the spec's host program."""
    self_test_error: float | None = None
    """How far its boxes were from the reference's in the self-test, on the machine that converted it."""

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Variant:
        graphs = tuple(GraphFile(**graph) for graph in data["graphs"])
        return cls(**{**data, "input": Input(**data["input"]), "graphs": graphs})

    @property
    def files(self) -> list[str]:
        others = (self.sparse_head, self.tables, *(graph.program for graph in self.graphs))
        return [graph.path for graph in self.graphs] + list(filter(None, others))


@dataclass(frozen=True)
class Manifest:
    """The contents of `bundle.json`."""

    spec: Spec
    reference: Variant
    variants: tuple[Variant, ...]
    """For each target, the one to run on a device that has no record comes first."""
    model_names: tuple[str, ...]
    """All of the source model's classes. The spec has those that were kept."""
    frame: tuple[int, int] | None
    max_drop: float
    made: dict[str, Any]
    files: dict[str, str]
    """SHA-256 by path."""
    format: int = FORMAT

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")


def read_manifest(folder: Path) -> Manifest:
    """Read and check a bundle's manifest, but none of the files that it lists."""
    path = folder / MANIFEST
    if not path.is_file():
        raise BundleError(f"{folder}: not a bundle (it has no {MANIFEST}); make one with `edgewright convert`")
    if not is_inside(path, folder):
        raise BundleError(f"{path}: is a link that leads out of the bundle")
    try:
        data = tuples(json.loads(path.read_bytes()))
        version = data["format"]
        if version not in range(1, FORMAT + 1):
            raise BundleError(f"{path}: format {version} is newer than this edgewright reads; upgrade it")
        data["spec"], data["reference"] = Spec.from_dict(data["spec"]), Variant.from_dict(data["reference"])
        manifest = Manifest(**{**data, "variants": tuple(map(Variant.from_dict, data["variants"]))})
        _check(checked(manifest))
        return manifest
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, InputError) as error:
        raise BundleError(f"{path}: damaged ({gist(error)})") from None


def _check(manifest: Manifest) -> None:
    for path in manifest.files:
        # As Windows reads it, since there both kinds of slash divide a path.
        parts = PureWindowsPath(path)
        if parts.anchor or ".." in parts.parts or not path.isprintable() or max(map(len, parts.parts)) > 255:
            raise ValueError(f"{path[:80]!r} is not a file of this bundle")
    spec = manifest.spec
    sides = [*spec.head.strides, *spec.head.row_strides, *(manifest.frame or ())]
    for variant in (manifest.reference, *manifest.variants):
        if not set(variant.files) <= set(manifest.files) or any(f.startswith(PICTURES) for f in variant.files):
            raise ValueError("a graph has no hash")
        stages = {graph.stage for graph in variant.graphs}
        if spec.host and (len(stages) < len(variant.graphs) or len(stages) > _MAX_STAGES):
            raise ValueError(f"two stages have one name, or there are more than {_MAX_STAGES}")
        if NATIVE in variant.engines and (spec.host or not all(graph.program for graph in variant.graphs)):
            raise ValueError("a variant for the native engine lacks a program")
        given = variant.input
        if not (spec.host or any(one.width >= given.width and one.height >= given.height for one in variant.graphs)):
            raise ValueError("no graph takes the whole input")
        sides += [
            given.width,
            given.height,
            *(side for graph in variant.graphs for side in (graph.width, graph.height)),
        ]
    if not all(1 <= side <= _MAX_SIDE for side in sides) or not 0 <= spec.iou <= 1:
        raise ValueError("a size, a stride or the IoU is out of range")
    if not (spec.names and spec.head.strides):
        raise ValueError("it has no classes or no levels")
    if spec.host and not all(-1 <= label < len(spec.names) for label in spec.host.labels):
        raise ValueError("a label of its host program names no class")
