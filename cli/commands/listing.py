"""`list` and `verdicts`."""

from __future__ import annotations

from typing import Any

import click

from edgewright.cli import options


@click.command(name="list")
@options.as_json
def listing(as_json: bool) -> None:
    """Show the targets, and the detectors and backbones that `train` takes."""
    from edgewright.cli import output
    from edgewright.models.catalogue import entries
    from edgewright.runtime.errors import MissingExtraError

    try:
        targets = _targets()
    except MissingExtraError as error:
        targets = []
        click.echo(f"No targets are listed, since this installation cannot convert ({error}).", err=True)
    if as_json:
        return options.print_json({"targets": targets, **entries()})
    if targets:
        rows = ([t["name"], t["about"], " ".join(t["precisions"]), " ".join(t["versions"])] for t in targets)
        output.table(["target", "", "precisions", "NAME:VERSION"], rows)
    for kind, lines in entries().items():
        output.table([kind[:-1], ""], lines.items())


def _targets() -> list[dict[str, Any]]:
    from edgewright.export.targets.profiles import TARGETS, VERSIONS

    return [
        {"name": t.name, "about": t.about, "precisions": t.precisions, "versions": list(VERSIONS.get(t.name, ()))}
        for t in TARGETS.values()
    ]


@click.command()
@click.argument("bundle")
@click.argument("copies", nargs=-1, metavar="[COPY]...")
@options.as_json
def verdicts(bundle: str, copies: tuple[str, ...], as_json: bool) -> None:
    """Show every device's verdict, after merging those of copies that come back from devices."""
    from edgewright.cli import output
    from edgewright.runtime.bundle.result import plain
    from edgewright.verify import verdicts

    results = verdicts(bundle, *copies)
    if as_json:
        return options.print_json({"results": list(map(plain, results))})
    output.devices(results)


COMMANDS = [listing, verdicts]
