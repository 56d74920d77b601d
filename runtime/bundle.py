"""The bundle: a folder of graphs, what devices found about them, and cached engines. See docs/bundle.md."""

from __future__ import annotations

import hashlib
import io
import json
import os
import zipfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from edgewright.runtime import engines
from edgewright.runtime.contained import is_inside, names_other_files
from edgewright.runtime.device import this_device
from edgewright.runtime.engines.base import BF16, Settings
from edgewright.runtime.errors import BundleError, InputError, gist
from edgewright.runtime.fields import checked
from edgewright.runtime.fit import Window
from edgewright.runtime.pipeline import Pipeline
from edgewright.runtime.spec import Input, Spec, tuples
from edgewright.runtime.standalone import Standalone

FORMAT = 4
"""Earlier formats lack only fields that have defaults."""
MANIFEST = "bundle.json"
VERDICTS = "verdicts"
ENGINE_CACHE = "engines"
PICTURES = "reference/pictures/"
STANDALONE = "standalone"
"""The stage of a graph that takes a picture of any size and gives its final boxes."""
_MAX_SIDE, _MAX_ARRAY_BYTES, _MAX_STAGES = 2**15, 2**31, 32


@dataclass(frozen=True)
class GraphFile:
    path: str
    width: int
    height: int
    stage: str = "network"
    """Or its name in the spec's host program."""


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

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Variant:
        graphs = tuple(GraphFile(**graph) for graph in data["graphs"])
        return cls(**{**data, "input": Input(**data["input"]), "graphs": graphs})

    @property
    def files(self) -> list[str]:
        return [graph.path for graph in self.graphs] + list(filter(None, (self.sparse_head, self.tables)))


@dataclass(frozen=True)
class Manifest:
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

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1), encoding="utf-8")


class Bundle:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        """Open a bundle, and refuse it if any file differs from what `convert` wrote."""
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        for path in self.manifest.files:
            # Pictures are many, and only a verdict reads them.
            if not path.startswith(PICTURES):
                self.read(path)

    def read(self, path: str) -> bytes:
        file = self.folder / path
        if path not in self.manifest.files:
            raise BundleError(f"{self.folder / MANIFEST}: {path} is not a file of this bundle")
        try:
            data = self.own(path).read_bytes()
        except OSError as error:
            raise BundleError(f"{file}: {error.strerror}; copy the whole bundle again") from None
        if hashlib.sha256(data).hexdigest() != self.manifest.files[path]:
            raise BundleError(f"{file}: altered since it was converted; copy the bundle again, or convert again")
        return data

    def own(self, path: str) -> Path:
        """A file of the bundle, which need not exist yet. It is no link out of the folder, and no pipe or device."""
        file = self.folder / path
        if not is_inside(file, self.folder) or (file.exists() and not file.is_file()):
            raise BundleError(f"{file}: is not a plain file inside the bundle; a link may not lead out of it")
        return file

    def arrays(self, path: str | None) -> dict[str, np.ndarray]:
        if not path:
            return {}
        stream = io.BytesIO(self.read(path))
        try:
            if sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist()) > _MAX_ARRAY_BYTES:
                raise ValueError("it unpacks to more than the limit of 2 GiB")
            stream.seek(0)
            return dict(np.load(stream))
        except Exception as error:  # zipfile, zlib and NumPy share no narrower base.
            raise BundleError(f"{self.folder / path}: damaged ({gist(error)})") from None

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(variant.target for variant in self.manifest.variants))

    def identity(self, variant: Variant) -> str:
        """Changes with anything that could change the variant's boxes, so that no verdict outlives its subject."""
        spec = self.manifest.spec
        facts = (spec.head, spec.iou, len(spec.names), variant.input, [self.manifest.files[f] for f in variant.files])
        stages = [graph.stage for graph in variant.graphs]
        host = (json.dumps(asdict(spec.host), sort_keys=True), *stages) if spec.host else ()
        # Every other precision has files of its own.
        rounded = [BF16] * (variant.precision == BF16)
        return hashlib.sha256(repr((*facts, *spec.head.spreads, *host, *rounded)).encode()).hexdigest()[:16]

    def pipeline(self, variant: Variant, engine: str, settings: Settings, cached: bool = True) -> Pipeline:
        # Read now: the folder may have been replaced by the time a frame first needs one of them.
        graphs = [self.read(graph.path) for graph in variant.graphs]
        if any(map(names_other_files, graphs)):
            raise BundleError(f"{self.folder}: a graph keeps weights in other files, which no bundle's does")
        settings = replace(settings, precision=variant.precision, exact=variant.exact)

        def load(index: int) -> engines.Engine:
            cache = self.cache(variant.graphs[index], engine) if cached else None
            return engines.load(engine, graphs[index], settings, cache)

        spec = replace(self.manifest.spec, input=variant.input)
        if spec.host:
            from edgewright.runtime.hosts.pipeline import Hosted

            return Hosted(spec, [graph.stage for graph in variant.graphs], load, self.arrays(variant.tables))
        windows = [Window(graph.width, graph.height) for graph in variant.graphs]
        kind = Standalone if variant.graphs[0].stage == STANDALONE else Pipeline
        return kind(spec, windows, load, self.arrays(variant.sparse_head))

    def cache(self, graph: GraphFile, engine: str) -> Path:
        """Where this device keeps its engine for a graph."""
        root = self.folder / ENGINE_CACHE
        kind = f"{engine}-{engines.adapter(engine).version()}-{this_device().key}"
        place = Path(kind, self.manifest.files[graph.path][:16])
        contained = all(is_inside(root / part, self.folder) for part in (kind, place))
        if not (contained and os.access(root if root.exists() else self.folder, os.W_OK)):
            root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "edgewright")
        return root / place


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise BundleError(f"{folder}: not a bundle (it has no {MANIFEST}); make one with `edgewright convert`")
    if not is_inside(path, folder):
        raise BundleError(f"{path}: is a link that leads out of the bundle")
    try:
        data = tuples(json.loads(path.read_bytes()))
        version = data.pop("format")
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
        if spec.host and not len({graph.stage for graph in variant.graphs}) == len(variant.graphs) <= _MAX_STAGES:
            raise ValueError(f"two stages have one name, or there are more than {_MAX_STAGES}")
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
