"""Hidden folders for unfinished work. A run locks its own, so that a later run can tell which were left by a crash."""

from __future__ import annotations

import errno
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

PREFIX = ".edgewright-draft-"
_LOCK = "lock"
# A run that looks for abandoned drafts holds each lock for a moment.
_TRIES, _PAUSE = 20, 0.01


class Workspace:
    """A locked folder. The system frees the lock when the process ends, however it ends."""

    def __init__(self, folder: Path, descriptor: int) -> None:
        self.folder = folder
        self._descriptor = descriptor
        self.draft = folder / "new"
        self.journal = folder / "replaces.json"
        """Exists only while a finished draft is being moved into place."""

    @classmethod
    def take(cls, folder: Path, tries: int = _TRIES) -> Workspace | None:
        """Make the folder, or take over an abandoned one. None if a live run has it."""
        for attempt in range(tries):
            if attempt:
                time.sleep(_PAUSE)
            try:
                folder.mkdir()
                is_new = True
            except FileExistsError:
                is_new = False
            if folder.is_symlink():
                return None
            try:
                descriptor = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
            except FileNotFoundError:  # Its owner has just removed it.
                continue
            with suppress(FileNotFoundError):
                # An owner that is leaving deletes the file first, and a lock on a deleted file means nothing.
                if _lock(descriptor, is_new) and os.path.samestat(os.fstat(descriptor), os.stat(folder / _LOCK)):
                    return cls(folder, descriptor)
            os.close(descriptor)
        return None

    def clear(self) -> None:
        """Delete the draft."""
        self.journal.unlink(missing_ok=True)
        shutil.rmtree(self.draft, ignore_errors=True)

    def close(self) -> None:
        """Remove the folder, unless a finished draft in it has yet to be moved into place."""
        if not self.journal.exists():
            shutil.rmtree(self.draft, ignore_errors=True)
        with suppress(OSError):
            (self.folder / _LOCK).unlink()
        os.close(self._descriptor)
        with suppress(OSError):
            if sys.platform == "win32":  # There a file can be deleted only once nobody has it open.
                (self.folder / _LOCK).unlink()
            self.folder.rmdir()


def remove_abandoned(folder: Path) -> None:
    """Delete the drafts that killed runs left in a folder."""
    with suppress(OSError):
        for path in list(folder.glob(f"{PREFIX}*")):
            with suppress(OSError):
                if workspace := Workspace.take(path, tries=1):
                    workspace.close()


def _lock(descriptor: int, is_new: bool) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Some network file systems have no locks. There a folder belongs to the run that made it.
        return is_new and error.errno not in (errno.EWOULDBLOCK, errno.EACCES)
    return True
