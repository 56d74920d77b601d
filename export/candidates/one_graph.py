"""The candidates of a detector that is one graph."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Callable, Iterator, Sequence

import numpy as np

from edgewright.compiler.program import ProgramError
from edgewright.export.candidates.builder import Candidate, CandidateBuilder, Quantised
from edgewright.export.candidates.shapes import open_sized, smaller, with_shapes
from edgewright.export.candidates.sparse import with_sparse_head
from edgewright.export.graph.core import Graph
from edgewright.export.model.one_graph import Model
from edgewright.export.native import UnsupportedOperator
from edgewright.export.quantise import quantise
from edgewright.export.quantise.scheme import NATIVE, Scheme
from edgewright.export.targets.decoded import with_top
from edgewright.export.targets.lowering import lower
from edgewright.export.targets.profiles import Target
from edgewright.export.targets.standalone import standalone
from edgewright.runtime import engines
from edgewright.runtime.inference.preprocess import preprocessed
from edgewright.runtime.layer_names import source_layer
from edgewright.runtime.spec import Spec
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.progress import Progress

_PEAK_PICTURES = 64
# What each value of `Target.outputs` adds to a graph.
_OUTPUT_ADAPTERS: dict[str, Callable[[Graph, Spec], Graph]] = {
    "logits": lambda graph, _: graph,
    "top": with_top,
    "final": standalone,
}


class OneGraphBuilder(CandidateBuilder[Model]):
    """`frame_sizes` are the widths and heights of the frames to expect, which decide the input shapes."""

    def __init__(
        self,
        reference: Model,
        target: Target,
        pictures: Dataset | None,
        frame_sizes: Sequence[tuple[int, int]],
        quantised: Quantised | None = None,
    ) -> None:
        super().__init__(reference, target, pictures, quantised)
        self._frame_sizes = frame_sizes
        given = reference.spec.input
        noise = np.random.default_rng(0).integers(0, 256, (given.height, given.width, 3), np.uint8)
        pixels = preprocessed(reference.spec, reference.input_shapes, next(pictures.frames(1)) if pictures else noise)
        self.full_size = replace(reference, graph=self._optimised(reference.graph, pixels))
        # A graph that the target cannot take is refused now, and not after minutes of quantising.
        lower(self.full_size.graph, target)
        self._dense = self.full_size
        if target.cpu and target.outputs == "logits":
            self.full_size = with_sparse_head(self.full_size)
        self.multi_shape = self._with_input_shapes(self.full_size)
        self.work = self.full_size.graph.multiply_adds()

    def _with_input_shapes(self, model: Model) -> Model:
        # Accelerators build an engine slowly, so they get a second shape only for a fixed camera.
        worth = self.target.outputs != "final" and (self.target.cpu or len(self._frame_sizes) == 1)
        shaped = with_shapes(model, self._frame_sizes) if worth else model
        return shaped if shaped.shapes else model

    def quantised(self, precision: str, seed: int, progress: Progress, tune: float = 0) -> Candidate[Model]:
        # Measuring runs one graph at all input shapes. One whose sizes are fixed is measured on the full input.
        model = self.multi_shape if open_sized(self.multi_shape) else self.full_size
        if precision == "int8" and self._compiles(self._dense):
            # The compiler leaves out cells by itself, so the class layers are quantised with the rest.
            dense = replace(self._dense, shapes=model.shapes)
            made = self._with_programs(self._int8(dense, NATIVE, seed, tune, progress))
        elif precision == "int8":
            made = self._int8(model, self.target.scheme, seed, tune, progress)
        else:
            made = Candidate("fp16", self._half(model, precision, progress))
        return replace(made, model=replace(made.model, shapes=self.multi_shape.shapes))

    def _compiles(self, model: Model) -> bool:
        """Whether the model can have programs here. If the graph is why it cannot, that is noted."""
        if not (self.target.native and engines.installed(engines.NATIVE)):
            return False
        try:
            model.program_for(model.input_shapes[-1])
        except UnsupportedOperator as error:
            cause = f"it cannot take the {error.op} node {source_layer(error.node)}"
        except ProgramError as error:
            cause = str(error)
        else:
            return True
        self._note(f"{self.target.name}: the native engine is no candidate, since {cause}")
        return False

    def _with_programs(self, made: Candidate[Model]) -> Candidate[Model]:
        """Another engine runs the same graph where the compiled one is missing, and needs its head made sparse."""
        compiled = made.model.graph if self._compiles(made.model) else None
        return replace(made, model=replace(with_sparse_head(made.model), compiled=compiled))

    def _int8(self, model: Model, scheme: Scheme, seed: int, tune: float, progress: Progress) -> Candidate[Model]:
        assert self.pictures
        teacher, given = model, model.spec.input
        if given.interpolation == "cubic" and self.target.cpu:
            # Cubic resizing takes a tenth of a fast frame, and moves boxes no more than rounding does.
            model = replace(model, spec=replace(model.spec, input=replace(given, interpolation="linear")))
        model, sensitive = self._quantised_once(
            (seed, scheme), partial(quantise, model, scheme, self.pictures, seed, progress)
        )
        untuned = model
        if tune:
            model = self._tuned(teacher, model, scheme, seed, tune, progress)
        rounded = replace(model, shapes=self.multi_shape.shapes)
        return Candidate("int8", self._half(model, "int8", progress), rounded, sensitive, model is not untuned)

    def _tuned(
        self, teacher: Model, model: Model, scheme: Scheme, seed: int, minutes: float, progress: Progress
    ) -> Model:
        from edgewright.export import tuning

        assert self.pictures
        steps = progress(tuning.for_minutes(minutes), f"Tuning for {minutes:g} minutes", None)
        model, taken, error = tuning.tune(teacher, model, scheme, self.pictures, steps, seed)
        outcome = f"took {1 - error:.0%} off INT8's error" if error < 1 else "found nothing better than plain INT8"
        self._note(f"{self.target.name}: {taken} steps of tuning {outcome} on held-out calibration pictures")
        return model

    def _half(self, model: Model, precision: str, progress: Progress) -> Model:
        graph, fp32_nodes = self._with_fp16(model.graph, precision, self.inputs(model), progress)
        return replace(model, graph=graph, fp32_nodes=fp32_nodes)

    def inputs(self, model: Model) -> Iterator[np.ndarray]:
        """Enough pictures to find the peak of each tensor."""
        assert self.pictures
        input_shapes = model.input_shapes if open_sized(self.multi_shape) else model.input_shapes[-1:]
        return (preprocessed(model.spec, input_shapes, frame) for frame in self.pictures.frames(_PEAK_PICTURES))

    def lowered(self, model: Model) -> Model:
        adapter = _OUTPUT_ADAPTERS[self.target.outputs]

        def lowering(graph: Graph, spec: Spec) -> Graph:
            return lower(adapter(graph, spec), self.target)

        return replace(model, lowering=lowering, standalone=adapter is standalone)

    def with_one_shape(self, candidate: Candidate[Model]) -> list[Candidate[Model]]:
        if not candidate.model.shapes:
            return []
        return [replace(candidate, model=replace(candidate.model, shapes=()))]

    def smaller(self, model: Model) -> list[Model]:
        return [self._with_input_shapes(small) for small in smaller(model)]
