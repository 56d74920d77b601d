"""The candidates of a multi-stage detector. Each stage is calibrated on its own inputs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Sequence

import numpy as np

from edgewright.export.candidates.builder import Candidate, CandidateBuilder, Quantised
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.export.quantise import quantise
from edgewright.export.quantise.search import SensitiveLayers
from edgewright.export.targets.lowering import lower
from edgewright.export.targets.profiles import Target
from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.progress import Progress

_PEAK_RUNS = 64
ONE_GRAPH = "needs a detector that is one graph, and a program on the host runs this one"


def refusal(model: MultiStageModel, target: Target) -> str | None:
    """Why the target does not take the model, if it does not."""
    if target.outputs == "final":
        return f"the target {target.name} {ONE_GRAPH}"
    if target.engines[0] == "trtexec":
        return f"a program on the host runs this detector, and edgewright does not run on {target.about}"
    try:
        for graph in model.stages.values():
            lower(graph, target)
    except InputError as error:
        return str(error)
    return None


class MultiStageBuilder(CandidateBuilder[MultiStageModel]):
    """`inputs` are what each stage was given for the calibration pictures."""

    def __init__(
        self,
        reference: MultiStageModel,
        target: Target,
        pictures: Dataset | None,
        inputs: dict[str, list[np.ndarray]],
        quantised: Quantised,
    ) -> None:
        super().__init__(reference, target, pictures, quantised)
        self._inputs, stages = inputs, {}
        for name, graph in reference.stages.items():
            shape, dtype = graph.inputs[graph.input]
            noise = np.random.default_rng(0).uniform(0, 256 if dtype == np.uint8 else 1, shape).astype(dtype)
            stages[name] = self._optimised(graph, (inputs.get(name) or [noise])[0])
        self.full_size = self.multi_shape = replace(reference, stages=stages)
        self.work = {layer: cost for graph in stages.values() for layer, cost in graph.multiply_adds().items()}

    def quantised(self, precision: str, seed: int, progress: Progress, tune: float = 0) -> Candidate[MultiStageModel]:
        model, sensitive = self.full_size, list[SensitiveLayers]()
        for name, inputs in self._inputs.items():
            if not inputs:
                self._note(f"the stage {name} stays FP32, since no calibration picture reaches it")
                continue
            graph = self.full_size.stages[name]
            if precision == "int8":
                assert self.pictures
                work = partial(
                    quantise, self.full_size.stage(name), self.target.scheme, self.pictures, seed, progress, inputs
                )
                stage, found = self._quantised_once((name, seed), work)
                graph, sensitive = stage.graph, sensitive + found
            graph, fp32_nodes = self._with_fp16(graph, precision, inputs[:_PEAK_RUNS], progress)
            model = replace(model.with_stage(name, graph), fp32_nodes=model.fp32_nodes + fp32_nodes)
        return Candidate(precision, model, sensitive=sensitive)

    def lowered(self, model: MultiStageModel) -> MultiStageModel:
        return replace(model, lowering=partial(lower, target=self.target))

    def smaller(self, model: MultiStageModel) -> Sequence[MultiStageModel]:
        return []
