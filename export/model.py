"""A detector on its way to a bundle: a graph, and all else that it takes to run it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from edgewright.export.graph import Graph
from edgewright.runtime import engines
from edgewright.runtime.engines import Settings
from edgewright.runtime.fit import Window
from edgewright.runtime.pipeline import Pipeline
from edgewright.runtime.spec import Spec


@dataclass(frozen=True)
class Model:
    graph: Graph
    spec: Spec
    shapes: tuple[Window, ...] = ()
    """Windows smaller than the full input, each of which gets a graph of its own."""
    sparse: dict[str, np.ndarray] = field(default_factory=dict)
    """Weights of the class layers that were cut off, for the runtime to apply at the best cells."""

    @property
    def windows(self) -> tuple[Window, ...]:
        """The full input comes last, for frames that fit no other."""
        return (*self.shapes, Window(self.spec.input.width, self.spec.input.height))

    def graph_for(self, window: Window) -> Graph:
        return self.graph.with_input_shape((1, window.height, window.width, 3))

    def pipeline(self, engine: str, settings: Settings | None = None) -> Pipeline:
        def load(index: int) -> engines.Engine:
            return engines.load(engine, self.graph_for(self.windows[index]).to_bytes(), settings or Settings())

        return Pipeline(self.spec, self.windows, load, self.sparse)
