"""Built engines on disk. Each is a bare file with its checksum beside it, since engines run damaged weights unaware."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from pathlib import Path

from edgewright.runtime.io.files import new_file


def fetch(path: Path | None) -> bytes | None:
    """What `store` wrote there, if it is whole."""
    if path is None:
        return None
    with suppress(OSError):
        # A link could lead anywhere, and a pipe would never end.
        if all(file.is_file() and not file.is_symlink() for file in (path, _checksum(path))):
            data = path.read_bytes()
            if _checksum(path).read_bytes() == _digest(data):
                return data
    return None


def store(path: Path | None, data: bytes) -> None:
    """Cache an engine, if the folder can be written. If two processes do so at once, at worst it is built again."""
    if path:
        with suppress(OSError), new_file(_checksum(path)) as checksum, new_file(path) as draft:
            draft.write_bytes(data)
            checksum.write_bytes(_digest(data))


def _checksum(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
