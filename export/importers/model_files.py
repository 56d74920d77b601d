"""The three kinds of model file: a multi-stage checkpoint, one graph with an embedded spec, and a plain ONNX file.

They differ in where the spec comes from, and in how much of it has to be checked on pictures.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Mapping, Sequence

from edgewright.export.graph.core import Graph
from edgewright.export.importers import families
from edgewright.export.importers.adapters import add_input, cut_decode
from edgewright.export.importers.conventions import Overrides, as_spec, class_names, with_overrides
from edgewright.export.importers.embedded_spec import (
    MultiStageCheckpoint,
    embedded_spec,
    is_checkpoint,
    read_checkpoint,
)
from edgewright.export.importers.heads import Layout, recognise
from edgewright.export.importers.onnx_file import TAKES_BYTES, WEIGHTS, read_onnx
from edgewright.export.importers.other_formats import refuse_other_formats
from edgewright.export.importers.preprocessing.search import NotWorkingError
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.export.model.one_graph import Model
from edgewright.runtime.errors import InputError, gist
from edgewright.runtime.heads import CONVENTIONS, Convention
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.dataset import Dataset


def read_model_file(path: Path, overrides: Overrides) -> ModelFile:
    """Read a file, a folder or a name such as `hf:org/model`, and find out which kind it is."""
    refuse_other_formats(path)
    if is_checkpoint(path):
        content = read_checkpoint(path, overrides.size, overrides.names)
    else:
        content = read_onnx(path, overrides.size)
    if isinstance(content, MultiStageCheckpoint):
        return MultiStageFile(path, overrides, content)
    graph, metadata = content
    if TAKES_BYTES in metadata:
        overrides = replace(overrides, mean=overrides.mean or [0], std=overrides.std or [1])
    try:
        layout, spec = embedded_spec(graph, metadata) or (recognise(graph, overrides.anchors), None)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise InputError(f"{path}: ONNX Runtime cannot run its last layers ({gist(error)})") from None
    if spec:
        return EmbeddedSpecFile(path, overrides, graph, metadata, layout, spec)
    return PlainOnnxFile(path, overrides, graph, metadata, layout)


class ModelFile(ABC):
    """A user's file that has been read, and the user's changes to its spec."""

    path: Path
    overrides: Overrides
    family: str
    head: Head
    weights: str
    """A hash of the model, with any files beside this one that are part of it."""
    embedded_names: tuple[str, ...] = ()
    """The classes of its embedded spec, if it has one."""
    input_stated_by: str | None = "stated by the model"
    """In words, how the file settles its preprocessing. None if it does not."""

    @abstractmethod
    def class_names(self, datasets: Sequence[Dataset]) -> tuple[tuple[str, ...], bool]:
        """The names of all its classes, and whether they are a guess."""

    @abstractmethod
    def spec(self, names: tuple[str, ...]) -> Spec:
        """The spec before any picture is seen, with the user's changes. `guessed` lists what the file leaves open."""

    @abstractmethod
    def network_to_check(self, spec: Spec, has_pictures: bool) -> Graph | None:
        """The network, ending at the logits of all classes, if `spec` has to be checked by running it."""

    def excuses(self, error: NotWorkingError, judging: bool) -> bool:
        """Whether the model may be used although it was not seen to work. `judging` says that a verdict rests on it."""
        return False

    @abstractmethod
    def model(self, spec: Spec, keep: Sequence[int]) -> Model | MultiStageModel:
        """The detector under `spec`, reporting only the classes at the indexes `keep`, in that order."""

    @abstractmethod
    def input_line(self, spec: Spec, basis: str) -> str:
        """How frames are preprocessed, for the user. `basis` says what that rests on."""

    @abstractmethod
    def network_digest(self) -> str:
        """A hash that stands in for the file's where the model is a folder or a name."""


class MultiStageFile(ModelFile):
    """A checkpoint of a detector that a host program runs. Its spec is complete, so nothing is checked on pictures."""

    def __init__(self, path: Path, overrides: Overrides, checkpoint: MultiStageCheckpoint) -> None:
        adjustable = {"color", "mean", "std"} if checkpoint.graphs else set()
        if overrides.for_input().keys() - adjustable:
            raise InputError(
                f"{path}: {checkpoint.arch} prepares a frame in its own way, so those options do not apply"
            )
        self.path = path
        self.overrides = overrides
        self.checkpoint = checkpoint
        self.family = checkpoint.arch
        self.head = checkpoint.spec.head
        self.weights = checkpoint.weights
        self.embedded_names = checkpoint.spec.names

    def class_names(self, datasets: Sequence[Dataset]) -> tuple[tuple[str, ...], bool]:
        return _names_of_embedded(self, self.checkpoint.spec, {}, datasets)

    def spec(self, names: tuple[str, ...]) -> Spec:
        return with_overrides(self.path, replace(self.checkpoint.spec, names=names), self.overrides)

    def network_to_check(self, spec: Spec, has_pictures: bool) -> Graph | None:
        return None

    def model(self, spec: Spec, keep: Sequence[int]) -> MultiStageModel:
        assert spec.host
        names = tuple(spec.names[index] for index in keep)
        labels: tuple[int, ...] = ()
        if names != spec.names:
            # The graphs keep every class. The host program renumbers those that are kept, and drops the others.
            labels = tuple(keep.index(label) if label in keep else -1 for label in range(len(spec.names)))
        return self.checkpoint.model(replace(spec, names=names, host=replace(spec.host, labels=labels)))

    def input_line(self, spec: Spec, basis: str) -> str:
        if self.checkpoint.keeps_frame_size:
            return f"frames as they are, shrunk only beyond {spec.input.width}x{spec.input.height}; --size sets that"
        return f"{spec.input} ({basis})"

    def network_digest(self) -> str:
        return self.weights


