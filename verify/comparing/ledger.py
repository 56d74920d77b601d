"""The finished steps of a comparison, each under a key made of all that it depends on."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.runtime.errors import InputError
from edgewright.runtime.io.files import is_empty, new_file
from edgewright.verify.datasets.dataset import Dataset

LEDGER, _KEY = "compare.json", "edgewright_steps"


class Ledger:
    """The outcomes in a comparison's `compare.json`, from which a second run resumes."""

    def __init__(self, folder: Path) -> None:
        """The folder must be new, empty, or a comparison's."""
        self._path = folder / LEDGER
        self._steps: dict[str, Any] = {}
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            self._steps = dict(json.loads(self._path.read_bytes())[_KEY])
            return
        if not is_empty(folder):
            raise InputError(f"{folder}: exists and has no sound {LEDGER}, so it is left alone; choose another -o")
        self._save()

    def get(self, step: str) -> Any:
        """The outcome of the step with this `key`, or None if it has not finished."""
        return self._steps.get(step)

    def add(self, step: str, outcome: Any) -> None:
        """Record a step's outcome, which must fit in JSON, and save the file."""
        self._steps[step] = outcome
        self._save()

    def _save(self) -> None:
        with new_file(self._path) as draft:
            draft.write_text(json.dumps({_KEY: self._steps}, indent=1), encoding="utf-8")


def key(*facts: object) -> str:
    """A short hash of all that a step depends on."""
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:10]


def fingerprint(dataset: Dataset) -> str:
    """A hash of the labels and of the pictures' names and lengths, so that a copy of a dataset has the same one."""
    digest = hashlib.sha256(ascii(dataset.names).encode())
    for item in dataset.items:
        digest.update(ascii((item.path.name, item.path.stat().st_size, item.frame_number)).encode())
        if item.truth is None:
            continue
        # Entries are ranked by their boxes, so landmarks do not count.
        for values in item.truth._replace(landmarks=None):
            if isinstance(values, np.ndarray):
                digest.update(values.tobytes())
    return digest.hexdigest()
