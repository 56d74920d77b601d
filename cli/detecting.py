"""What `detect` and `serve` share: the options of a `Detector`, and its log on standard error."""

from __future__ import annotations

import logging
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Iterator

import click

from edgewright.cli import options

if TYPE_CHECKING:
    from edgewright.runtime import Detector


def scores(text: str) -> float | dict[str, float]:
    """Parse `--score`: `0.3`, or `0.3,person=0.5`."""
    pairs = [word.rpartition("=") for word in options.words(text)]
    try:
        by_name = {name.strip() or "*": float(value) for name, _, value in pairs}
    except ValueError:
        raise ValueError(f"{text!r} is not a score such as 0.3, or scores such as 0.3,person=0.5") from None
    return by_name["*"] if set(by_name) == {"*"} else by_name


def _tile(text: str) -> int | tuple[int, int]:
    return int(text) if text.strip().isdecimal() else options.size(text)


detector = options.combined(
    options.target,
    click.option(
        "--score", type=scores, default="0.25", show_default=True, metavar="N[,NAME=N]", help="The lowest to keep."
    ),
    click.option("--iou", type=float, help="The NMS threshold.  [default: the model's]"),
    click.option("--classes", type=options.names, metavar="A,B|FILE", help="Report only these classes."),
    click.option("--agnostic", is_flag=True, help="Boxes of different classes suppress each other too."),
    click.option("--soft", is_flag=True, help="Soft-NMS: lower the scores of overlapping boxes."),
    click.option("--tile", type=_tile, metavar="SIDE|WxH", help="Also search tiles of this size, for small objects."),
    click.option("--threads", default=0, help="For the engine.  [default: this device's choice]"),
    click.option("--verified", is_flag=True, help="Refuse a bundle that has not passed on this device."),
)


@contextmanager
def opened(**arguments: Any) -> Iterator[Detector]:
    """Open a `Detector` whose log goes to standard error.

    The process is ours here, so `--threads` also sets OpenCV's own count, which is all that a cascade follows.
    """
    from edgewright.runtime import Detector

    with _logged(), Detector(**arguments) as detector, _opencv_threads(arguments["threads"]):
        yield detector


@contextmanager
def _opencv_threads(count: int) -> Iterator[None]:
    import cv2

    before = cv2.getNumThreads()
    if not 0 < count < before:
        yield
        return
    cv2.setNumThreads(count)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(options.printable(record.getMessage()), err=True)


@contextmanager
def _logged() -> Iterator[None]:
    log = logging.getLogger("edgewright")
    handler = _Echo()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
