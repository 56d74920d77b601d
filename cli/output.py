"""What commands print: results on standard output, progress on standard error."""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Iterable, Iterator, Sequence, TypeVar

import click
from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from edgewright.cli.options import print_json, printable, say

if TYPE_CHECKING:
    from edgewright.runtime.bundle.result import Result
    from edgewright.verify import Report, Timing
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
        from edgewright.runtime.bundle.result import plain

        return print_json(plain(found))
    results = [*found.rejected, *found.targets, *found.also]
    asides = [", not chosen" for _ in found.rejected] + ["" for _ in found.targets] + [", also" for _ in found.also]
    _results(results, asides)
    for result in results:
        for reason in result.reasons:
            say(f"{result.name} {result.engine} {result.precision} {result.input}: {reason}")
    if found.baseline:
        for name, check in found.baseline.checks.items():
            click.echo(f"{name} against {found.baseline.bundle}: {check.verdict}; {check.reason}")
    if found.assumed:
        say(found.assumed)
    for note in found.notes:
        say(note)
    for result in found.targets:
        if result.facts:
            click.echo(_facts(result))
    if found.page:
        click.echo(f"report: {Path(found.bundle, found.page)}")
    if found.picture_page:
        say(f"report with your pictures: {found.picture_page}")
    device = next((result.device for result in found.targets if result.device), None)
    pictures = max(result.pictures for result in results)
    basis = f"judged on {pictures} pictures" if pictures else None
    click.echo(", ".join(filter(None, [found.bundle, basis, device])))


def devices(results: Sequence[Result]) -> None:
    if not results:
        return click.echo("No device has a result yet: run `edgewright verify` on one.")
    _results(results, [f", {number}" for number in range(1, len(results) + 1)])
    for number, result in enumerate(results, 1):
        click.echo(f"{number}: {'; '.join(filter(None, [result.device, _facts(result)]))}")


def table(header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Headings and cells are text, never markup."""
    shown = Table(*(Column(Text(printable(name))) for name in header), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        shown.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    Console(width=None if Console().is_terminal else 160).print(shown)


def _results(results: Sequence[Result], asides: Sequence[str]) -> None:
    from edgewright.verify.report.summary import loss

    labelled = any(result.map is not None for result in results)
    losses = [loss(result) for result in results]
    rows: list[list[str | Text]] = []
    for result, lost, aside in zip(results, losses, asides):
        row: list[str | Text] = [result.name, f"{result.engine} {result.precision}", result.input]
        row.append(_percent(result.int8_share))
        if labelled:
            row += [_number(result.reference_map), _number(result.map)]
        row += [_bounded(lost.value, lost.bounds), f"{lost.limit:g}"] if lost else ["-", "-"]
        row.append(_number(result.fps, 1))
        row.append(Text.assemble((result.verdict, f"bold {_COLORS.get(result.verdict, 'yellow')}"), aside))
        rows.append(row)
    name = next((lost.name for lost in losses if lost), "mAP drop")
    accuracy = ["reference", "mAP"] if labelled else []
    accuracy += [f"{name[0].lower()}{name[1:]} (95% bounds)", "limit"]
    table(["target", "engine", "input", "INT8", *accuracy, "FPS", "verdict"], rows)
    _masks_and_landmarks(results, asides)


def _masks_and_landmarks(results: Sequence[Result], asides: Sequence[str]) -> None:
    """A table of their own, since the first is as wide as a terminal."""
    rows = [
        {
            "reference masks": _number(result.reference_mask_map),
            "mask mAP": _number(result.mask_map),
            "mask drop (95% bounds)": _bounded(result.mask_drop, result.mask_drop_interval),
            "mask disagreement % (95% bounds)": _bounded(result.mask_disagreement, result.mask_disagreement_interval),
            "landmark error % (95% bounds)": _bounded(result.landmark_error, result.landmark_error_interval),
        }
        for result in results
    ]
    filled = [name for name in rows[0] if any(row[name] != "-" for row in rows)] if rows else []
    if filled:
        firsts = ([r.name, f"{r.engine} {r.precision}{aside}", r.input] for r, aside in zip(results, asides))
        table(
            ["target", "engine", "input", *filled],
            ([*a, *(row[name] for name in filled)] for a, row in zip(firsts, rows)),
        )


def _facts(result: Result) -> str:
    return ", ".join(f"{key} {value}" for key, value in (result.facts or {}).items())


def timing(measured: Timing, as_json: bool) -> None:
    if as_json:
        return print_json(asdict(measured))
    if measured.layers:
        total = sum(layer.ms for layer in measured.layers)
        table(
            ["stage", "ms", "of the frame", "of peak"],
            ([x.name, f"{x.ms:.3f}", _percent(x.ms / total), _percent(x.share_of_peak)] for x in measured.layers),
        )
    if measured.peak_multiply_adds:
        click.echo(f"the CPU's peak is {measured.peak_multiply_adds / 1e9:.0f} billion INT8 multiply-adds a second")
    stages = ", ".join(f"{name} {ms:.2f}" for name, ms in measured.stages_ms.items())
    click.echo(f"{measured.engine} {measured.precision} ({measured.verdict}) on {measured.device}")
    click.echo(f"{measured.fps:.1f} FPS over {measured.frames} frames of {measured.source}")
    click.echo(f"median {measured.median_ms:.2f} ms ({stages}), p99 {measured.p99_ms:.2f} ms")
    click.echo(f"FPS in each tenth of the run: {' '.join(f'{fps:.0f}' for fps in measured.fps_over_time)}")
    click.echo(f"peak memory {_number(measured.peak_memory_mb, 0)} MB")


def _number(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}".replace("-0.00", "0.00")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _bounded(value: float | None, bounds: list[float] | None) -> str:
    return f"{_number(value)} ({_number(bounds[0])} to {_number(bounds[1])})" if bounds else "-"
