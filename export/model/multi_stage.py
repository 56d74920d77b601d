"""A detector of several graphs, or none, that a program on the host runs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Callable

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.model.base import BaseModel, Part
from edgewright.export.model.one_graph import Model
from edgewright.runtime.engines import Settings
from edgewright.runtime.hosts.pipeline import HostPipeline
from edgewright.runtime.inference.pipeline import Pipeline
from edgewright.runtime.spec import Spec


@dataclass(frozen=True)
class MultiStageModel(BaseModel):
    """A detector that a host program runs. Its parts are its stages, of which there may be none."""

    stages: dict[str, Graph]
    outputs: dict[str, list[str]]
    """What the program calls each stage's outputs. They get these names last, since passes keep only their order."""
    spec: Spec
    tables: dict[str, np.ndarray]
    fp32_nodes: tuple[str, ...] = ()
    """Nodes that would overflow FP16."""
    lowering: Callable[[Graph], Graph] = lambda graph: graph
    """What a target does to each stage."""

    def graph_for(self, stage: str) -> Graph:
        """A stage's graph, as its target takes it and with the output names that the program expects."""
        graph = self.lowering(self.stages[stage]).copy()
        names = dict(zip(graph.outputs, self.outputs[stage], strict=True))
        for node in graph.nodes:
            node.inputs, node.outputs = ([names.get(x, x) for x in side] for side in (node.inputs, node.outputs))
        graph.outputs = list(names.values())
        return graph

    @property
    def parts(self) -> list[Part]:
        sizes = {name: graph.inputs[graph.input][0][2:0:-1] for name, graph in self.stages.items()}
        return [Part(name, width, height, partial(self.graph_for, name)) for name, (width, height) in sizes.items()]

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return self.tables

    def watched(self, engine: str, watch: Callable[[str, np.ndarray], object]) -> Pipeline:
        """The pipeline, with `watch` shown the name and the input of each stage that runs."""
        return HostPipeline(self.spec, list(self.stages), partial(self.load, engine, None), self.tables, watch)

    def with_stage(self, name: str, graph: Graph) -> MultiStageModel:
        """The model with another graph for one stage."""
        return replace(self, stages=self.stages | {name: graph})

    def stage(self, name: str) -> Model:
        """One stage, in the form that the quantiser takes."""
        return _Stage(self.stages[name], self.spec, whole=self, name=name)


@dataclass(frozen=True)
class _Stage(Model):
    """One stage, as the quantiser sees a model: whatever is done to its graph shows in the whole detector's boxes."""

    whole: MultiStageModel = field(kw_only=True)
    name: str = field(kw_only=True)

    def pipeline(self, engine: str, settings: Settings | None = None) -> Pipeline:
        return self.whole.with_stage(self.name, self.graph).pipeline(engine, settings)
