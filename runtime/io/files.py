"""Publishing files and folders: whole or not at all, and never at the cost of a file that someone else wrote.

Work is done in a hidden draft on the destination's own file system. A folder that exists is filled and never
replaced, so it may be a mount point, a link or the working directory.
"""

from __future__ import annotations

import errno
import hashlib
import itertools
import json
import os
import shutil
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Callable, Collection, Iterator

from edgewright.runtime.errors import OutputError
from edgewright.runtime.io.containment import is_inside
from edgewright.runtime.io.drafts import PREFIX, Workspace, remove_abandoned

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
    """Python's error for a full disk names no file, or a draft. Make it name `path`."""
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
            _flush(draft)
            _move(draft, path)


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
            _flush(draft)
        try:
            _check_free(path, replaceable)
            _move(draft, target)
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
            _publish(workspace, target, replaced(workspace.draft), last)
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
                    _finish_interrupted(left, target, last)
    with _workspace(target / _INSIDE if target.exists() else _beside(target), path) as workspace:
        yield workspace


def _finish_interrupted(workspace: Workspace, target: Path, last: str | None) -> None:
    """A run was killed between two of its moves, so the folder is neither its old self nor the new one."""
    with suppress(ValueError, TypeError, KeyError, OutputError):
        if not workspace.draft.is_symlink():
            _follow_journal(workspace, target, last)
    workspace.clear()


def _publish(workspace: Workspace, target: Path, replaced: Collection[str], last: str | None) -> None:
    draft = workspace.draft
    if not os.path.lexists(target):
        draft.rename(target)
        return
    names = _files(draft)
    for name in names:
        _check_clear(target, name, name in replaced)
        if replaced:
            _flush(draft / name)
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
        _move(workspace.draft / name, target / name)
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


def _flush(path: Path) -> None:
    """Devices lose power. Without this, a file's new name can reach the disk before its bytes do."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _move(draft: Path, path: Path) -> None:
    try:
        os.replace(draft, path)
    except OSError as error:
        # The file is itself a mount point, or its folder is.
        if error.errno not in (errno.EBUSY, errno.EXDEV) or path.is_symlink():
            raise
        shutil.copyfile(draft, path)
        draft.unlink()


def _set_aside(draft: Path, near: Path, shown: Path, error: OSError) -> OutputError:
    """Save finished work that cannot go where it was meant to, and say where it is."""
    names = (near.with_name(f"{near.stem}-{number}{near.suffix}") for number in itertools.count(2))
    place = next(name for name in names if not os.path.lexists(name))
    try:
        draft.rename(place)
    except OSError:
        return _unwritable(shown, error)
    return OutputError(f"{_unwritable(shown, error)}. This run's work is in {place}")
