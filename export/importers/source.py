"""From a user's model file to the reference: its network in FP32, with a spec."""

from __future__ import annotations

import difflib
import hashlib
import itertools
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Sequence

import numpy as np

from edgewright.calib_data import conveyor
from edgewright.export.importers import families
from edgewright.export.importers.adapters import add_input, cut_decode
from edgewright.export.importers.conventions import Overrides, as_spec, class_names
from edgewright.export.importers.embedded_spec import (
    MultiStageCheckpoint,
    embedded_spec,
    is_checkpoint,
    read_checkpoint,
)
from edgewright.export.importers.heads import Layout, recognise
from edgewright.export.importers.onnx_file import TAKES_BYTES, WEIGHTS, read_onnx
from edgewright.export.importers.preprocessing import search
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.export.model.one_graph import Model
from edgewright.runtime.errors import InputError, gist
from edgewright.runtime.heads import CONVENTIONS
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.classes import plain, relabel
from edgewright.verify.datasets.dataset import Dataset, Item, items_of
from edgewright.verify.progress import Progress


class Source:
    """A model file that has been read and understood, but has not yet seen a picture."""

    def __init__(
        self, path: Path, overrides: Overrides, datasets: Sequence[Dataset], classes: Sequence[str] | None = None
    ) -> None:
        self.path, self._overrides, self._datasets = path, overrides, datasets
        read = (read_checkpoint if is_checkpoint(path) else read_onnx)(path, overrides.size)
        self._multi_stage = read if isinstance(read, MultiStageCheckpoint) else None
        self._stated: Spec | None
        self._by_metadata = False
        if isinstance(read, MultiStageCheckpoint):
            self.family, self._stated, metadata = read.arch, read.spec, {WEIGHTS: read.weights}
            head, count = read.spec.head, len(read.spec.names)
            if overrides.for_input().keys() - ({"color", "mean", "std"} if read.graphs else set()):
                raise InputError(f"{path}: {read.arch} prepares a frame in its own way, so those options do not apply")
        else:
            self._graph, metadata = read
            self._layout, self._stated = self._understood(metadata)
            head, count = self._layout.head, self._layout.classes
            self.family = self._layout.family if self._stated else families.family(self._graph, self._layout, metadata)
        self.weights = metadata[WEIGHTS]
        """A hash that, unlike `digest`, covers the files beside this one that are part of the model."""
        if TAKES_BYTES in metadata:
            overrides = replace(overrides, mean=overrides.mean or [0], std=overrides.std or [1])
        if self._stated and overrides.names is None and "names" not in self._stated.guessed:
            self.names, names_guessed = self._stated.names, False
        else:
            assumed = self._stated.names if self._stated else ()
            self.names, names_guessed = class_names(path, count, metadata, datasets, overrides.names, assumed)
        self._keep = list(range(count)) if classes is None else self._indexes(classes)
        self.kept_names = tuple(self.names[index] for index in self._keep)
        if not 0 <= (overrides.iou or 0) <= 1 or not 0 <= (overrides.offset or 0) <= 1:
            raise InputError("--iou and --offset must be from 0 to 1")
        if overrides.offset is not None and not head.traits.distances:
            raise InputError(f"{path}: --offset does not apply to a {head.kind} head")
        spec = self._as_stated(self._stated, overrides) if self._stated else self._by_convention(metadata, overrides)
        guessed = [field for field in spec.guessed if field != "names" and not overrides.states(field)]
        self._spec = replace(spec, names=self.names, guessed=(*guessed, "names") if names_guessed else tuple(guessed))
        self._normalisation_given = overrides.states("mean") and overrides.states("std")

    def _as_stated(self, spec: Spec, overrides: Overrides) -> Spec:
        """The model's own spec, with the user's changes."""
        head = spec.head
        if overrides.anchors is not None:
            if "anchors" not in spec.guessed or spec.host:
                raise InputError(f"{self.path}: states its own head, so --anchors does not apply")
            head = replace(head, anchors=_by_level(self.path, overrides.anchors, head))
        iou = spec.iou if overrides.iou is None else overrides.iou
        return replace(spec, input=replace(spec.input, **overrides.for_input()), head=head, iou=iou)

    def _by_convention(self, metadata: dict[str, str], overrides: Overrides) -> Spec:
        """The family's usual spec, with the user's changes. All that the file does not settle is in `guessed`."""
        graph, head, convention = self._graph, self._layout.head, CONVENTIONS[self.family]
        guessed = [] if families.states_its_input(graph, self._layout, metadata) else ["color", "mean", "std", "fit"]
        if self._layout.decoded:
            convention = convention._replace(offset=head.offset)
        elif guessed and head.traits.distances:
            guessed.append("offset")
        if families.normalises_inside(graph):
            convention = convention._replace(range="0-255")
        self._by_metadata = not guessed
        _, _, height, width = graph.inputs[graph.input][0]
        return as_spec(Spec(Input(width, height), head, self.names, 0, tuple(guessed)), convention, overrides)

    def _understood(self, metadata: dict[str, str]) -> tuple[Layout, Spec | None]:
        try:
            return embedded_spec(self._graph, metadata) or (recognise(self._graph, self._overrides.anchors), None)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(f"{self.path}: ONNX Runtime cannot run its last layers ({gist(error)})") from None

    @property
    def digest(self) -> str:
        """Of the file; or, for a folder or a name, of the network that came from it."""
        if self._multi_stage and not self.path.is_file():
            return self.weights
        return hashlib.sha256(self.path.read_bytes() if self.path.is_file() else self._graph.to_bytes()).hexdigest()

    @property
    def multi_stage(self) -> MultiStageModel | None:
        """The detector, if a program on the host runs it."""
        return self._multi_stage.model(self._spec) if self._multi_stage else None

    def _indexes(self, classes: Sequence[str]) -> list[int]:
        index = {plain(name): label for label, name in enumerate(self.names)}
        for name in classes or [""]:
            if plain(name) not in index:
                near = difflib.get_close_matches(name, self.names, 1)
                raise InputError(
                    f"{self.path}: has no class {name!r}" + (f"; did you mean {near[0]!r}?" if near else "")
                )
        return list(dict.fromkeys(index[plain(name)] for name in classes))

    def reference(
        self, pictures: Dataset | None, progress: Progress, calibrating: bool = True, judging: bool = True
    ) -> tuple[Model | MultiStageModel, str]:
        """The model as the user's file computes it, and a line on how its input was chosen.

        What nobody stated is checked against the labels of the constructor's datasets, or else on `pictures`.
        `calibrating` says that those will be calibrated on, and `judging` that a verdict will rest on the model.
        """
        if pictures and calibrating and not (self._stated and self._stated.names == conveyor.NAMES):
            _refuse_the_demo(pictures)
        try:
            checked = self._checked(pictures, progress, judging)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        spec, how = checked or self._spec, self._basis(checked)
        if self._multi_stage and spec.host:
            labels = tuple(self._keep.index(label) if label in self._keep else -1 for label in range(len(self.names)))
            host = replace(spec.host, labels=() if self.kept_names == self.names else labels)
            limit = f"frames as they are, shrunk only beyond {spec.input.width}x{spec.input.height}; --size sets that"
            told = limit if self._multi_stage.limit else f"{spec.input} ({how})"
            return self._multi_stage.model(replace(spec, names=self.kept_names, host=host)), f"input: {told}"
        offset = f", offset {spec.head.offset:g}" if spec.head.traits.distances else ""
        graph = add_input(cut_decode(self._graph, self._layout, self._keep), spec.input)
        return Model(graph, replace(spec, names=self.kept_names)), f"input: {spec.input}{offset} ({how})"

    def _checked(self, pictures: Dataset | None, progress: Progress, judging: bool) -> Spec | None:
        """The spec under which the network was seen to work on the user's pictures, or None if it was not."""
        # A checkpoint's head is beyond doubt, so only a normalisation that it does not state is left to check.
        if self._multi_stage or (self._stated and not (pictures and {"mean", "std"} & set(self._spec.guessed))):
            return None
        whole = cut_decode(self._graph, self._layout, range(self._layout.classes))
        if not pictures:
            if not self._normalisation_given:
                search.check_sanity(whole, self._spec)
            return None
        try:
            return search.guess_spec(whole, self._spec, pictures, self._labelled(pictures), progress)
        except search.NotWorkingError as error:
            # A checkpoint may just be poorly trained. It can be scored, but no verdict may rest on senseless boxes.
            if self._stated and (error.quiet or not judging):
                return None
            # Pictures with nothing in them do not contradict the metadata.
            if self._by_metadata and error.quiet:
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
        start, usual = self._spec, f"the {self.family} convention"
        if {"color", "mean", "std", "fit", "offset"}.isdisjoint(start.guessed):
            if not (self._stated or self._by_metadata):
                return "as the options say"
            basis = "stated by the model" if self._stated else f"{usual}, by the file's metadata"
        elif checked is None:
            basis = f"{usual}, not confirmed on pictures"
        elif (checked.input, checked.head) != (start.input, start.head):
            basis = f"clearly better on the pictures than {usual}"
        else:
            basis = f"{usual}, checked {'on the pictures' if checked == start else 'against the labels'}"
        return f"{basis}; with the options given" if self._overrides.for_input() else basis


