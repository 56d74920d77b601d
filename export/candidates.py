"""The models that could ship for one target, and where each stage on the way to them loses accuracy."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable, Sequence

import numpy as np

from edgewright.export.guess import shrunk
from edgewright.export.half import to_half
from edgewright.export.harm import Harm
from edgewright.export.model import Model
from edgewright.export.passes import optimise
from edgewright.export.quantise import quantise
from edgewright.export.quantise.search import Culprit
from edgewright.export.shapes import smaller, with_shapes
from edgewright.export.sparse import with_sparse_head
from edgewright.export.targets import Target
from edgewright.runtime.fit import fitted
from edgewright.verify.dataset import Dataset
from edgewright.verify.progress import Progress
from edgewright.verify.reference import bulk

_FP16_PICTURES, _DIAGNOSIS_PICTURES = 64, 24
_ADVICE = {
    "passes": "this is a fault in edgewright; please report it with the model",
    "fitting": "this model depends on its padding or its resizing; use --precision fp32",
    "int8": "calibrate on more pictures from the real site, or use --precision fp16 or fp32",
    "fp16": "use --precision fp32",
    "engine": "the engine does not compute what the graph says; try another --target, or another version of it",
}


class Candidates:
    def __init__(
        self,
        reference: Model,
        target: Target,
        pictures: Dataset | None,
        frame_sizes: Sequence[tuple[int, int]],
        notes: list[str],
    ) -> None:
        self.target, self._reference, self._pictures, self._notes = target, reference, pictures, notes
        self._frame_sizes = frame_sizes
        given = reference.spec.input
        noise = np.random.default_rng(0).integers(0, 256, (given.height, given.width, 3), np.uint8)
        pixels = fitted(reference.spec, reference.windows, next(pictures.frames(1)) if pictures else noise)
        self.whole = replace(reference, graph=optimise(reference.graph, target.passes, pixels, notes))
        """FP32 on the full input: the same function as the reference."""
        if target.cpu:
            self.whole = with_sparse_head(self.whole)
        self.shaped = self._shaped(self.whole)
        self.work = self.whole.graph.multiply_adds()
        self._reduced: tuple[str, Model] | None = None
        self._culprits: list[Culprit] = []

    def _shaped(self, model: Model) -> Model:
        # Other devices build an engine slowly, so they get a second shape only for a fixed camera.
        return with_shapes(model, self._frame_sizes) if self.target.cpu or len(self._frame_sizes) == 1 else model

    def reduced(self, precision: str, seed: int, progress: Progress) -> Model:
        """The model in `int8` or `fp16`."""
        assert self._pictures
        model = self.shaped
        if precision == "fp16":
            inputs = (fitted(model.spec, model.windows, frame) for frame in self._pictures.frames(_FP16_PICTURES))
            graph, kept = to_half(model.graph, progress(inputs, "Measuring ranges", None))
            model = replace(model, graph=graph)
            if kept:
                self._notes.append(f"{len(kept)} nodes stay FP32, since they could overflow: {_listed(kept)}")
        else:
            if model.spec.input.interpolation == "cubic" and self.target.cpu:
                # Cubic resizing takes a tenth of a fast frame, and moves boxes no more than rounding does.
                model = replace(
                    model, spec=replace(model.spec, input=replace(model.spec.input, interpolation="linear"))
                )
            model, self._culprits = quantise(model, self.target.scheme, self._pictures, seed, progress)
            kept = [name for culprit in self._culprits if culprit.kept_float for name in culprit.layers]
            if kept:
                self._notes.append(f"left in float on {self.target.name}, since INT8 hurts most there: {_listed(kept)}")
        self._reduced = precision, model
        return model

    def smaller(self, model: Model) -> list[Model]:
        return [self._shaped(small) for small in smaller(model)]

    def diagnose(self, engine: str) -> str:
        """Which stage moves the boxes most. `engine` is the one that ran the last stage."""
        assert self._pictures
        frames = [shrunk(frame, self.whole.spec.input) for frame in self._pictures.frames(_DIAGNOSIS_PICTURES)]
        stages = [("passes", self.whole), ("fitting", self.shaped), *filter(None, [self._reduced])]
        literal = replace(bulk(), literal=True)
        pipelines = [model.pipeline("onnxruntime", literal) for model in (self._reference, *(m for _, m in stages))]
        pipelines.append(stages[-1][1].pipeline(engine, bulk()))
        names = [*(name for name, _ in stages), "engine"]
        harms = {name: Harm(before, frames)(after) for name, before, after in zip(names, pipelines, pipelines[1:])}
        if self._reduced:
            # Two sound runs of a rounded graph round differently, so only what the engine adds to that counts.
            harms["engine"] = max(0.0, Harm(pipelines[-3], frames)(pipelines[-1]) - harms[self._reduced[0]])
        worst = max(harms, key=harms.__getitem__)
        text = "boxes move, by stage: " + ", ".join(f"{name} {harm:.1f}%" for name, harm in harms.items())
        layers = [name for culprit in self._culprits if not culprit.kept_float for name in culprit.layers]
        if worst == "int8":
            text += f"; most in {_listed(layers)}" if layers else "; spread over many layers"
        return f"{text}; {_ADVICE[worst]}" if harms[worst] > 0.1 else f"{text}; none explains the verdict"


def _listed(names: Iterable[str]) -> str:
    """As the user's file has them."""
    plain = list(dict.fromkeys(name.split("@")[0] for name in names))
    return ", ".join(plain[:6]) + ", ..." * (len(plain) > 6)
