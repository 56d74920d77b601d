"""From a user's model file to the reference: its network in FP32, with a spec."""

from __future__ import annotations

import difflib
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from edgewright.calib_data import conveyor
from edgewright.export import guess
from edgewright.export.conventions import CONVENTIONS, Overrides, as_spec, class_names
from edgewright.export.ends import add_input, cut_decode
from edgewright.export.heads import Layout, recognise
from edgewright.export.hosted.model import HostedModel
from edgewright.export.model import Model
from edgewright.export.read import TAKES_BYTES, WEIGHTS, read_onnx
from edgewright.export.stated import Staging, is_checkpoint, read_checkpoint, stated
from edgewright.runtime.errors import InputError, gist
from edgewright.runtime.spec import Input, Spec
from edgewright.verify.classes import plain
from edgewright.verify.dataset import Dataset
from edgewright.verify.progress import Progress


class Source:
    """A model file that has been read and understood, but has not yet seen a picture."""

    def __init__(
        self, path: Path, overrides: Overrides, datasets: Sequence[Dataset], classes: Sequence[str] | None = None
    ) -> None:
        self.path, self._overrides = path, overrides
        read = (read_checkpoint if is_checkpoint(path) else read_onnx)(path, overrides.size)
        self._staging = read if isinstance(read, Staging) else None
        self._stated: Spec | None
        if isinstance(read, Staging):
            self.family, self._stated, metadata = read.arch, read.spec, {WEIGHTS: read.weights}
            head, count = read.spec.head, len(read.spec.names)
            if overrides.for_input().keys() - ({"color", "mean", "std"} if read.graphs else set()):
                raise InputError(f"{path}: {read.arch} prepares a frame in its own way, so those options do not apply")
        else:
            self._graph, metadata = read
            self._layout, self._stated = self._understood(metadata)
            self.family, head, count = self._layout.family, self._layout.head, self._layout.classes
        self.weights = metadata[WEIGHTS]
        """A hash that, unlike `digest`, covers the files beside this one that are part of the model."""
        if TAKES_BYTES in metadata:
            self._overrides = overrides = replace(overrides, mean=overrides.mean or [0], std=overrides.std or [1])
        if self._stated and overrides.names is None and "names" not in self._stated.guessed:
            self.names, names_guessed = self._stated.names, False
        else:
            assumed = self._stated.names if self._stated else ()
            self.names, names_guessed = class_names(path, count, metadata, datasets, overrides.names, assumed)
        self._keep = list(range(count)) if classes is None else self._indexes(classes)
        self.kept_names = tuple(self.names[index] for index in self._keep)
        if not 0 <= (overrides.iou or 0) <= 1 or not 0 <= (overrides.offset or 0) <= 1:
            raise InputError("--iou and --offset must be from 0 to 1")
        if overrides.offset is not None and head.kind != "gfl":
            raise InputError(f"{path}: --offset does not apply to a {head.kind} head")
        if self._stated:
            if overrides.anchors is not None:
                raise InputError(f"{path}: states its own head, so --anchors does not apply")
            iou = self._stated.iou if overrides.iou is None else overrides.iou
            given = replace(self._stated.input, **overrides.for_input())
            open_fields = ["size"] * ("size" in self._stated.guessed and not overrides.size) + ["names"] * names_guessed
            self._spec = replace(self._stated, input=given, iou=iou, guessed=tuple(open_fields))
            return
        convention = CONVENTIONS[self.family]
        _, _, height, width = self._graph.inputs[self._graph.input][0]
        open_fields = ["color", "mean", "std", "fit", *["offset"] * (head.kind == "gfl")]
        guessed = (*(name for name in open_fields if getattr(overrides, name) is None), *["names"] * names_guessed)
        self._spec = as_spec(Spec(Input(width, height), head, self.names, 0, guessed), convention, overrides)

    def _understood(self, metadata: dict[str, str]) -> tuple[Layout, Spec | None]:
        try:
            return stated(self._graph, metadata) or (recognise(self._graph, self._overrides.anchors), None)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(f"{self.path}: ONNX Runtime cannot run its last layers ({gist(error)})") from None

    @property
    def digest(self) -> str:
        """Of the file; or, for a folder or a name, of the network that came from it."""
        if self._staging and not self.path.is_file():
            return self.weights
        return hashlib.sha256(self.path.read_bytes() if self.path.is_file() else self._graph.to_bytes()).hexdigest()

    @property
    def hosted(self) -> HostedModel | None:
        """The detector, if a program on the host runs it."""
        return self._staging.model(self._spec) if self._staging else None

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
        self, pictures: Dataset | None, progress: Progress, calibrating: bool = True
    ) -> tuple[Model | HostedModel, str]:
        """The model as the user's file computes it, and a line on how its input was chosen."""
        if pictures and calibrating and not (self._stated and self._stated.names == conveyor.NAMES):
            _refuse_the_demo(pictures)
        spec, how = self._spec, f"{self.family}'s convention, unchecked for want of pictures"
        if self._stated:
            how = "stated by the model, or its publisher's"
        elif pictures:
            whole = cut_decode(self._graph, self._layout, range(self._layout.classes))
            frames = [guess.shrunk(frame, spec.input) for frame in pictures.frames(guess.PICTURES)]
            try:
                spec = guess.guess_spec(whole, self._spec, CONVENTIONS[self.family], self._overrides, frames, progress)
            except InputError as error:
                raise InputError(f"{self.path}: {error}") from None
            how = f"{self.family}'s convention" if spec == self._spec else "clearly better than the convention"
            how += f", checked on {len(frames)} pictures"
        how += "; with the options given" if self._overrides.for_input() else ""
        if self._staging and spec.host:
            labels = tuple(self._keep.index(label) if label in self._keep else -1 for label in range(len(self.names)))
            host = replace(spec.host, labels=() if self.kept_names == self.names else labels)
            limit = f"frames as they are, shrunk only beyond {spec.input.width}x{spec.input.height}; --size sets that"
            told = limit if self._staging.limit else f"{spec.input} ({how})"
            return self._staging.model(replace(spec, names=self.kept_names, host=host)), f"input: {told}"
        offset = f", offset {spec.head.offset:g}" * (spec.head.kind == "gfl")
        graph = add_input(cut_decode(self._graph, self._layout, self._keep), spec.input)
        return Model(graph, replace(spec, names=self.kept_names)), f"input: {spec.input}{offset} ({how})"


def _refuse_the_demo(pictures: Dataset) -> None:
    if any(map(conveyor.is_rendered, replace(pictures, aspect=None).frames(guess.PICTURES))):
        raise InputError(
            f"{pictures.path}: holds the demo's synthetic pictures, which suit only the demo's model; "
            "calibrate on pictures from where this model will run"
        )
