"""The options of the commands that write reports, and the files for CI."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgewright.cli import options

if TYPE_CHECKING:
    from edgewright.verify import Report

pictures = click.option(
    "--report-pictures/--no-report-pictures", default=True, help="Whether the HTML report shows the worst pictures."
)


def _replaceable(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """Refuse a path that cannot be written now, and not after minutes of work."""
    if path:
        from edgewright.verify.report import check_replaceable

        check_replaceable(path)
    return path


_FILE = click.Path(dir_okay=False, path_type=Path)
for_ci = options.combined(
    click.option("--junit", type=_FILE, callback=_replaceable, help="Write the verdict as JUnit XML too."),
    click.option("--markdown", type=_FILE, callback=_replaceable, help="Write the verdict as a Markdown summary too."),
)


def write(report: Report, junit: Path | None, markdown: Path | None) -> None:
    """Write the files that the options of `for_ci` ask for."""
    from edgewright.verify.report import write_junit, write_markdown

    if junit:
        write_junit(report, junit)
    if markdown:
        write_markdown(report, markdown)
