"""The `edgewright` command. Each command parses, calls one function and prints.

Everything heavy is imported inside a command, so that `--help` is quick and a device needs no export packages.
"""

from __future__ import annotations

import io
import signal
import sys
from typing import Any

import click

from edgewright.cli import commands
from edgewright.cli.options import printable

BAD_INPUT, INTERRUPTED = 2, 130


class _Group(click.Group):
    """Turns the errors that a user can mend into one line and an exit status."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            context.exit(INTERRUPTED)
        except Exception as error:
            # Importing the class would import OpenCV, whose absence may be the very error, so the name is compared.
            ours = type(error).__module__ == "edgewright.runtime.errors"
            if not ours and not (isinstance(error, OSError) and error.filename):
                raise
            click.echo(f"Error: {printable(' '.join(str(error).splitlines()))}", err=True)
            context.exit(BAD_INPUT)


@click.group(cls=_Group, commands=commands.ALL, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="edgewright")
def command() -> None:
    """Take an object detector to an edge device: a fast engine, and a verdict on its accuracy.

    Exit status: 0 done or pass, 1 fail, 2 bad usage or input, 3 inconclusive.
    """


def main() -> None:
    """The entry point of the `edgewright` command."""
    for stream in (sys.stdout, sys.stderr):
        # A class name may have letters that the locale's encoding lacks.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Unwind as on Ctrl-C, so that no half-written folder is left.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    command(prog_name="edgewright")
