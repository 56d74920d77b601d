"""Where things go in a chart. `templates/charts.html` draws them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Iterable, NamedTuple, Sequence

import numpy as np

# The plot's edges in a 360 by 250 drawing, which is legible on a phone without scaling.
LEFT, RIGHT, TOP, BOTTOM = 46, 346, 10, 210


class Axis:
    """A linear scale that covers the values and ends on round numbers."""

    def __init__(self, title: str, values: Iterable[float], start: float, end: float) -> None:
        values = list(values)
        low, high = min(values), max(values)
        span = high - low if high - low > 1e-9 else 1
        power = 10 ** math.floor(math.log10(span / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 6)
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        self.title, self.start, self.end = title, start, end
        self._low, self._high = first * step, last * step
        self.ticks = [(self(index * step), f"{index * step:g}") for index in range(first, last + 1)]

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self._low) / (self._high - self._low) * (self.end - self.start), 1)


class Series(NamedTuple):
    """One line of a chart."""

    name: str
    style: str
    """Classes of the style sheet."""
    x: Sequence[float]
    y: Sequence[float]


class Dot(NamedTuple):
    """One marked point of a chart. `bounds` are the ends of its vertical error bar."""

    text: str
    style: str
    x: float
    y: float
    bounds: Sequence[float] = ()


@dataclass
class Chart:
    """All that the template needs. `paths` has the SVG points of each series."""

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series] = ()
    dots: Sequence[Dot] = ()
    caption: str = ""
    paths: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.paths = [" ".join(f"{self.x(x):g},{self.y(y):g}" for x, y in zip(s.x, s.y)) for s in self.series]


def chart(
    title: str, x: str, y: str, series: Sequence[Series], dots: Sequence[Dot] = (), caption: str = "", zero: bool = True
) -> Chart:
    """A chart whose axes, titled `x` and `y`, cover all that it shows.

    `zero` says whether the vertical axis must reach 0. The horizontal one always does.
    """
    across = [0, *(value for line in series for value in line.x), *(dot.x * 1.05 for dot in dots)]
    up: list[float] = [0] if zero else []
    for line in series:
        up.extend(line.y)
    for dot in dots:
        up.extend((dot.y, *dot.bounds))
    return Chart(title, Axis(x, across, LEFT, RIGHT), Axis(y, up, BOTTOM, TOP), series, dots, caption)


def histogram(values: np.ndarray, reach: float) -> Series:
    """Percent of the values in each of 41 bins about zero, as an outline. The outer bins take what lies beyond."""
    counts, edges = np.histogram(np.clip(values.astype(np.float64), -reach, reach), 41, (-reach, reach))
    heights = np.pad(np.repeat(100 * counts / len(values), 2), 1)
    return Series("", "a filled", np.repeat(edges, 2).tolist(), heights.tolist())
