"""One run of a detector that has a training procedure of its own."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from time import monotonic

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.staged import Fitted
from edgewright.models.training import history
from edgewright.models.training.loop import Plan
from edgewright.models.training.settings import BEST
from edgewright.models.training.training_data import TrainingData
from edgewright.models.training.validation import validate
from edgewright.verify.datasets.dataset import Dataset


def fit(plan: Plan, network: Fitted, data: TrainingData, val: Dataset, folder: Path) -> list[history.Row]:
    """Run the detector's procedure, and return the history.

    The best round is kept. There is no state to resume from.
    """
    rows: list[history.Row] = []
    for losses in network.fit(data):
        spec = replace(plan.spec, host=network.host(plan.spec.input.width, plan.spec.input.height))
        mean_ap, map50 = validate(network.eval(), spec, val)
        row = {"epoch": data.epoch, "seconds": monotonic() - data.started, "map": mean_ap, "map50": map50}
        rows.append(row | {f"{name}_loss": value for name, value in losses.items()})
        if mean_ap >= max(row["map"] for row in rows):
            run = {"settings": asdict(plan.settings), "labels": plan.labels}
            config = plan.config | network.derived_config
            Checkpoint(plan.arch, spec, network.state_dict(), run, config=config).save(folder / BEST)
        history.write(folder, rows)
        data.log(history.line(rows[-1]))
    return rows
