"""Publishing files and folders: whole or not at all, and never at the cost of a file that someone else wrote.

Work is done in a hidden draft on the destination's own file system. A folder that exists is filled and never
replaced, so it may be a mount point, a link or the working directory.
"""

from __future__ import annotations

import errno
import hashlib
import itertools
import os
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Callable, Collection, Iterator

from edgewright.runtime.errors import OutputError
from edgewright.runtime.io.drafts import PREFIX, Workspace, remove_abandoned
from edgewright.runtime.io.moving import finish_interrupted, flush, move, publish

Replaceable = Callable[[Path], bool]
"""Whether a file that exists is an earlier output, which may be replaced."""
Superseded = Callable[[Path, Path], Collection[str]]
"""Given a folder that is not empty and a draft, the folder's files that the draft takes the place of.

It raises `OutputError` if the folder is not an earlier output.
"""

_INSIDE = f"{PREFIX}here"


def is_empty(folder: Path) -> bool:
    """Whether a path is free, or a folder with nothing but what a new volume has and hidden files."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(name.startswith(".") or name == "lost+found" for name in os.listdir(folder))


def taken(path: Path) -> OutputError:
    """The error for a destination that holds something else."""
    return OutputError(f"{path}: exists, so it is left alone; choose another -o")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Make the error for a full disk name `path`. Python's own names no file, or a draft."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise _unwritable(path, error) from None
        raise


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` if the block completes.

    This is for files that only edgewright keeps, such as records and caches. A path from the user is `output_file`'s.
    """
    with _workspace(path.parent / f"{PREFIX}{uuid.uuid4().hex[:12]}", path) as workspace:
        draft = workspace.draft / path.name
        yield draft
        with _writing(path):
            flush(draft)
            move(draft, path)


@contextmanager
def output_file(path: Path, replaceable: Replaceable | None = None, checked: bool = False) -> Iterator[Path]:
    """Yield a path to write, which becomes the file that the user asked for if the block completes.

    A path that is taken or cannot be written is refused at once. If it is taken in the meantime, the work is saved
    under another name, which the error gives. So it is if the path was `checked` with `check_output` before the work.
    """
    target = _resolved(path) if checked else _check_free(path, replaceable)
    with _workspace(_beside(target), path) as workspace:
        draft = workspace.draft / path.name
        yield draft
        with _writing(path):
            flush(draft)
        try:
            _check_free(path, replaceable)
            move(draft, target)
        except OSError as error:
            raise _set_aside(draft, target, path, error) from None


def check_output(path: Path, replaceable: Replaceable | None = None) -> None:
    """Refuse now, before the work, a file that `output_file` would refuse after it."""
    with _workspace(_beside(_check_free(path, replaceable)), path):
        pass


@contextmanager
def output_folder(path: Path, superseded: Superseded | None = None, last: str | None = None) -> Iterator[Path]:
    """Yield a folder to fill. If the block completes, its files are moved into `path`.

    `path` has to be new or empty, unless `superseded` accepts it. Files that it does not name always stay. If one is in
    the way, the work is saved in another folder, which the error gives. The file called `last` is moved last.
    """
    target = _resolved(path)

    def replaced(draft: Path) -> Collection[str]:
        return set(superseded(path, draft) if superseded and not is_empty(target) else ())

    with _folder_workspace(path, last) as workspace:
        if not superseded and not is_empty(target):
            raise taken(path)
        replaced(workspace.draft)
        yield workspace.draft
        try:
            publish(workspace, target, replaced(workspace.draft), last)
        except OSError as error:
            if workspace.journal.exists():
                raise OutputError(f"{_unwritable(path, error)}; the rest is in {workspace.draft}") from None
            # Beside a mount point it could be lost with its container.
            place = target / "unpublished" if workspace.folder.parent == target else target
            raise _set_aside(workspace.draft, place, path, error) from None


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other runs out of a folder that is filled file by file. It is made, and removed if it stays empty."""
    target = _resolved(path)
    is_new = not target.exists()
    if not (is_new or target.is_dir()):
        raise OutputError(f"{path}: is not a folder, so it is left alone; choose another -o")
    try:
        with closing(_take(target / _INSIDE, path)):
            yield
    finally:
        if is_new:
            with suppress(OSError):
                target.rmdir()


def is_being_published(folder: Path) -> bool:
    """Whether the folder holds part of an old output and part of a new one."""
    return any(folder.glob(f"{_INSIDE}/*.json"))


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _beside(target: Path) -> Path:
    """The same for every run, so that a second run to one destination finds the first's lock."""
    return target.parent / f"{PREFIX}{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}"


def _check_free(path: Path, replaceable: Replaceable | None) -> Path:
    """Where the file goes, once links are followed."""
    target = _resolved(path)
    if (path.exists() or target.is_symlink()) and not (replaceable and target.is_file() and replaceable(target)):
        raise taken(path)
    return target


def _unwritable(path: Path, error: OSError) -> OutputError:
    if isinstance(error, OutputError):
        return error
    unwritable = OutputError(f"{path}: cannot be written ({error.strerror})")
    unwritable.strerror = error.strerror
    return unwritable


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unwritable(path, error) from None


def _take(folder: Path, shown: Path) -> Workspace:
    with _writing(shown):
        with suppress(FileExistsError):  # A file in the way gives a plainer error at the next step.
            folder.parent.mkdir(parents=True)
        remove_abandoned(folder.parent)
        workspace = Workspace.take(folder)
    if workspace is None:
        raise OutputError(f"{shown}: another run is writing there; wait for it, or choose another -o")
    return workspace


@contextmanager
def _workspace(folder: Path, shown: Path) -> Iterator[Workspace]:
    with closing(_take(folder, shown)) as workspace, naming(shown):
        with _writing(shown):
            workspace.clear()
            workspace.draft.mkdir()
        yield workspace


@contextmanager
def _folder_workspace(path: Path, last: str | None) -> Iterator[Workspace]:
    """Inside a folder that exists. A new folder is drafted beside its place, so that it appears whole."""
    target = _resolved(path)
    if os.path.lexists(target) and not target.is_dir():
        raise taken(path)
    remove_abandoned(target.parent)
    for folder in (_beside(target), target / _INSIDE):
        if folder.is_dir():
            with closing(_take(folder, path)) as left, _writing(path):
                if left.journal.exists():
                    finish_interrupted(left, target, last)
    with _workspace(target / _INSIDE if target.exists() else _beside(target), path) as workspace:
        yield workspace


def _set_aside(draft: Path, near: Path, shown: Path, error: OSError) -> OutputError:
    """Save finished work that cannot go where it was meant to, and say where it is."""
    names = (near.with_name(f"{near.stem}-{number}{near.suffix}") for number in itertools.count(2))
    place = next(name for name in names if not os.path.lexists(name))
    try:
        draft.rename(place)
    except OSError:
        return _unwritable(shown, error)
    return OutputError(f"{_unwritable(shown, error)}. This run's work is in {place}")
