"""Parsing text, JSON, XML and YAML that came from anywhere, within limits."""

from __future__ import annotations

import gc
import json
import os
import re
from contextlib import contextmanager
from typing import IO, Any, Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import yaml

from edgewright.runtime.errors import InputError, gist

_MIB = 2**20
_MAX_DEPTH, _MAX_YAML_VALUES = 64, 1_000_000
_GLANCE = 2**16


@contextmanager
def opened(path: str, limit_mib: int, binary: bool = False) -> Iterator[IO[Any]]:
    """Open a file of at most `limit_mib` MiB. What goes wrong in reading it becomes an error that names it."""
    try:
        if os.path.getsize(path) > limit_mib * _MIB:
            raise InputError(f"{path}: larger than the limit of {limit_mib:,} MiB")
        with open(path, "rb") if binary else open(path, encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that is free") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def glance(path: str, end: bool = False) -> str:
    """The ASCII in a file's start, and in its `end`: enough to tell what it is."""
    with opened(path, 2**20, binary=True) as file:
        data = file.read(_GLANCE)
        if end:
            file.seek(max(len(data), os.path.getsize(path) - _GLANCE))
            data += file.read()
    return data.replace(b"\0", b"").decode("ascii", "ignore")


def read_lines(path: str) -> list[tuple[int, str]]:
    """A text file's lines with their numbers, without blank lines and comments."""
    with opened(path, 256) as file:
        lines = [(index, line.strip()) for index, line in enumerate(file, 1)]
    return [(index, line) for index, line in lines if line and not line.startswith("# ")]


def read_json(path: str) -> Any:
    """Parse a JSON file of up to 1 GiB."""
    with opened(path, 1024, binary=True) as file:
        # Looking for cycles among millions of new objects, which have none, takes as long as parsing them.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return json.load(file)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not valid JSON ({gist(error)})") from None
        finally:
            if collecting:
                gc.enable()


def json_keys(path: str) -> set[str]:
    """The keys, at any depth, near the start and the end of a JSON file. It is not parsed."""
    return set(re.findall(r'"(\w+)"\s*:', glance(path, end=True)))


def read_xml(path: str) -> Element:
    """Parse an XML file of up to 512 MiB, and return its root. Entity declarations are refused."""

    def refuse(*_: Any) -> None:
        raise InputError(f"{path}: declares XML entities, which can expand without limit and are not read")

    tree = TreeBuilder()
    parser = expat.ParserCreate()
    # Default attributes would be another way to make a small file large.
    parser.specified_attributes = parser.buffer_text = True
    parser.StartElementHandler = tree.start
    parser.EndElementHandler = tree.end
    parser.CharacterDataHandler = tree.data
    parser.EntityDeclHandler = refuse
    with opened(path, 512, binary=True) as file:
        try:
            parser.Parse(file.read().lstrip(), True)
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise InputError(f"{path}: not valid XML ({gist(error)})") from None
    return tree.close()


def xml_root(path: str) -> str:
    """The name of the outermost element."""
    match = re.search(r"<(?:!DOCTYPE\s+)?([A-Za-z][\w.-]*)", re.sub(r"(?s)<!--.*?(-->|$)", "", glance(path)))
    return match[1] if match else ""


def read_yaml(path: str) -> Any:
    """Parse a YAML file of up to 2 MiB.

    Every value is text, so that classes such as `no` and `007` keep their names.
    """
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    with opened(path, 2, binary=True) as file:
        data = file.read()
    try:
        _check_extent(path, yaml.parse(data, loader))
        return yaml.load(data, loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML ({gist(error)})") from None


def _check_extent(path: str, events: Iterator[Any]) -> None:
    """Refuse YAML that is too deep, or that would be too large with every alias written out."""
    total = 0
    sizes = {}
    started = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            started.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = started.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if total > _MAX_YAML_VALUES:
            raise InputError(f"{path}: its YAML aliases expand to more than the limit of {_MAX_YAML_VALUES:,} values")
        if len(started) > _MAX_DEPTH:
            raise InputError(f"{path}: nested deeper than the limit of {_MAX_DEPTH} levels")


def number(value: Any) -> float:
    """A value as a float. It may have a decimal comma, which tools that follow their user's locale write."""
    try:
        return float(value)
    except (TypeError, ValueError):
        text = str(value).strip()[:40]
    if re.fullmatch(r"-?[1-9]\d?,\d{3}", text) and text != "1,000":
        raise ValueError(f"{text!r} may have a decimal comma or a thousands separator; write it without")
    if not re.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?", text):
        raise ValueError(f"{text!r} is not a number" if value else "a number is missing")
    return float(text.replace(",", "."))


def flag(value: Any) -> bool:
    """A label's yes or no, written as a word or as a number."""
    text = str(value).strip().lower()
    if text in ("true", "yes"):
        return True
    if text in ("", "none", "false", "no", "unspecified"):
        return False
    return number(text) > 0
