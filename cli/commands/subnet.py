"""`subnet`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

from edgewright.cli import options


@click.command()
@click.argument("detector")
@click.option("--ms", type=float, help="The most that the whole detector may take for a frame, in FP32.")
@click.option("--target", default="cpu", show_default=True, metavar="NAME", help="One that runs on this machine.")
@click.option("--size", type=options.size, metavar="WxH", help="The input.  [default: the detector's]")
@click.option("--classes", default=80, show_default=True, help="How many it will have.")
@click.option("--wide", is_flag=True, help="Choose from the network of width 1.2.")
@click.option("--weights", metavar="PATH", help="Once-for-All's elastic network, or the folder of a net.config.")
@click.option("-o", "--output", metavar="FILE", help="With --weights: the .safetensors to write, for `train`.")
@options.as_json
def subnet(as_json: bool, **arguments: Any) -> None:
    """Choose a Once-for-All backbone by its latency on this device."""
    from edgewright.cli import output
    from edgewright.export import subnets

    with output.progress() as progress:
        chosen = subnets.subnet(**arguments, progress=progress)
    if as_json:
        return options.print_json(asdict(chosen))
    click.echo(chosen.arch)
    timed = f"; {chosen.ms:.2f} ms in {chosen.engine} on {chosen.device}" if chosen.ms else ""
    click.echo(f"{chosen.parameters:,} parameters at {chosen.input}{timed}", err=True)
    if chosen.checkpoint:
        click.echo(f"{options.printable(chosen.checkpoint)} has a new head: give it to `train`", err=True)


COMMANDS = [subnet]
