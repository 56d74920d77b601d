"""`convert`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from edgewright.cli import options, reports


@click.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="BUNDLE", help="The folder to write.")
@click.option("--calib", metavar="PATH", help="Pictures or a video from the real site. No labels are needed.")
@click.option("--data", metavar="PATH", help="Pictures for the verdict, best with labels.")
@options.split
@click.option("--target", "targets", multiple=True, metavar="NAME[:VERSION]", help="See `list`.  [default: cpu]")
@click.option("--precision", type=options.choice("auto", "int8", "fp16", "fp32"), default="auto", show_default=True)
@click.option("--max-drop", default=1.0, show_default=True, metavar="POINTS", help="The mAP that may be lost.")
@click.option("--tune", default=0.0, metavar="MINUTES", help="Fine-tune INT8 that did not pass. Needs [train].")
@click.option("--min-fps", type=float, help="Lower the resolution if need be, to reach this rate.")
@click.option("--frame", type=options.size, metavar="WxH", help="The camera's frame size, if it is fixed.")
@click.option("--classes", type=options.words, metavar="A,B", help="Keep only these classes.")
@click.option("--carry", is_flag=True, help="Put the verdict's pictures in the bundle, for `verify` on the device.")
@click.option("--handover", "handovers", multiple=True, type=options.choice("triton", "deepstream", "dla"))
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.spec
@reports.pictures
@reports.for_ci
@options.as_json
def convert(as_json: bool, junit: Path | None, markdown: Path | None, **arguments: Any) -> None:
    """Turn a detector into a bundle: optimised, quantised, timed and judged."""
    from edgewright import export
    from edgewright.cli import output

    overrides = export.Overrides(**{name: arguments.pop(name) for name in options.SPEC_FIELDS})
    with output.progress() as progress:
        report = export.convert(**arguments, overrides=overrides, progress=progress)
    output.report(report, as_json)
    reports.write(report, junit, markdown)
    sys.exit(options.exit_status(result.verdict for result in report.targets))


COMMANDS = [convert]
