"""The bundle: a folder of graphs, what devices found about them, and cached engines. See docs/bundle.md."""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgewright.runtime import engines
from edgewright.runtime.bundle.identity import identity
from edgewright.runtime.bundle.manifest import MANIFEST, PICTURES, GraphFile, Manifest, Variant, read_manifest
from edgewright.runtime.bundle.opening import open_pipeline
from edgewright.runtime.device import this_device
from edgewright.runtime.engines.base import Settings
from edgewright.runtime.errors import BundleError, gist
from edgewright.runtime.inference.pipeline import Pipeline
from edgewright.runtime.io.containment import is_inside, names_other_files

VERDICTS = "verdicts"
ENGINE_CACHE = "engines"
_MAX_ARRAY_BYTES = 2**31


class Bundle:
    """A bundle's folder, opened for reading. Every file is checked against its hash as it is read."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        """Open a bundle, and refuse it if any file differs from what `convert` wrote."""
        self.folder = Path(folder)
        self.manifest: Manifest = read_manifest(self.folder)
        for path in self.manifest.files:
            # Pictures are many, and only a verdict reads them.
            if not path.startswith(PICTURES):
                self.read(path)

    def read(self, path: str) -> bytes:
        """A file that the manifest lists, checked against its hash."""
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
        """The arrays of one of the bundle's `.npz` files. There are none without a path."""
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
        return identity(self.manifest, variant)

    def pipeline(self, variant: Variant, engine: str, settings: Settings, cached: bool = True) -> Pipeline:
        """A variant, from frame to boxes. Its engines are built, or taken from the cache, when first needed."""
        # Read now: the folder may have been replaced by the time a frame first needs one of them.
        if engine == engines.NATIVE:
            graphs = [self.read(graph.program or "") for graph in variant.graphs]
            # Its cache holds machine code, which is never read from a bundle.
            cached = False
        else:
            graphs = [self.read(graph.path) for graph in variant.graphs]
            if any(map(names_other_files, graphs)):
                raise BundleError(f"{self.folder}: a graph keeps weights in other files, which no bundle's does")
        settings = replace(settings, precision=variant.precision, fp32_nodes=variant.exact)

        def load(index: int) -> engines.Engine:
            cache = self.cache(variant.graphs[index], engine) if cached else None
            return engines.load(engine, graphs[index], settings, cache)

        spec = replace(self.manifest.spec, input=variant.input)
        arrays = self.arrays(variant.tables or variant.sparse_head)
        return open_pipeline(spec, variant.graphs, engine, load, arrays, settings.threads)

    def cache(self, graph: GraphFile, engine: str) -> Path:
        """Where this device keeps its engine for a graph."""
        root = self.folder / ENGINE_CACHE
        kind = f"{engine}-{engines.adapter(engine).version()}-{this_device().key}"
        place = Path(kind, self.manifest.files[graph.path][:16])
        contained = all(is_inside(root / part, self.folder) for part in (kind, place))
        if not (contained and os.access(root if root.exists() else self.folder, os.W_OK)):
            root = user_folder("XDG_CACHE_HOME", "~/.cache")
        return root / place


def user_folder(variable: str, default: str) -> Path:
    """edgewright's folder among the user's own, by one of the XDG variables."""
    return Path(os.environ.get(variable) or os.path.expanduser(default), "edgewright")