class OneGraphFile(ModelFile):
    """A detector that is one network. `layout` says which channels of its last layers mean what."""

    def __init__(
        self, path: Path, overrides: Overrides, graph: Graph, metadata: Mapping[str, str], layout: Layout
    ) -> None:
        self.path = path
        self.overrides = overrides
        self.family = layout.family
        self.head = layout.head
        self.weights = metadata[WEIGHTS]
        self._graph = graph
        self._metadata = metadata
        self._layout = layout

    def network_to_check(self, spec: Spec, has_pictures: bool) -> Graph | None:
        return cut_decode(self._graph, self._layout, range(self._layout.classes))

    def model(self, spec: Spec, keep: Sequence[int]) -> Model:
        graph = add_input(cut_decode(self._graph, self._layout, keep), spec.input)
        return Model(graph, replace(spec, names=tuple(spec.names[index] for index in keep)))

    def input_line(self, spec: Spec, basis: str) -> str:
        offset = f", offset {spec.head.offset:g}" if spec.head.traits.distances else ""
        return f"{spec.input}{offset} ({basis})"

    def network_digest(self) -> str:
        return hashlib.sha256(self._graph.to_bytes()).hexdigest()


class EmbeddedSpecFile(OneGraphFile):
    """A checkpoint, or an ONNX file that `describe` wrote."""

    def __init__(
        self, path: Path, overrides: Overrides, graph: Graph, metadata: Mapping[str, str], layout: Layout, spec: Spec
    ) -> None:
        super().__init__(path, overrides, graph, metadata, layout)
        self.embedded_names = spec.names
        self._spec = spec

    def class_names(self, datasets: Sequence[Dataset]) -> tuple[tuple[str, ...], bool]:
        return _names_of_embedded(self, self._spec, self._metadata, datasets)

    def spec(self, names: tuple[str, ...]) -> Spec:
        return with_overrides(self.path, replace(self._spec, names=names), self.overrides)

    def network_to_check(self, spec: Spec, has_pictures: bool) -> Graph | None:
        # Its head is beyond doubt, so only a normalisation that it does not state is left to check.
        if has_pictures and {"mean", "std"} & set(spec.guessed):
            return super().network_to_check(spec, has_pictures)
        return None

    def excuses(self, error: NotWorkingError, judging: bool) -> bool:
        # A checkpoint may just be poorly trained. It can be scored, but no verdict may rest on senseless boxes.
        return error.quiet or not judging


class PlainOnnxFile(OneGraphFile):
    """Another tool's ONNX file. Its head is recognised from the graph, and its spec is its family's convention."""

    def __init__(
        self, path: Path, overrides: Overrides, graph: Graph, metadata: Mapping[str, str], layout: Layout
    ) -> None:
        super().__init__(path, overrides, graph, metadata, layout)
        self.family = families.family(graph, layout, metadata)
        self._by_metadata = families.states_its_input(graph, layout, metadata)
        self.input_stated_by = f"the {self.family} convention, by the file's metadata" if self._by_metadata else None

    def class_names(self, datasets: Sequence[Dataset]) -> tuple[tuple[str, ...], bool]:
        return class_names(self.path, self._layout.classes, self._metadata, datasets, self.overrides.names)

    def spec(self, names: tuple[str, ...]) -> Spec:
        convention = _convention(self.family)
        guessed = [] if self._by_metadata else ["color", "mean", "std", "fit"]
        if self._layout.decoded:
            convention = convention._replace(offset=self.head.offset)
        elif not self._by_metadata and self.head.traits.distances:
            guessed.append("offset")
        if families.normalises_inside(self._graph):
            convention = convention._replace(range="0-255")
        _, _, height, width = self._graph.inputs[self._graph.input][0]
        return as_spec(Spec(Input(width, height), self.head, names, 0, tuple(guessed)), convention, self.overrides)

    def excuses(self, error: NotWorkingError, judging: bool) -> bool:
        # Pictures with nothing in them do not contradict the metadata.
        return self._by_metadata and error.quiet


def _names_of_embedded(
    file: ModelFile, spec: Spec, metadata: Mapping[str, str], datasets: Sequence[Dataset]
) -> tuple[tuple[str, ...], bool]:
    """The embedded spec's names, unless the user gives others or the spec only assumes them."""
    if file.overrides.names is None and "names" not in spec.guessed:
        return spec.names, False
    return class_names(file.path, len(spec.names), metadata, datasets, file.overrides.names, spec.names)


def _convention(family: str) -> Convention:
    if family not in CONVENTIONS:
        raise InputError(f"it has a {family} head, for which no usual preprocessing is known; state its spec")
    return CONVENTIONS[family]
