"""The files that go with a Darknet model: its other half, its class names, and its tree."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path, PureWindowsPath

from edgewright.models.darknet.cfg import MAX_CHARACTERS, Section
from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.reading.rows import read_names
from edgewright.verify.datasets.reading.syntax import read_lines

# What Darknet adds to the cfg's name as it saves.
_SAVED = re.compile(r"_(final|best|last|ema|\d+)$")


def text_of(cfg: Path) -> str:
    """A cfg's text, up to one character past the limit, so that `parse` can refuse a longer one."""
    # Only comments are ever more than ASCII, and they come in any encoding.
    with cfg.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(MAX_CHARACTERS + 1)


def namesakes(path: Path, *suffixes: str) -> list[Path]:
    """The files of these kinds whose names are nearest to this one's."""
    files = _listed(path, *suffixes)
    stem = path.stem.casefold()
    for found in (
        [file for file in files if file.stem == path.stem],
        [file for file in files if file.stem.casefold() == stem],
        [file for file in files if file.stem.casefold() == _SAVED.sub("", stem)],
        [file for file in files if _SAVED.sub("", file.stem.casefold()) == stem],
    ):
        if found:
            return found
    return []


def partner(path: Path, *suffixes: str) -> Path | None:
    """Its namesake, or else the only file of these kinds in its folder."""
    found = namesakes(path, *suffixes) or _listed(path, *suffixes)
    if len(found) > 1:
        cure = f"name the right one {path.stem}.cfg" if ".cfg" in suffixes else "give the one that you mean instead"
        raise InputError(f"{_several(found)} beside it could each go with it; {cure}")
    return found[0] if found else None


def names(paths: list[Path], count: int) -> list[str] | None:
    """The class names, from the model's own .names file, or else from one beside it that has `count` names."""
    own: list[Path] = []
    for path in paths:
        own = namesakes(path, ".names")
        if own:
            break
    lists = {file: read_names(str(file)) for file in own or _listed(paths[0], ".names")}
    fitting = {tuple(found): file for file, found in lists.items() if len(found) == count}
    if own and not fitting:
        raise InputError(f"has {count} classes, but {own[0].name} lists {len(lists[own[0]])}")
    if len(fitting) > 1:
        raise InputError(
            f"{_several(list(fitting.values()))} list different classes; name the right one {paths[0].stem}.names"
        )
    # WordNet has many classes of one name.
    seen: Counter[str] = Counter()
    unique = []
    for name in next(iter(fitting), ()):
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return unique or None


def tree(cfg: Path, region: Section, count: int) -> list[int]:
    """Each class's parent. Only the name of the file counts, so that a cfg cannot point outside its folder."""
    name = PureWindowsPath(region.options["tree"]).name
    path = next((file for file in _listed(cfg, Path(name).suffix.lower()) if file.name.lower() == name.lower()), None)
    if not path:
        raise region.error(f"needs its tree, {name[:80]!r}, beside the cfg")
    parents: list[int] = []
    for number, line in read_lines(str(path)):
        match = re.fullmatch(r"\S+\s+(-1|\d{1,6})", line)
        if not match or int(match[1]) >= len(parents):
            raise InputError(f"{path.name}, line {number}: is not a name and the number of a class before it, or -1")
        parents.append(int(match[1]))
    if len(parents) != count:
        raise region.error(f"has {count} classes, but {path.name} has {len(parents)}")
    return parents


def _listed(path: Path, *suffixes: str) -> list[Path]:
    # macOS leaves a hidden twin of each file on other systems' disks.
    files = (file for file in path.parent.iterdir() if file.suffix.lower() in suffixes and file.name[:2] != "._")
    return sorted(file for file in files if file.is_file())


def _several(files: list[Path]) -> str:
    return ", ".join(file.name for file in files[:4]) + (f" and {len(files) - 4} more" if len(files) > 4 else "")
