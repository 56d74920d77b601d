"""Builds on disk, in the user's own cache folder. They hold machine code, so they never come from anywhere else."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import llvmlite

from edgewright.compiler.cpus import Cpu
from edgewright.compiler.running.build import Build, Call, Map, Results
from edgewright.compiler.running.memory import allocate

MAX_BYTES = 512 << 20
"""Past this, the builds that were used longest ago are deleted."""
_SUFFIX = ".build"


def path_for(program: bytes, cpu: Cpu) -> Path:
    """Another program, CPU, llvmlite or compiler gives another name."""
    digest = hashlib.sha256(repr((cpu, llvmlite.__version__, _own_source())).encode())
    digest.update(program)
    root = os.environ.get("XDG_CACHE_HOME", "")
    folder = Path(root if os.path.isabs(root) else os.path.expanduser("~/.cache"), "edgewright", "native")
    return folder / (digest.hexdigest()[:40] + _SUFFIX)


@functools.lru_cache(None)
def _own_source() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py*"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if "__pycache__" not in file.parts)).hexdigest()


def fetch(path: Path) -> Build | None:
    """What `store` wrote there, if it is whole and nobody else could have written it."""
    # Opening a pipe would never return.
    with suppress(OSError, ValueError), open(path, "rb", opener=_open_at_once) as file:
        status = os.fstat(file.fileno())
        if not path.is_absolute() or not _is_private(status):
            return None
        checksum, description = file.read(32), file.readline()
        code_size, constants_size, *fields = _fields(description)
        if 32 + len(description) + code_size + constants_size != status.st_size or min(code_size, constants_size) < 0:
            return None
        code, constants = file.read(code_size), allocate(constants_size)
        file.readinto(constants.data)
        if _checksum(path, description, code, constants.data) != checksum:
            return None
        with suppress(OSError):
            os.utime(path)
        functions, tasks, arena, scratch, image, border, outputs, results = fields
        calls = [[Call(*call) for call in task] for task in tasks]
        maps = {name: Map(*place) for name, place in outputs.items()}
        results = Results(*results) if results else None
        return Build(code, constants, functions, calls, arena, scratch, Map(*image), border, maps, results)
    return None


def store(path: Path, build: Build) -> None:
    """With nowhere to write, the next process builds again."""
    description = json.dumps([len(build.code), len(build.constants), *build[2:]]).encode() + b"\n"
    pieces = (description, build.code, build.constants.data)
    if not path.is_absolute():
        return
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(_SUFFIX, "draft-", path.parent)
        try:
            with open(handle, "wb") as file:
                file.writelines([_checksum(path, *pieces), *pieces])
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        _trim(path.parent)


def _fields(description: bytes) -> list:
    fields = json.loads(description)
    if not isinstance(fields, list) or not all(isinstance(size, int) for size in fields[:2]):
        raise ValueError("not the description of a build")
    return fields


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _is_private(status: os.stat_result) -> bool:
    is_mine = not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
    return is_mine and stat.S_ISREG(status.st_mode)


def _checksum(path: Path, *pieces: bytes | memoryview) -> bytes:
    """It covers the name, so that one build cannot pass for another."""
    digest = hashlib.sha256(path.name.encode())
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def _trim(folder: Path) -> None:
    total = 0
    newest_first = sorted(((file.stat(), file) for file in folder.glob(f"*{_SUFFIX}")), key=lambda x: -x[0].st_mtime)
    for status, file in newest_first:
        if total > MAX_BYTES:
            file.unlink()
        total += status.st_size
