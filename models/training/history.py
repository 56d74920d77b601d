"""What a run measured along the way, as a table and as curves."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import Sequence

from edgewright.runtime.io.files import new_file

TABLE = "history.csv"
CURVES = "curves.svg"
Row = dict[str, float]
"""`epoch`, `seconds`, `map`, `map50`, and each loss as `NAME_loss`."""

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_WIDTH, _HEIGHT = 320, 200


def line(row: Row) -> str:
    """One row as a line of the log."""
    loss = sum(value for key, value in row.items() if key.endswith("_loss"))
    scores = f"mAP {row['map']:.1f}, mAP50 {row['map50']:.1f}"
    return f"epoch {row['epoch']:.1f}, {row['seconds']:.0f} s: loss {loss:.3f}, {scores}"


def write(folder: Path, rows: Sequence[Row]) -> None:
    """Write the table and the curves into a run's folder."""
    with new_file(folder / TABLE) as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows({key: round(value, 4) for key, value in row.items()} for row in rows)
    losses = [key for key in rows[0] if key.endswith("_loss")]
    top = max(row[key] for row in rows for key in losses) or 1
    panels = _panel(rows, losses, top, 45) + _panel(rows, ["map50", "map"], 100, 105 + _WIDTH)
    with new_file(folder / CURVES) as draft:
        draft.write_text(
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 270" font-family="sans-serif" font-size="11">'
            f'<rect width="780" height="270" fill="white"/>{panels}</svg>\n'
        )


def _panel(rows: Sequence[Row], keys: Sequence[str], top: float, left: int) -> str:
    end = rows[-1]["epoch"] or 1
    parts = []
    for share in (0, 0.25, 0.5, 0.75, 1):
        x, y = share * _WIDTH, (1 - share) * _HEIGHT
        parts.append(f'<path d="M0 {y}H{_WIDTH}M{x} 0V{_HEIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="-5" y="{y + 4}" text-anchor="end">{share * top:.3g}</text>')
        parts.append(f'<text x="{x}" y="{_HEIGHT + 15}" text-anchor="middle">{share * end:.3g}</text>')
    parts.append(f'<text x="{_WIDTH / 2}" y="{_HEIGHT + 31}" text-anchor="middle">epoch</text>')
    for index, (key, color) in enumerate(zip(keys, _COLORS)):
        points = " ".join(f"{row['epoch'] / end * _WIDTH:.1f},{(1 - row[key] / top) * _HEIGHT:.1f}" for row in rows)
        label = key.replace("_", " ").replace("map", "mAP")
        style = f'fill="none" stroke="{color}" stroke-width="2" stroke-linecap="round"'
        parts.append(f'<polyline points="{points} {points.split()[-1]}" {style}/>')
        parts.append(f'<text x="{index % 4 * 105}" y="{index // 4 * -13 - 6}" fill="{color}">{label}</text>')
    return f'<g transform="translate({left} 30)">{"".join(parts)}</g>'
