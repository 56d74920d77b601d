"""Ranking bundles by accuracy and speed on this device."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Sequence

from edgewright.runtime.io.files import claimed
from edgewright.verify.comparing.contest import Contest
from edgewright.verify.comparing.standings import Entry, Standings

__all__ = ["Entry", "Standings", "compare_bundles"]


def compare_bundles(
    bundles: Sequence[str | os.PathLike[str]],
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    **options: Any,
) -> Standings:
    """Score and time bundles on the same labelled pictures, and write a report into the folder `output`.

    `options` are `split`, `target`, `progress` and `log`. `edgewright.export.compare` takes more than bundles.
    """
    with claimed(Path(output)):
        contest = Contest(bundles, data, output, **options)
        for entry in contest.entries:
            entry.bundle = entry.name
        return contest.finish()
