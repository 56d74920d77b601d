"""Text files with a box on each line, and the lists of class names that go with them."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.reading.syntax import read_lines, read_yaml
from edgewright.verify.datasets.reading.tree import nearby, stem

YAML = r"data(set)?\.ya?ml"
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


def cells(line: str) -> list[str]:
    """Split a line at spaces, tabs or semicolons. A comma parts cells only if nothing else does: it may be decimal."""
    found = [cell.strip("\"'").rstrip(",") for cell in re.split(r"[\s;]+", line)]
    if len(found) < 5:
        found = re.split(r"[\s,]+", line.replace('"', "").replace(";", " "))
    return [cell for cell in found if cell]


def is_number(text: str) -> bool:
    """Whether a cell is a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(text) is not None


def read_names(path: str) -> list[str]:
    """The class names in a text file with one on each line, or in the `names` of a YAML file."""
    if not path.lower().endswith((".yaml", ".yml")):
        listed = [line for _, line in read_lines(path)]
        if not listed:
            raise InputError(f"{path}: lists no class names")
        return listed
    config = read_yaml(path)
    names = config.get("names") if isinstance(config, dict) else None
    if isinstance(names, dict) and all(index.isdecimal() and len(index) < 6 for index in names):
        numbered = {int(index): name for index, name in names.items()}
        names = [numbered.get(index, f"class{index}") for index in range(max(numbered, default=-1) + 1)]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{path}: its `names` must be a list of class names, or a mapping from numbers to them")
    if config.get("nc") and config["nc"] not in (str(len(names)), str(len(config["names"]))):
        raise InputError(f"{path}: has {len(names)} names, but its `nc` says otherwise")
    return names


def read_darknet(path: str) -> dict[str, str]:
    """The `name = value` lines of a Darknet `.data` file."""
    pairs = (line.partition("=") for _, line in read_lines(path))
    return {name.strip(): value.strip(" \t\"'") for name, _, value in pairs}


def names_file(folder: str, levels: int = 2) -> str | None:
    """The nearest list of classes in a folder or those above it. Of several, a `.data` file may name one."""
    found = nearby(folder, rf".*\.names|_darknet\.labels|(classes|labels|names|labelmap)\.txt|{YAML}", levels)
    found = [file for file in found if os.path.dirname(file) == os.path.dirname(found[0])]
    lists: dict[tuple[str, ...], str] = {}
    if len(found) > 1:
        named = {stem(read_darknet(file).get("names", "")) for file in nearby(os.path.dirname(found[0]), r".*\.data")}
        for file in [file for file in found if os.path.basename(file) in named] or found:
            with suppress(InputError):
                lists.setdefault(tuple(read_names(file)), file)
    if len(lists) > 1:
        raise InputError(f"{' and '.join(lists.values())} list different classes; keep only the one that applies")
    return next(iter(lists.values() or found), None)
