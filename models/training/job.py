"""`train`: from labelled pictures to checkpoints."""

from __future__ import annotations

import copy
import os
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any, Callable, NamedTuple

import numpy as np
import torch

from edgewright.models import architecture
from edgewright.models.loading import load_checkpoint
from edgewright.models.network import Network
from edgewright.models.staged import Fitted
from edgewright.models.training import splits, start
from edgewright.models.training.batches import Batches
from edgewright.models.training.loop import Plan, Run
from edgewright.models.training.machine import Machine, this_machine
from edgewright.models.training.pictures import Pictures
from edgewright.models.training.procedure import fit
from edgewright.models.training.settings import BEST, Settings, for_folder
from edgewright.models.training.training_data import TrainingData
from edgewright.runtime.errors import InputError
from edgewright.runtime.io.files import claimed
from edgewright.verify.progress import Progress, silent


@dataclass
class Fold:
    """One run. Scores are those of its best checkpoint on its validation pictures, in points."""

    checkpoint: str
    map: float
    map50: float
    epochs: float
    seconds: float
    train_pictures: int
    val_pictures: int


@dataclass
class Trained:
    """What `train` returns: the detector, its scores, and each of its runs."""

    arch: str
    parameters: int
    input: str
    names: list[str]
    map: float
    """The mean over `runs`, as is `map50`."""
    map50: float
    runs: list[Fold]
    notes: list[str]


class _Prepared(NamedTuple):
    plan: Plan
    network: Network
    pictures: Pictures
    divisions: list[tuple[np.ndarray, np.ndarray]]
    """For each run, the indexes of its training and its validation pictures."""
    notes: list[str]


def _no_log(line: str) -> None:
    pass


def train(
    arch: str | os.PathLike[str],
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    resume: bool = False,
    device: str | None = None,
    started: float | None = None,
    progress: Progress = silent,
    log: Callable[[str], None] = _no_log,
    **options: Any,
) -> Trained | None:
    """Train `arch`, a name or a checkpoint to fine-tune. `options` are the fields of `Settings`.

    `minutes` count from `started`, a reading of `time.monotonic`. Under `torchrun`, the other processes get None.
    """
    started = started or monotonic()
    folder = Path(output)
    asked = Settings(**options)
    with this_machine(device) as machine, claimed(folder) if machine.rank == 0 else nullcontext():
        settings = for_folder(folder, asked, resume)
        # No process writes until all have looked at the folder.
        machine.broadcast(0)
        if machine.rank:
            progress = silent
            log = _no_log
        plan, network, pictures, divisions, notes = _prepared(str(arch), Path(data), settings, machine, progress)
        shape = f"{plan.spec.input.width}x{plan.spec.input.height}"
        runs = []
        device_used = "cpu" if isinstance(network, Fitted) and not network.on_device else machine.device
        for note in (f"{plan.arch} at {shape}, on {device_used}", *notes):
            log(note)
        for number, (training, held) in enumerate(divisions, 1):
            place = folder / f"fold{number}" if settings.folds else folder
            log(f"{place}: {len(training)} pictures to train on, and {len(held)} to validate")
            fresh = copy.deepcopy(network)
            val = pictures.dataset.subset(held)
            if isinstance(fresh, Fitted):
                random = np.random.default_rng(plan.seed)
                training_data = TrainingData(pictures, training, plan.spec, plan.settings, random, started, log)
                rows = fit(plan, fresh.to(device_used), training_data, val, place)
            else:
                batches = Batches(pictures, training, plan.spec.input, plan.batch, plan.seed)
                rows = Run(plan, fresh, batches, val, place, machine).complete(started, progress, log)
            started = monotonic()
            if machine.rank == 0:
                best = max(reversed(rows), key=lambda row: row["map"])
                figures = best["map"], best["map50"], rows[-1]["epoch"], rows[-1]["seconds"]
                runs.append(Fold(str(place / BEST), *figures, len(training), len(held)))
    if not runs:
        return None
    mean_ap, map50 = np.mean([(fold.map, fold.map50) for fold in runs], 0).tolist()
    count = sum(p.numel() for p in network.parameters())
    return Trained(plan.arch, count, shape, list(plan.spec.names), mean_ap, map50, runs, notes)


def _prepared(source: str, data: Path, settings: Settings, machine: Machine, progress: Progress) -> _Prepared:
    """Build the network, read the pictures, and settle the run's options.

    All that can be refused quickly is looked at before the pictures are.
    """
    parent = load_checkpoint(Path(source))[0] if start.is_checkpoint(source) else None
    arch = parent.arch if parent else architecture.full_name(source)
    batch = settings.batch or (8 if machine.device.type == "cpu" else 16) * machine.processes
    if batch < 2 * machine.processes:
        raise InputError(f"--batch must be at least 2 for each of the {machine.processes} processes")
    dataset, own_val, notes = splits.usable_pictures(data)
    seed = settings.seed or 0
    pretrained = settings.pretrained is not False
    torch.manual_seed(seed)
    if parent:
        network = start.fine_tuned(parent, dataset.names)
        usual = max(parent.spec.input.width, parent.spec.input.height)
    else:
        network = architecture.build(arch, len(dataset.names), pretrained)
        usual = network.design.size
    if isinstance(network, Fitted) and network.untrainable:
        raise InputError(network.untrainable)
    if isinstance(network, Fitted) and machine.processes > 1:
        raise InputError(f"{arch} trains in one process; run it without torchrun")
    side = usual if settings.size is None else settings.size
    network.check_size(side, side)
    pictures = Pictures(dataset, side, progress)
    notes += pictures.notes()
    spec = network.spec(dataset.names, *start.input_size(network, side, pictures.sizes))
    if parent:
        # Its weights expect their pixels as before.
        spec = replace(spec, input=replace(parent.spec.input, width=spec.input.width, height=spec.input.height))
    settings = replace(settings, seed=seed, size=side, pretrained=pretrained)
    # A procedure of its own has its own usual batch.
    if not isinstance(network, Fitted):
        settings = replace(settings, batch=batch)
    learnt = bool(parent) or (pretrained and network.backbone.published)
    config = parent.config if parent else network.derived_config
    plan = Plan(arch, spec, settings, seed, batch, learnt, pictures.fingerprint, config)
    divisions = splits.divisions(pictures, own_val, settings.folds, seed)
    if not own_val and not settings.folds:
        _, held = divisions[0]
        notes.append(f"there is no val split, so the seed held out {len(held)} pictures")
    return _Prepared(plan, network, pictures, divisions, notes)
