"""Telling the kinds of source apart, and naming them without their passwords."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterable, Mapping, NamedTuple, Union

from edgewright.runtime.errors import InputError
from edgewright.runtime.io.media import PICTURES, VIDEOS, Video, list_media

Source = Union[str, int, "os.PathLike[str]"]
Sources = Union[Source, Iterable[Source], Mapping[str, Source]]

_URL = re.compile(r"([a-z][a-z0-9+]*)://", re.IGNORECASE)
# Cameras take passwords in the user part, the path and the query, so only the host is safe to show. Where an `@`
# comes later, a password may be posing as the host, and this does not match.
_HOST = re.compile(r"(?:[^/?#]*@)?((?:[\w.-]+|\[[0-9a-f:]+\])(?::\d+)?)(?:[/?#][^@]*)?", re.IGNORECASE)


class File(NamedTuple):
    """A picture or video on disk, with the name that its results get."""

    name: str
    path: Path

    @property
    def is_picture(self) -> bool:
        return self.path.suffix.lower() in PICTURES


class Address(NamedTuple):
    """A camera, URL or pipeline, with a name that is safe to show."""

    name: str
    kind: str
    """`camera`, `url` or `pipeline`."""
    secret: str | int
    """What OpenCV opens."""

    def __repr__(self) -> str:
        return f"Address({self.name!r})"


class Plan(NamedTuple):
    """What a stream will read."""

    files: list[File]
    addresses: list[Address]
    alone: bool
    """There is one source, and it is no folder."""

    def length(self) -> int | None:
        """About how many frames will come, where that is quick to learn."""
        if self.addresses:
            return None
        if all(file.is_picture for file in self.files):
            return len(self.files)
        if self.alone and self.files[0].path.is_file():
            return Video(self.files[0].path).length or None
        return None


def plan(sources: Sources) -> Plan:
    """Sort one or several sources into files and addresses, and give each a distinct name. Folders are listed."""
    given: list[tuple[str | None, Source]]
    if isinstance(sources, Mapping):
        given = [(str(name), source) for name, source in sources.items()]
    elif isinstance(sources, Iterable) and not isinstance(sources, str):
        given = [(None, source) for source in sources]
    else:
        given = [(None, sources)]
    if not given:
        raise InputError("no source was given")
    addresses: dict[str, Address] = {}
    paths = []
    for index, (name, source) in enumerate(given, 1):
        address = _address(source)
        if address is None:
            paths.append((name, Path(str(source))))
            continue
        name = name or address.name
        if name in addresses:
            name = f"{name} #{index}"
        addresses[name] = address._replace(name=name)
    alone = len(given) == 1 and not any(path.is_dir() for _, path in paths)
    return Plan(_files(paths), list(addresses.values()), alone)


def _address(source: Source) -> Address | None:
    """None for a file or folder."""
    if not isinstance(source, (str, int, os.PathLike)):
        raise InputError(f"a source is a path, a camera's number, a URL or a pipeline, not {type(source).__name__}")
    text = str(source)
    if not isinstance(source, int) and os.path.exists(text):
        return Address(text, "camera", text) if Path(text).is_char_device() else None
    text = text.strip()
    if text.isdecimal() and len(text) < 5:
        return Address(f"camera {text}", "camera", int(text))
    scheme = _URL.match(text)
    if scheme:
        host = _HOST.fullmatch(text, scheme.end())
        return Address(f"{scheme[0]}{host[1]}" if host else f"{scheme[1]} stream", "url", text)
    if re.match(r"[a-z]\w*(\s.*)?\s!\s", text, re.DOTALL):
        return Address(f"{text.split()[0]} pipeline", "pipeline", text)
    if text.startswith(("/dev/video", "/dev/v4l/")):  # It may yet be plugged in.
        return Address(text, "camera", text)
    if re.search(r"\w\w:/|\w:[^\\].*@|(pass|pwd|token|key)\w*=", text, re.IGNORECASE):
        raise InputError("a source is no file, URL or pipeline (it is not shown, since it may hold a password)")
    raise InputError(f"{text}: no such file or folder")


def _files(paths: list[tuple[str | None, Path]]) -> list[File]:
    """Files are named from the folder that holds them all, so that no two share a name."""
    folders = [os.path.abspath(path if path.is_dir() else path.parent) for _, path in paths]
    root = os.path.commonpath(folders) if folders else ""
    files = []
    for name, path in paths:
        if not path.is_dir():
            is_lone_video = len(paths) == 1 and path.suffix.lower() not in PICTURES
            default = str(path) if is_lone_video else Path(os.path.relpath(path, root)).as_posix()
            files.append(File(name or default, path))
            continue
        found = list_media(path, PICTURES | VIDEOS)
        if not found:
            raise InputError(f"{path}: holds no pictures or videos")
        start = Path(name or os.path.relpath(path, root))
        files += [File((start / file.relative_to(path)).as_posix(), file) for file in found]
    return files
