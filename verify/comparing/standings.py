"""What a comparison gives, and its page."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from edgewright.verify.report import charts
from edgewright.verify.report.pages import filled_page
from edgewright.verify.report.summary import without_folders
from edgewright.verify.report.writing import bounded, number, save

COLUMNS = ("entry", "engine", "input", "mAP", "FPS", "MB", "INT8 drop (95% bounds)", "verdict")


@dataclass
class Entry:
    """One row of a comparison. mAP values are points. With an `error`, the figures may be None."""

    name: str
    bundle: str | None = None
    error: str | None = None
    engine: str | None = None
    precision: str | None = None
    input: str | None = None
    verdict: str | None = None
    reference_map: float | None = None
    map: float | None = None
    fps: float | None = None
    size_mb: float | None = None
    """Of the graph for the full input, with its weights."""
    int8_drop: float | None = None
    """What INT8 loses, or would have lost if float runs in its place."""
    int8_drop_interval: list[float] | None = None
    comparable: bool = True
    """False if it was scored on only some of the dataset's classes."""
    unbeaten: bool = False
    """Whether no other entry is both more accurate and faster."""

    def cells(self) -> list[str]:
        """The row as text, in the order of `COLUMNS`."""
        figures = number(self.map), number(self.fps, 1), number(self.size_mb)
        drop = bounded(self.int8_drop, self.int8_drop_interval)
        return [self.name, f"{self.engine} {self.precision}", str(self.input), *figures, drop, str(self.verdict)]


@dataclass
class Standings:
    """What `compare` returns. Making one sorts the entries and marks the unbeaten ones."""

    entries: list[Entry]
    """The most accurate first, and those that failed last."""
    pictures: int
    device: str | None
    notes: list[str] = field(default_factory=list)
    page: str | None = None

    def __post_init__(self) -> None:
        self.entries = sorted(self.entries, key=lambda entry: (bool(entry.error), -(entry.map or 0)))
        points = [(e, e.map or 0, e.fps) for e in self.finished if e.fps and e.comparable]
        for entry, accuracy, speed in points:
            entry.unbeaten = not any(
                other >= accuracy and rate >= speed and (other, rate) != (accuracy, speed) for _, other, rate in points
            )

    @property
    def finished(self) -> list[Entry]:
        """The entries that did not fail."""
        return [entry for entry in self.entries if not entry.error]

    def write(self, path: Path) -> None:
        """Write the HTML page, and keep its path in `page`."""
        timed = [(place, e, e.fps, e.map or 0) for place, e in enumerate(self.finished, 1) if e.fps]
        dots = [charts.Dot(str(place), "a" if e.unbeaten else "b", x, y) for place, e, x, y in timed]
        edge = [dot for dot in dots if dot.style == "a"]
        line = charts.Series("No other beats these on both", "a", [d.x for d in edge], [d.y for d in edge])
        chart = charts.chart("Accuracy against speed", "FPS", "mAP", [line], dots) if dots else None
        values = {"standings": self, "chart": chart, "columns": COLUMNS, "plain": without_folders}
        self.page = str(save(path, filled_page("standings.html", name=path.resolve().parent.name, **values)))
