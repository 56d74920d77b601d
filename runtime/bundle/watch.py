"""Noticing that a bundle's folder has changed."""

from __future__ import annotations

import logging
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Callable, TypeVar

from edgewright.runtime.bundle.folder import VERDICTS
from edgewright.runtime.bundle.manifest import MANIFEST, read_manifest
from edgewright.runtime.errors import BundleError, EdgewrightError, gist
from edgewright.runtime.io.files import is_being_published

INTERVAL = 1.0
_TRIES, _PAUSE = 20, 0.1

T = TypeVar("T")

_log = logging.getLogger("edgewright")


def stamp(folder: Path) -> list[object]:
    """Changes when any file that a `Detector` reads does, and not when an engine is cached."""
    paths = [folder / MANIFEST]
    marks: list[object] = []
    with suppress(EdgewrightError, OSError):
        paths += sorted(folder.glob(f"{VERDICTS}/[!.]*.json"))
        paths += [folder / name for name in read_manifest(folder).files]
    for path in paths:
        with suppress(OSError, ValueError):
            status = path.stat()
            marks.append((path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return marks


def one_version(folder: Path, load: Callable[[], T]) -> T:
    """Call `load`, and call it again if it failed because the bundle was being replaced meanwhile.

    Every file is checked against the manifest's hash as it is read, so a mix of two versions is always an error.
    """
    for _ in range(_TRIES):
        before = stamp(folder)
        try:
            return load()
        except BundleError:
            if not is_being_published(folder) and stamp(folder) == before:
                raise
        time.sleep(_PAUSE)
    return load()


def watch(
    folder: Callable[[], Path],
    tried: list[object],
    reload: weakref.WeakMethod[Callable[[], None]],
    stop: threading.Event,
) -> None:
    """Reload whenever the folder differs from what was last `tried`, and has been still for a moment."""
    last = tried
    while not stop.wait(INTERVAL):
        now = stamp(folder())
        if now == last != tried:
            tried = now
            try:
                (reload() or stop.set)()
            except Exception as error:  # Whatever is wrong with one update, the next must still be seen.
                _log.warning("The bundle was not updated, and the old one stays in use: %s", gist(error))
        last = now
