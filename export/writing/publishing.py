"""Putting a new bundle in the place of an old one."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager
from pathlib import Path

from edgewright.runtime.bundle.folder import ENGINE_CACHE, VERDICTS
from edgewright.runtime.bundle.manifest import MANIFEST, read_manifest
from edgewright.runtime.errors import BundleError, OutputError
from edgewright.runtime.io.files import output_folder
from edgewright.verify.report.writing import is_ours

_CACHED_ENGINE = re.compile(rf"{ENGINE_CACHE}/[^/]+/(?P<graph>[0-9a-f]{{16}})/.+")
# Earlier releases wrote the report, with the user's pictures in it, into the bundle.
_REPORT = "report.html"


def new_bundle(output: Path) -> AbstractContextManager[Path]:
    """Yield a folder to build a bundle in, which is published at `output` if the block completes.

    Of a bundle that is already there, the files that its manifest lists go, and so do engines of graphs that are no
    longer used. Its verdicts stay, unless the new bundle has a record of the same device. So do the user's own files.
    """
    return output_folder(output, _superseded, last=MANIFEST)


def _superseded(folder: Path, draft: Path) -> set[str]:
    try:
        names = {MANIFEST, *read_manifest(folder).files}
    except BundleError:
        raise OutputError(f"{folder}: exists and is not a bundle, so it is left alone; choose another -o") from None
    if is_ours(folder / _REPORT):
        names.add(_REPORT)
    if not (draft / MANIFEST).exists():
        return names
    graphs = {digest[:16] for digest in read_manifest(draft).files.values()}
    for name in _files(folder, ENGINE_CACHE):
        cached = _CACHED_ENGINE.fullmatch(name)
        if cached and cached["graph"] not in graphs:
            names.add(name)
    return names | _files(draft, ENGINE_CACHE) | _files(draft, VERDICTS)


def _files(bundle: Path, part: str) -> set[str]:
    return {path.relative_to(bundle).as_posix() for path in (bundle / part).rglob("*") if path.is_file()}
