"""Filling a template, and saving it without replacing anyone else's file."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any, Sequence

import jinja2

from edgewright.runtime.errors import OutputError
from edgewright.runtime.io.files import check_output, output_file

# HTML, XML and Markdown all hide this.
MARK = "<!-- Written by edgewright, which may replace this file. -->"
# XML cannot hold these at all. Surrogates come from file names that are not UTF-8.
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def is_ours(path: Path) -> bool:
    """Whether this is a report that edgewright wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK.encode() in file.read(200)


def check_replaceable(path: Path) -> None:
    """Refuse, before the work, a path that `save` would refuse after it."""
    _refuse_unless_replaceable(path)
    check_output(path, _replaceable)


def save(path: Path, text: str) -> Path:
    """Write a report, in the place of nothing but an earlier one."""
    _refuse_unless_replaceable(path)
    with output_file(path, _replaceable) as draft:
        draft.write_text(_UNWRITABLE.sub("\ufffd", text), encoding="utf-8")
    return path


def _replaceable(path: Path) -> bool:
    """An empty file may go too: that is how CI services hand over a summary to fill."""
    return is_ours(path) or (path.is_file() and path.stat().st_size == 0)


def _refuse_unless_replaceable(path: Path) -> None:
    if path.exists() and not _replaceable(path):
        raise OutputError(f"{path}: edgewright did not write it, and will not replace it")


def render(template: str, **values: Any) -> str:
    """Fill one of the files in `templates/`. All but Markdown are escaped as HTML."""
    return _environment().get_template(template).render(mark=MARK, **values)


def number(value: float | None, digits: int = 2, sign: str = "") -> str:
    """A figure as text: a dash for None, and never a negative zero. A `sign` of "+" marks positive ones too."""
    if value is None:
        return "–"
    return f"{value:{sign},.{digits}f}" if round(value, digits) else f"{0:.{digits}f}"


def bounded(value: float | None, bounds: Sequence[float] | None) -> str:
    """A figure with its bounds, as in "0.31 (0.10 to 0.52)", or a dash if it has none."""
    return f"{number(value)} ({number(bounds[0])} to {number(bounds[1])})" if bounds else "–"


def _markdown(text: object) -> str:
    """On one line, and inert: as an entity, a character starts no markup, link or mention."""
    return re.sub(r"[\\`*_\[\]<>|&!#~$@]|:(?=\S)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", " ".join(str(text).split()))


@functools.lru_cache(maxsize=None)
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(disabled_extensions=["md"], default=True),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(number=number, bounded=bounded, md=_markdown)
    return environment
