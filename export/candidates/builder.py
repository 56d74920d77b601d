"""Candidates, and what building them takes whether the detector is one graph or a host program's stages."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Callable, Generic, Iterable, Sequence, TypeVar

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.graph.half import to_half
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.export.model.one_graph import Model
from edgewright.export.passes import optimise
from edgewright.export.quantise.search import SensitiveLayers
from edgewright.export.targets.lowering import raised
from edgewright.export.targets.profiles import Target
from edgewright.runtime.layer_names import listed
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.progress import Progress

Quantised = dict[object, tuple[Model, list[SensitiveLayers]]]
"""The quantiser's results, by all that they depend on."""

Form = TypeVar("Form", Model, MultiStageModel)


@dataclass(frozen=True)
class Candidate(Generic[Form]):
    """A form of the model that may ship. If it is selected, it becomes a variant of the bundle."""

    precision: str
    model: Form
    rounded: Form | None = None
    """INT8 as the quantiser gave it, with FP32 between its layers."""
    sensitive: Sequence[SensitiveLayers] = ()
    """The layers that lose most in INT8."""
    tuned: bool = False


class CandidateBuilder(ABC, Generic[Form]):
    """Builds one target's candidates. Builders that are given one `quantised` share the quantiser's work."""

    full_size: Form
    """FP32 on the full input: the same function as the reference."""
    multi_shape: Form
    """With graphs for smaller input shapes, where they pay. Otherwise it is `full_size`."""
    work: dict[str, int]
    """Multiply-adds of each layer."""

    def __init__(self, reference: Form, target: Target, pictures: Dataset | None, quantised: Quantised | None) -> None:
        self.reference: Form = reference
        self.target, self.pictures = target, pictures
        self.notes: list[str] = []
        """What the user should know about this target's candidates."""
        self._quantised = {} if quantised is None else quantised

    @abstractmethod
    def quantised(self, precision: str, seed: int, progress: Progress, tune: float = 0) -> Candidate[Form]:
        """The model in `int8` or `fp16`. INT8 is then tuned for so many minutes."""

    @abstractmethod
    def lowered(self, model: Form) -> Form:
        """The model with the outputs, opset and operators of the target."""

    @abstractmethod
    def smaller(self, model: Form) -> Sequence[Form]:
        """The model at lower resolutions, largest first."""

    def _optimised(self, graph: Graph, sample: np.ndarray) -> Graph:
        """The graph after the target's passes, which are checked on the input `sample`."""
        graph, left_out = optimise(graph, self.target.passes, sample)
        for name in left_out:
            self._note(f"the graph optimisation {name} did not keep this model's outputs, so it was left out")
        return graph

    def with_one_shape(self, candidate: Candidate[Form]) -> list[Candidate[Form]]:
        """The candidate at the full input alone, if it has smaller input shapes."""
        return []

    def _quantised_once(
        self, key: object, work: Callable[[], tuple[Model, list[SensitiveLayers]]]
    ) -> tuple[Model, list[SensitiveLayers]]:
        full_key = self.target.scheme, self.target.cpu, self.target.outputs, key
        if full_key not in self._quantised:
            self._quantised[full_key] = work()
        kept = [name for group in self._quantised[full_key][1] if group.kept_float for name in group.layers]
        if kept:
            self._note(f"left in float on {self.target.name}, since INT8 hurts most there: {listed(kept)}")
        return self._quantised[full_key]

    def _with_fp16(
        self, graph: Graph, precision: str, inputs: Iterable[np.ndarray], progress: Progress
    ) -> tuple[Graph, tuple[str, ...]]:
        """The graph with its float layers in FP16, where the target has that; and the nodes that stay FP32."""
        if precision == "int8" and not self.target.tensorrt:
            return graph, ()
        source = raised(graph, 19) if precision == "int8" and self.target.typed else graph
        half, kept = to_half(source, progress(inputs, "Measuring ranges", None))
        if kept:
            self._note(f"{len(kept)} nodes stay FP32, since they could overflow: {listed(kept)}")
        # Between INT8 layers, TensorRT 8 picks FP16 by itself, and has only to be told where not to.
        return half if precision == "fp16" or self.target.typed else graph, tuple(kept)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
