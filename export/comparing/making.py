"""From an entry's name to its bundle. Each step's folder is named after all that went into it."""

from __future__ import annotations

import hashlib
import re
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Callable

import numpy as np

from edgewright.export.conversion import convert
from edgewright.export.targets.profiles import find_target
from edgewright.models import require_torch
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.manifest import MANIFEST
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.device import this_device
from edgewright.runtime.errors import InputError
from edgewright.verify.comparing import Entry
from edgewright.verify.comparing.contest import Contest, describe
from edgewright.verify.comparing.ledger import fingerprint, key
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import Progress

_BEST = "best.safetensors"
# No architecture's name looks so, though some of timm's have a dot.
_FILE = re.compile(r".*([/\\].*|\.(onnx|safetensors|pth?|ckpt|weights|cfg|pkl|pdparams|tar))", re.IGNORECASE)


class Maker:
    """Trains and converts entries, with the options `training` and `converting`. Finished work is not done again."""

    def __init__(
        self,
        contest: Contest,
        target: str,
        converting: dict[str, Any],
        training: dict[str, Any],
        progress: Progress,
        log: Callable[[str], None],
    ) -> None:
        self._contest = contest
        self._target = target
        self._converting = converting
        self._training = training
        self._progress = progress
        self._log = log
        pictures = open_dataset(converting["calib"] or converting["data"], calibration=True)
        limits = [converting[name] for name in ("precision", "max_drop", "seed")]
        profile = _digest(Path(target)) if Path(target).is_file() else None
        datasets = fingerprint(contest.dataset), fingerprint(pictures)
        self._conversion_key = key(version("edgewright"), this_device().key, profile, target, limits, *datasets)

    def plan(self, entry: Entry) -> Callable[[], None]:
        """The job that gives the entry its bundle."""
        path = Path(entry.name)
        if (path / MANIFEST).is_file():
            entry.bundle = entry.name
            return lambda: None
        if not path.exists() and _FILE.fullmatch(entry.name) and ":" not in entry.name:
            raise InputError(f"{path}: no such file")
        if path.exists() or ":" in entry.name:
            return lambda: self._convert(entry, path / _BEST if (path / _BEST).is_file() else path)
        require_torch()
        from edgewright.models import architecture
        from edgewright.models.training.settings import Settings

        arch = architecture.full_name(entry.name)
        step = key(arch, Settings(**self._training), self._training_pictures)
        return lambda: self._convert(entry, self._trained(entry, arch, step))

    @cached_property
    def _training_pictures(self) -> str:
        """The fingerprint of the pictures that training uses, which are left out of the scoring."""
        from edgewright.models.training import splits

        contest = self._contest
        usable, own_val, _ = splits.usable_pictures(Path(self._converting["data"]))
        paths = [item.path for item in usable.items]
        first_val = len(paths) - own_val
        trained, choosing = set(paths[:first_val]), set(paths[first_val:])
        seen = np.array([item.path in trained for item in contest.dataset.items])
        if seen.all():
            raise InputError(f"{usable.path}: needs a train split to train on, and a val or test split to score on")
        contest.leave_out(seen, "training uses")
        if any(item.path in choosing for item in contest.dataset.items):
            contest.notes.append("the val split also chose each run's best checkpoint, so a test split is fairer")
        return fingerprint(usable)

    def _trained(self, entry: Entry, arch: str, step: str) -> Path:
        from edgewright.models.training import train

        ledger = self._contest.ledger
        folder = self._place("runs", entry, step)
        if not (ledger.get(step) and (folder / _BEST).is_file()):
            self._log(f"{entry.name}: training")
            watchers: dict[str, Any] = {"progress": self._progress, "log": self._log}
            train(arch, self._converting["data"], folder, resume=True, **watchers, **self._training)
            ledger.add(step, arch)
        return folder / _BEST

    def _convert(self, entry: Entry, model: Path) -> None:
        ledger = self._contest.ledger
        step = key(_digest(model), self._conversion_key)
        folder = self._place("bundles", entry, step)
        if not (ledger.get(step) and folder.exists()):
            self._log(f"{entry.name}: converting")
            report = convert(model, folder, targets=[self._target], progress=self._progress, **self._converting)
            ledger.add(step, [asdict(result) for result in (*report.targets, *report.rejected, *report.also)])
        entry.bundle = str(folder)
        if not find_target(self._target).here:
            selected, *others = (Result(**result) for result in ledger.get(step))
            describe(entry, Bundle(folder), selected, others)

    def _place(self, kind: str, entry: Entry, step: str) -> Path:
        name = re.sub(r"[^\w.-]+", "-", Path(entry.name).name, flags=re.ASCII).strip(".-")[:60]
        return self._contest.folder / kind / f"{name or 'model'}-{step}"


def _digest(path: Path) -> str:
    """A hash of a file, of the files in a folder, or of a name to download."""
    digest = hashlib.sha256(b"" if path.exists() else ascii(path.as_posix()).encode())
    # Darknet's weights are nothing without the cfg beside them.
    pair = [path.with_suffix(".cfg"), path] if path.suffix == ".weights" else [path]
    for file in filter(Path.is_file, sorted(path.iterdir()) if path.is_dir() else pair):
        with file.open("rb") as stream:
            while block := stream.read(2**20):
                digest.update(block)
    return digest.hexdigest()
