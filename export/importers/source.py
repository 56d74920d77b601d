"""From a user's model file to the reference: its network in FP32, with a spec."""

from __future__ import annotations

import difflib
import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Sequence

import numpy as np

from edgewright.calib_data import conveyor
from edgewright.export.importers.conventions import Overrides
from edgewright.export.importers.model_files import MultiStageFile, read_model_file
from edgewright.export.importers.preprocessing import search
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.export.model.one_graph import Model
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Spec
from edgewright.verify.datasets.classes import plain, relabel
from edgewright.verify.datasets.dataset import Dataset, Item, items_of
from edgewright.verify.progress import Progress


class Source:
    """A model file that has been read and understood, but has not yet seen a picture.

    `datasets` may lend the model their class names, and their labels check its preprocessing. `classes` are the names
    of those to keep; by default all are.
    """

    def __init__(
        self, path: Path, overrides: Overrides, datasets: Sequence[Dataset], classes: Sequence[str] | None = None
    ) -> None:
        if not all(0 <= value <= 1 for value in (overrides.iou, overrides.offset) if value is not None):
            raise InputError("--iou and --offset must be from 0 to 1")
        self.path = path
        self._overrides = overrides
        self._datasets = datasets
        self._file = file = read_model_file(path, overrides)
        if overrides.offset is not None and not file.head.traits.distances:
            raise InputError(f"{path}: --offset does not apply to a {file.head.kind} head")
        self.family = file.family
        self.weights = file.weights
        """A hash that, unlike `digest`, covers the files beside this one that are part of the model."""
        self.names, names_guessed = file.class_names(datasets)
        self._keep = list(range(len(self.names))) if classes is None else self._indexes(classes)
        self.kept_names = tuple(self.names[index] for index in self._keep)
        spec = file.spec(self.names)
        guessed = [field for field in spec.guessed if field != "names" and not file.overrides.states(field)]
        if names_guessed:
            guessed.append("names")
        self._spec = replace(spec, guessed=tuple(guessed))

    @property
    def digest(self) -> str:
        """A hash of the file; or, for a folder or a name, of the network that came from it."""
        if self.path.is_file():
            return hashlib.sha256(self.path.read_bytes()).hexdigest()
        return self._file.network_digest()

    @property
    def multi_stage(self) -> MultiStageModel | None:
        """The detector with all its classes, if it is a multi-stage one."""
        return self._file.checkpoint.model(self._spec) if isinstance(self._file, MultiStageFile) else None

    def reference(
        self, pictures: Dataset | None, progress: Progress, calibrating: bool = True, judging: bool = True
    ) -> tuple[Model | MultiStageModel, str]:
        """The model as the user's file computes it, and a line on how its input was chosen.

        What nobody stated is checked against the labels of the constructor's datasets, or else on `pictures`.
        `calibrating` says that those will be calibrated on, and `judging` that a verdict will rest on the model.
        """
        if pictures and calibrating and self._file.embedded_names != conveyor.NAMES:
            _refuse_the_demo(pictures)
        try:
            checked = self._checked(pictures, progress, judging)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        spec = checked or self._spec
        return self._file.model(spec, self._keep), f"input: {self._file.input_line(spec, self._basis(checked))}"

    def _indexes(self, classes: Sequence[str]) -> list[int]:
        """The model's label for each of these names, each once."""
        index = {plain(name): label for label, name in enumerate(self.names)}
        # An empty list is refused as an empty name is.
        for name in classes or [""]:
            if plain(name) not in index:
                near = difflib.get_close_matches(name, self.names, 1)
                hint = f"; did you mean {near[0]!r}?" if near else ""
                raise InputError(f"{self.path}: has no class {name!r}{hint}")
        return list(dict.fromkeys(index[plain(name)] for name in classes))

    def _checked(self, pictures: Dataset | None, progress: Progress, judging: bool) -> Spec | None:
        """The spec under which the network was seen to work on the user's pictures, or None if it was not."""
        network = self._file.network_to_check(self._spec, bool(pictures))
        if network is None:
            return None
        if not pictures:
            if not (self._file.overrides.states("mean") and self._file.overrides.states("std")):
                search.check_sanity(network, self._spec)
            return None
        try:
            return search.guess_spec(network, self._spec, pictures, self._labelled(pictures), progress)
        except search.NotWorkingError as error:
            if self._file.excuses(error, judging):
                return None
            raise

    def _labelled(self, pictures: Dataset) -> Dataset | None:
        """The first dataset that has labels of the model's classes, with labels that index those."""
        for dataset in (*self._datasets, pictures):
            # Labels of other classes are no evidence. Whoever needs them to match says so.
            with suppress(InputError):
                if dataset.names and all(item.truth is not None for item in dataset.items):
                    kept = relabel(dataset, self.names, self.kept_names)
                    return _with_labels(kept, np.array(self._keep), self.names)
        return None

    def _basis(self, checked: Spec | None) -> str:
        """In words, what the input rests on."""
        start = self._spec
        usual = f"the {self.family} convention"
        if {"color", "mean", "std", "fit", "offset"}.isdisjoint(start.guessed):
            if self._file.input_stated_by is None:
                return "as the options say"
            basis = self._file.input_stated_by
        elif checked is None:
            basis = f"{usual}, not confirmed on pictures"
        elif (checked.input, checked.head) != (start.input, start.head):
            basis = f"clearly better on the pictures than {usual}"
        elif checked.guessed == start.guessed:
            basis = f"{usual}, checked on the pictures"
        else:
            basis = f"{usual}, checked against the labels"
        return f"{basis}; with the options given" if self._overrides.for_input() else basis


def _with_labels(dataset: Dataset, labels: np.ndarray, names: tuple[str, ...]) -> Dataset:
    """The dataset with `labels[label]` for each label."""

    def relabelled(index: int) -> Item:
        item = dataset.items[index]
        return item if item.truth is None else item._replace(truth=item.truth.relabel(labels))

    return replace(dataset, items=items_of(len(dataset), relabelled), names=names)


def _refuse_the_demo(pictures: Dataset) -> None:
    if any(map(conveyor.is_rendered, replace(pictures, aspect=None).frames(search.PICTURES))):
        raise InputError(
            f"{pictures.path}: holds the demo's synthetic pictures, which suit only the demo's model; "
            "calibrate on pictures from where this model will run"
        )
