"""What commands print: results on standard output, progress on standard error."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Iterable, Iterator, Sequence, TypeVar

import click
from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from edgewright.runtime.batch import Seen
    from edgewright.runtime.record import Result
    from edgewright.verify import Report, Scores, Timing
    from edgewright.verify.progress import Progress

Item = TypeVar("Item")

_COLORS = {"pass": "green", "fail": "red"}


@contextmanager
def progress(shown: bool = True) -> Iterator[Progress]:
    """Bars on a terminal. A log gets none, so that an error is its only line."""
    console = Console(stderr=True)
    columns = (bars.TextColumn("{task.description}"), bars.BarColumn(), bars.MofNCompleteColumn())
    hidden = not (shown and console.is_terminal)
    with bars.Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=2) as display:

        def track(items: Iterable[Item], label: str, total: int | None) -> Iterable[Item]:
            task = display.add_task(label, total=total)
            for item in items:
                yield item
                display.advance(task)
            display.remove_task(task)

        yield track


def report(found: Report, as_json: bool) -> None:
    if as_json:
        return _json(asdict(found))
    results = [*found.rejected, *found.targets]
    labelled = any(result.map is not None for result in results)
    accuracy = ("reference", "mAP", "drop (95% bounds)") if labelled else ("disagreement % (95% bounds)",)
    table = Table("target", "engine", "input", "INT8", *accuracy, "FPS", "verdict", box=box.SIMPLE_HEAD, pad_edge=False)
    for result in results:
        cells = [_number(result.reference_map), _number(result.map), _bounded(result.drop, result.drop_interval)]
        table.add_row(
            *(result.name, f"{result.engine} {result.precision}", result.input),
            "-" if result.int8_share is None else f"{result.int8_share:.0%}",
            *(cells if labelled else [_bounded(result.disagreement, result.disagreement_interval)]),
            _number(result.fps, 1),
            f"[bold {_COLORS.get(result.verdict, 'yellow')}]{result.verdict}[/]" + _aside(result, found),
        )
    Console(width=None if Console().is_terminal else 160).print(table)
    for result in results:
        for reason in result.reasons:
            click.echo(f"{result.name} {result.precision} {result.input}: {reason}")
    for note in found.notes:
        click.echo(note)
    device = next((result.device for result in found.targets if result.device), None)
    pictures = max(result.pictures for result in results)
    click.echo(", ".join(filter(None, [found.bundle, f"judged on {pictures} pictures" * bool(pictures), device])))


def timing(measured: Timing, as_json: bool) -> None:
    if as_json:
        return _json(asdict(measured))
    stages = ", ".join(f"{name} {ms:.2f}" for name, ms in measured.stages_ms.items())
    click.echo(f"{measured.engine} {measured.precision} ({measured.verdict}) on {measured.device}")
    click.echo(f"{measured.fps:.1f} FPS over {measured.frames} frames of {measured.source}")
    click.echo(f"median {measured.median_ms:.2f} ms ({stages}), p99 {measured.p99_ms:.2f} ms")
    click.echo(f"FPS in each tenth of the run: {' '.join(f'{fps:.0f}' for fps in measured.fps_over_time)}")
    click.echo(f"peak memory {_number(measured.peak_memory_mb, 0)} MB")


def scores(found: Scores, as_json: bool) -> None:
    if as_json:
        return _json(asdict(found))
    click.echo(f"mAP {found.map:.2f}, mAP50 {found.map50:.2f}, mAP75 {found.map75:.2f}, on {found.pictures} pictures")


class DetectionSummary:
    """Counts what `detect` finds. With `each`, it also shows every frame's boxes."""

    def __init__(self, names: list[str], as_json: bool, each: bool) -> None:
        self._names, self._as_json, self._each = names, as_json, each
        self._frames = 0
        self._counts: Counter[str] = Counter()
        self._records: list[dict[str, Any]] = []

    def add(self, seen: Seen) -> None:
        self._frames += 1
        self._counts.update(self._names[label] for label in seen.found.labels)
        if self._each and self._as_json:
            self._records.append(seen.record(self._names))
        elif self._each:
            boxes = seen.record(self._names)["detections"]
            text = "; ".join(f"{b['name']} {b['score']:.2f} {[round(x) for x in b['xyxy']]}" for b in boxes)
            click.echo(f"{seen.name}{'' if seen.number is None else f' #{seen.number}'}: {text or 'nothing'}")

    def finish(self, errors: Sequence[Exception]) -> None:
        for error in errors:
            click.echo(f"Error: {error}", err=True)
        if self._as_json:
            results = {"results": self._records} if self._each else {}
            _json({"frames": self._frames, "counts": self._counts, "errors": list(map(str, errors)), **results})
        elif not self._each:
            counts = ", ".join(f"{count} {name}" for name, count in self._counts.most_common(8))
            click.echo(f"{self._frames} frames, {sum(self._counts.values())} boxes{': ' * bool(counts)}{counts}")


def _json(data: dict[str, Any]) -> None:
    click.echo(json.dumps(data, indent=1))


def _aside(result: Result, found: Report) -> str:
    return ", not chosen" if any(result is other for other in found.rejected) else ""


def _number(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}".replace("-0.00", "0.00")


def _bounded(value: float | None, bounds: list[float] | None) -> str:
    return f"{_number(value)} ({_number(bounds[0])} to {_number(bounds[1])})" if bounds else "-"
