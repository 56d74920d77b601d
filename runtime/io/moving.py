"""Moving a finished draft into place. A journal lets a later run complete the moves of one that was killed."""

from __future__ import annotations

import errno
import itertools
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Collection

from edgewright.runtime.errors import OutputError
from edgewright.runtime.io.containment import is_inside
from edgewright.runtime.io.drafts import Workspace


def finish_interrupted(workspace: Workspace, target: Path, last: str | None) -> None:
    """Complete the moves of a run that was killed between two of them, and delete its draft."""
    with suppress(ValueError, TypeError, KeyError, OutputError):
        if not workspace.draft.is_symlink():
            _follow_journal(workspace, target, last)
    workspace.clear()


def publish(workspace: Workspace, target: Path, replaced: Collection[str], last: str | None) -> None:
    """Move a draft's files into `target`, with `last` at the end. Only files named in `replaced` are lost."""
    draft = workspace.draft
    if not os.path.lexists(target):
        draft.rename(target)
        return
    names = _files(draft)
    for name in names:
        _check_clear(target, name, name in replaced)
        if replaced:
            flush(draft / name)
    journal = {"replace": sorted(names & set(replaced)), "remove": sorted(set(replaced) - names)}
    workspace.journal.write_text(json.dumps(journal), encoding="utf-8")
    try:
        _follow_journal(workspace, target, last)
    except (KeyboardInterrupt, SystemExit):
        if workspace.journal.exists():
            _follow_journal(workspace, target, last)
        raise


def _follow_journal(workspace: Workspace, target: Path, last: str | None) -> None:
    """Move a finished draft's files into a folder. After an interruption, another call completes it."""
    journal = json.loads(workspace.journal.read_bytes())
    replace = set(journal["replace"])
    for name in sorted(_files(workspace.draft), key=lambda name: name == last):
        _check_clear(target, name, name in replace)
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        move(workspace.draft / name, target / name)
    for name in journal["remove"]:
        _remove(target, name)
    workspace.journal.unlink()


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()}


def _check_clear(target: Path, name: str, may_replace: bool) -> None:
    path = target / name
    if os.path.lexists(path) and (not may_replace or path.is_dir()):
        raise OutputError(f"{path}: edgewright did not write it, so it is left alone")
    parent = next(parent for parent in path.parents if os.path.lexists(parent))
    if not (parent.is_dir() and is_inside(parent / "_", target) and os.access(parent, os.W_OK)):
        raise OutputError(f"{parent}: is not a folder inside the output that can be written")


def _remove(target: Path, name: str) -> None:
    """Delete a file, and the folders that this leaves empty."""
    path = target / name
    if not is_inside(path.parent / "_", target) or path.is_dir():
        return
    with suppress(OSError):
        path.unlink()
        for parent in itertools.takewhile(lambda parent: parent != target, path.parents):
            parent.rmdir()


def flush(path: Path) -> None:
    """Write a file to the disk now. Otherwise a power cut could leave its new name without its bytes."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def move(draft: Path, path: Path) -> None:
    """Rename a file over another, or copy it where a mount point prevents that."""
    try:
        os.replace(draft, path)
    except OSError as error:
        # The file is itself a mount point, or its folder is.
        if error.errno not in (errno.EBUSY, errno.EXDEV) or path.is_symlink():
            raise
        shutil.copyfile(draft, path)
        draft.unlink()
