"""Reading named columns of a CSV file a few rows at a time."""

from __future__ import annotations

import csv
import itertools
import re
from operator import itemgetter
from typing import Iterator, Sequence

import numpy as np

from edgewright.runtime.errors import InputError, gist
from edgewright.verify.datasets.reading.syntax import glance, number, opened

_ROWS = 500
_TITLE_LINES = 20


def _plain(heading: str) -> str:
    return re.sub("[^a-z]", "", heading.lower())


def headings(path: str) -> set[str]:
    """The headings of an Open Images table in lower case, or none if it is no such table. A title may be above them."""
    lines = glance(path).splitlines()[:_TITLE_LINES]
    found = ({_plain(cell) for cell in re.split("[,;\t|]", line)} for line in lines)
    return next((cells for cells in found if {"imageid", "labelname"} <= cells), set())


def read_columns(path: str, wanted: Sequence[str]) -> Iterator[tuple[tuple[str, ...], ...]]:
    """Batches of the `wanted` columns. Rows with nothing in them are passed over."""
    with opened(path, 2**14) as file:
        for line in itertools.islice(iter(lambda: file.readline(2**16), ""), _TITLE_LINES):
            delimiter = max(",;\t|", key=line.count)
            header = [_plain(cell) for cell in line.split(delimiter)]
            if set(wanted) <= set(header):
                break
        else:
            raise InputError(f"{path}: has no header with the columns {', '.join(wanted)}")
        if any(header.count(name) > 1 for name in wanted):
            raise InputError(f"{path}: two of its columns have the same name")
        pick = itemgetter(*map(header.index, wanted))
        rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        width = len(header)
        try:
            while batch := list(itertools.islice(rows, _ROWS)):
                if set(map(len, batch)) != {width}:
                    long = next((row for row in batch if any(row[width:])), None)
                    if long:
                        raise InputError(f"{path}: a row has more cells than the header: {','.join(long)[:80]}")
                    batch = [row + [""] * (width - len(row)) for row in batch]
                picked = [cells for cells in map(pick, batch) if any(cells)]
                if picked:
                    yield tuple(zip(*picked))
        except csv.Error as error:
            raise InputError(f"{path}: not valid CSV ({gist(error)})") from None


def numbers(cells: Sequence[str]) -> np.ndarray:
    """A column's cells as floats, with NaN for a cell that holds no number."""
    try:
        return np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return np.array([_number(cell) for cell in cells])


def _number(cell: str) -> float:
    try:
        return number(cell)
    except ValueError:
        return np.nan
