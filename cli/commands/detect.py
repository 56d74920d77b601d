"""`detect`."""

from __future__ import annotations

import itertools
import json
import os
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, Sequence

import click

from edgewright.cli import detecting, options
from edgewright.cli.options import say

if TYPE_CHECKING:
    from edgewright.runtime import Seen, Stream
    from edgewright.runtime.io.outputs import CocoIds


@click.command()
@click.argument("bundle")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    "path",
    type=Path,
    metavar="PATH",
    help="A picture, video or folder to annotate; a .jsonl file, or - for standard output; a .json file for COCO.",
)
@click.option(
    "--format",
    "kind",
    type=options.choice("annotated", "jsonl", "coco", "yolo", "yolo-scores"),
    help="What to write.  [default: by the suffix of -o]",
)
@click.option("--ids", metavar="DATASET", help="Give COCO results the picture and class ids of these annotations.")
@detecting.detector
@click.option("--frames", type=click.IntRange(1), metavar="N", help="Stop after this many frames.")
@click.option("--wait", is_flag=True, help="Keep trying a camera or URL that does not open.")
@click.option("--timeout", default=5.0, show_default=True, help="Seconds without a frame before reconnecting.")
@options.as_json
def detect(
    sources: tuple[str, ...],
    path: Path | None,
    kind: str | None,
    ids: str | None,
    frames: int | None,
    wait: bool,
    timeout: float,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Find objects in pictures, folders, videos, cameras (by number), URLs or GStreamer pipelines."""
    from edgewright.cli import output
    from edgewright.runtime.io import outputs

    piped = str(path) == "-" or (path is None and kind == "jsonl")
    if piped:
        path = None
    if piped and (as_json or kind not in (None, "jsonl")):
        raise click.UsageError("standard output takes either JSON Lines or --json")
    if kind and not (path or piped):
        raise click.UsageError(f"--format {kind} needs -o")
    if ids and (path is None or outputs.output_kind(path, kind) != "coco"):
        raise click.UsageError("--ids is for COCO results; give -o a .json file")
    summary = _Summary(piped, as_json, each=path is None)
    with ExitStack() as stack:
        detector = stack.enter_context(detecting.opened(**arguments))
        known = _coco_ids(ids, detector.names) if ids else None
        stream = detector.stream(sources, wait=wait, timeout=timeout)
        write = stack.enter_context(outputs.writer(path, kind, stream.plan, detector.names, known)) if path else None
        progress = stack.enter_context(output.progress(shown=bool(path) or as_json))
        # Ctrl-C or SIGTERM is how a live source ends, so what was written is kept.
        endings = (KeyboardInterrupt, SystemExit) if stream.status else ()
        with suppress(*endings):
            results = itertools.islice(_until_error(stream), frames)
            for seen in progress(results, "Detecting", frames or stream.plan.length()):
                summary.add(seen)
                if write:
                    write(seen)
    summary.finish(stream)
    sys.exit(2 if stream.errors else 0)


def _until_error(stream: Stream) -> Iterator[Seen]:
    """A source that fails after its first frame ends there, so that the results up to that point are kept."""
    from edgewright.runtime import InputError

    yield from itertools.islice(stream, 1)
    try:
        yield from stream
    except InputError as error:
        stream.errors.append(error)
        click.echo(f"Error: {options.printable(str(error))}", err=True)


def _coco_ids(source: str, names: Sequence[str]) -> CocoIds:
    from edgewright.runtime import InputError
    from edgewright.runtime.io.outputs import CocoIds
    from edgewright.verify.datasets.classes import match
    from edgewright.verify.datasets.sources import open_dataset

    dataset = open_dataset(source)
    categories = [None if label < 0 else dataset.category_ids[label] for label in match(names, dataset.names)]
    if all(key is None for key in categories):
        raise InputError(f"{source}: has no COCO category named like any of the bundle's classes")
    return CocoIds({os.path.realpath(item.path): item.id for item in dataset.items}, categories)


class _Summary:
    """Counts what `detect` finds. With `each`, it also shows every frame's boxes."""

    def __init__(self, as_lines: bool, as_json: bool, each: bool) -> None:
        self._as_lines = as_lines
        self._as_json = as_json
        self._each = each
        self._frames = 0
        self._counts: Counter[str] = Counter()
        self._records: list[dict[str, Any]] = []

    def add(self, seen: Seen) -> None:
        self._frames += 1
        self._counts.update(seen.found.class_names)
        if self._as_lines:
            click.echo(json.dumps(seen.to_record()))
        elif self._each and self._as_json:
            self._records.append(seen.to_record())
        elif self._each:
            boxes = seen.found.to_records()
            text = "; ".join(f"{b['name']} {b['score']:.2f} {[round(x) for x in b['xyxy']]}" for b in boxes)
            name = click.format_filename(seen.source)
            if seen.number is not None:
                name += f" #{seen.number}"
            say(f"{name}: {text or 'nothing'}")

    def finish(self, stream: Stream) -> None:
        dropped = sum(status.dropped for status in stream.status.values())
        if self._as_json:
            totals = {"frames": self._frames, "dropped": dropped, "counts": self._counts}
            results = {"results": self._records} if self._each else {}
            options.print_json({**totals, "errors": list(map(str, stream.errors)), **results})
        elif not self._each:
            counts = ", ".join(f"{count} {name}" for name, count in self._counts.most_common(8))
            frames = f"{self._frames} frames ({dropped} dropped)" if dropped else f"{self._frames} frames"
            totals_line = f"{frames}, {sum(self._counts.values())} boxes"
            say(f"{totals_line}: {counts}" if counts else totals_line)


COMMANDS = [detect]
