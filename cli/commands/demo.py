"""`demo`."""

from __future__ import annotations

import sys

import click

from edgewright.cli import options


@click.command()
@click.option("-o", "--output", "folder", default="edgewright-demo", show_default=True, metavar="DIR")
@click.option("--retrain", is_flag=True, help="Train the demo's detector anew first. This needs the [train] extra.")
@options.as_json
def demo(folder: str, retrain: bool, as_json: bool) -> None:
    """Convert and judge a small detector on synthetic pictures. Nothing is downloaded."""
    from edgewright.cli import output
    from edgewright.export.demo import demo as run
    from edgewright.runtime.bundle.result import plain

    with output.progress() as progress:
        result = run(folder, retrain, progress)
    if as_json:
        facts = plain(result)
        options.print_json({**facts.pop("report"), **facts})
    else:
        output.report(result.report, False)
        click.echo(f"speed-up: {result.speed_up:.1f}× the float model's {result.float_fps:.0f} FPS")
        click.echo(f"annotated picture: {result.picture} (the pictures are synthetic)")
    sys.exit(options.exit_status([result.report.targets[0].verdict]))


COMMANDS = [demo]
