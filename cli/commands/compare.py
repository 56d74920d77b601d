"""`compare`."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgewright.cli import options

if TYPE_CHECKING:
    from edgewright.verify.comparing.standings import Standings


@click.command()
@click.argument("entries", nargs=-1, required=True, metavar="ARCH|MODEL|BUNDLE...")
@click.option("--data", required=True, metavar="PATH", help="Labelled pictures to score on, and to train on.")
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder for the report, runs and bundles.")
@options.split
@click.option("--target", metavar="NAME[:VERSION]", help="See `list`.  [default: cpu, or a bundle's own]")
@click.option("--calib", metavar="PATH", help="Pictures for INT8.  [default: the training split]")
@click.option("--precision", type=options.choice("auto", "int8", "fp16", "fp32"), default="auto", show_default=True)
@click.option("--max-drop", default=1.0, show_default=True, metavar="POINTS", help="The mAP that INT8 may lose.")
@click.option("--epochs", type=int, help="For each architecture.  [default: as in `train`]")
@click.option("--minutes", type=float, help="A time budget for training each architecture.")
@click.option("--size", type=int, metavar="PIXELS", help="The longer side to train at.  [default: each detector's]")
@click.option("--pretrained/--no-pretrained", default=True, help="Use the backbones' published weights.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.as_json
def compare(as_json: bool, entries: tuple[str, ...], **arguments: Any) -> None:
    """Rank detectors by mAP and FPS on this device. Run it again to resume."""
    from edgewright.cli import output
    from edgewright.runtime.bundle.manifest import MANIFEST
    from edgewright.verify.comparing import compare_bundles

    def log(line: str) -> None:
        click.echo(options.printable(line), err=True)

    with output.progress() as progress:
        # A device has no export packages, and bundles need none.
        if all(Path(entry, MANIFEST).is_file() for entry in entries):
            needed = {name: arguments[name] for name in ("data", "output", "split", "target")}
            standings = compare_bundles(entries, **needed, progress=progress, log=log)
        else:
            from edgewright import export

            standings = export.compare(entries, **arguments, progress=progress, log=log)
    if as_json:
        options.print_json(asdict(standings))
    else:
        _print(standings)
    sys.exit(1 if any(entry.error for entry in standings.entries) else 0)


def _print(standings: Standings) -> None:
    from edgewright.cli import output
    from edgewright.verify.comparing.standings import COLUMNS

    if standings.finished:
        output.table(["", *COLUMNS], (["*" if e.unbeaten else "", *e.cells()] for e in standings.finished))
    if any(entry.unbeaten for entry in standings.entries):
        options.say("* no other is both more accurate and faster")
    for entry in standings.entries:
        if entry.error:
            options.say(f"{entry.name} failed: {entry.error}")
    for note in standings.notes:
        options.say(note)
    options.say(f"report: {standings.page}")
    pictures = f"{standings.pictures} pictures"
    options.say(f"{pictures}, {standings.device}" if standings.device else pictures)


COMMANDS = [compare]
