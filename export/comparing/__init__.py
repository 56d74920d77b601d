"""`compare`: train what is only a name, convert what is not yet a bundle, and rank them all."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Callable, Sequence

from edgewright.export.comparing.making import Maker
from edgewright.export.options import Options
from edgewright.export.targets.profiles import find_target
from edgewright.runtime.io.files import claimed
from edgewright.verify.comparing import Standings
from edgewright.verify.comparing.contest import Contest
from edgewright.verify.progress import Progress, silent


def compare(
    entries: Sequence[str | os.PathLike[str]],
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    split: str | None = None,
    target: str | None = None,
    calib: str | os.PathLike[str] | None = None,
    precision: str = "auto",
    max_drop: float = 1.0,
    epochs: int | None = None,
    minutes: float | None = None,
    size: int | None = None,
    pretrained: bool = True,
    seed: int = 0,
    progress: Progress = silent,
    log: Callable[[str], None] = lambda line: None,
) -> Standings:
    """Compare architectures, model files and bundles, with the work kept in `output`. The options are the command's."""
    converted_for = target or "cpu"
    chosen = find_target(converted_for)
    # This refuses wrong options before any work is done.
    Options(data=data, targets=[converted_for], precision=precision, max_drop=max_drop)
    with claimed(Path(output)):
        asked_for = chosen.name if target else None
        contest = Contest(entries, data, output, split=split, target=asked_for, progress=progress, log=log)
        converting = {"calib": calib, "data": data, "split": split, "precision": precision, "max_drop": max_drop}
        training = {"epochs": epochs, "minutes": minutes, "size": size, "pretrained": pretrained, "seed": seed}
        maker = Maker(contest, converted_for, converting | {"seed": seed}, training, progress, log)
        # All entries are planned first, so that a wrong one is refused before hours of training.
        jobs = []
        for entry in contest.entries:
            with contest.trying(entry):
                jobs.append((entry, maker.plan(entry)))
        for entry, job in jobs:
            with contest.trying(entry):
                job()
        made = [str(entry.bundle) for entry in contest.entries if entry.map is not None]
        if made and chosen.engines[0] != "trtexec":
            command = shlex.join(["edgewright", "compare", *made, "--target", chosen.name])
            contest.notes.append(f"mAP is simulated; for FPS, run `{command}` on the device, with --data and -o")
        return contest.finish()
