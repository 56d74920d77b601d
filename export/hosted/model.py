"""Such a detector on its way to a bundle."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Callable

import numpy as np

from edgewright.export.graph import Graph
from edgewright.export.model import Model
from edgewright.runtime import engines
from edgewright.runtime.engines import Settings
from edgewright.runtime.hosts.pipeline import Hosted
from edgewright.runtime.pipeline import Pipeline
from edgewright.runtime.spec import Spec


@dataclass(frozen=True)
class HostedModel:
    stages: dict[str, Graph]
    outputs: dict[str, list[str]]
    """What the program calls each stage's outputs. They get these names last, since passes keep only their order."""
    spec: Spec
    tables: dict[str, np.ndarray]
    exact: tuple[str, ...] = ()
    """Nodes that would overflow FP16."""
    ending: Callable[[Graph], Graph] = lambda graph: graph
    """What a target does to each stage."""

    def graph_for(self, stage: str) -> Graph:
        graph = self.ending(self.stages[stage]).copy()
        names = dict(zip(graph.outputs, self.outputs[stage], strict=True))
        for node in graph.nodes:
            node.inputs, node.outputs = ([names.get(x, x) for x in side] for side in (node.inputs, node.outputs))
        graph.outputs = list(names.values())
        return graph

    def pipeline(
        self, engine: str, settings: Settings | None = None, watch: Callable[[str, np.ndarray], object] | None = None
    ) -> Pipeline:
        def load(index: int) -> engines.Engine:
            graph = self.graph_for(list(self.stages)[index])
            return engines.load(engine, graph.to_bytes(), settings or Settings())

        return Hosted(self.spec, list(self.stages), load, self.tables, watch)

    def with_stage(self, name: str, graph: Graph) -> HostedModel:
        return replace(self, stages=self.stages | {name: graph})

    def stage(self, name: str) -> Model:
        return _Stage(self.stages[name], self.spec, whole=self, name=name)


@dataclass(frozen=True)
class _Stage(Model):
    """One stage, as the quantiser sees a model: whatever is done to its graph shows in the whole detector's boxes."""

    whole: HostedModel = field(kw_only=True)
    name: str = field(kw_only=True)

    def pipeline(self, engine: str, settings: Settings | None = None) -> Pipeline:
        return self.whole.with_stage(self.name, self.graph).pipeline(engine, settings)