def _with_labels(dataset: Dataset, labels: np.ndarray, names: tuple[str, ...]) -> Dataset:
    """The dataset with `labels[label]` for each label."""

    def relabelled(index: int) -> Item:
        item = dataset.items[index]
        return item._replace(truth=item.truth and item.truth.relabel(labels))

    return replace(dataset, items=items_of(len(dataset), relabelled), names=names)


def _by_level(path: Path, anchors: Sequence[float], head: Head) -> tuple[tuple[float, ...], ...]:
    """The user's anchors, shared among the levels as the head's own are."""
    counts = [len(level) for level in head.anchors]
    if len(anchors) != sum(counts) or min(anchors) <= 0:
        pairs = ", ".join(str(count // 2) for count in counts)
        raise InputError(f"{path}: --anchors needs positive width,height pairs for its levels: {pairs}")
    values = iter(anchors)
    return tuple(tuple(map(float, itertools.islice(values, count))) for count in counts)


def _refuse_the_demo(pictures: Dataset) -> None:
    if any(map(conveyor.is_rendered, replace(pictures, aspect=None).frames(search.PICTURES))):
        raise InputError(
            f"{pictures.path}: holds the demo's synthetic pictures, which suit only the demo's model; "
            "calibrate on pictures from where this model will run"
        )
