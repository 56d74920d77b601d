"""`serve`."""

from __future__ import annotations

import signal
from contextlib import suppress
from typing import Any

import click

from edgewright.cli import detecting


@click.command()
@click.argument("bundle")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option(
    "--token",
    envvar="EDGEWRIGHT_TOKEN",
    help="What clients must send. Better set EDGEWRIGHT_TOKEN: other users can list a command's arguments.",
)
@click.option(
    "--max-body",
    type=click.FloatRange(0, 2048, min_open=True),
    default=20,
    show_default=True,
    metavar="MIB",
    help="A larger upload gets 413.",
)
@click.option(
    "--max-queue",
    type=click.IntRange(1),
    default=32,
    show_default=True,
    metavar="N",
    help="Pictures being uploaded, waiting or running. One more gets 503.",
)
@click.option("--watch/--no-watch", default=True, show_default=True, help="Load the bundle again when it changes.")
@detecting.detector
def serve(host: str, port: int, token: str | None, max_body: float, max_queue: int, **arguments: Any) -> None:
    """Answer pictures with boxes over HTTP."""
    from edgewright.runtime import serve as serving

    # SIGTERM is how a server normally ends, and systemd takes any status but 0 for a failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    listener = serving.listen(host, port, token)
    with listener, detecting.opened(**arguments) as detector, suppress(KeyboardInterrupt):
        detector.warm()
        app = serving.create_app(detector, token, round(max_body * 2**20), max_queue)
        result = detector.result
        click.echo(
            f"Serving {result.engine} {result.precision} ({result.verdict}) at {serving.url(listener)}", err=True
        )
        serving.run(app, listener)


COMMANDS = [serve]
