"""What every model is: a list of graphs, and the pipeline that runs them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import partial
from typing import Callable, NamedTuple

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.runtime import engines
from edgewright.runtime.bundle.opening import open_pipeline
from edgewright.runtime.engines import Settings
from edgewright.runtime.inference.pipeline import Pipeline
from edgewright.runtime.spec import Spec


class Part(NamedTuple):
    """One of a model's graphs: a stage at an input shape."""

    stage: str
    width: int
    height: int
    graph: Callable[[], Graph]
    """Makes the graph, which takes a moment."""
    program: Callable[[], bytes] | None = None
    """Makes its program file, if it is for the compiled engine."""


class BaseModel(ABC):
    """A list of graphs, some arrays, and the spec that says how a pipeline runs them."""

    spec: Spec
    fp32_nodes: tuple[str, ...]

    @property
    @abstractmethod
    def parts(self) -> list[Part]:
        """The graphs, in the order that the pipeline takes them."""

    @property
    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """What the pipeline needs beside the graphs."""

    def pipeline(self, engine: str, settings: Settings | None = None) -> Pipeline:
        """The model from frame to boxes, as a bundle of it would run."""
        return open_pipeline(self.spec, self.parts, engine, partial(self.load, engine, settings), self.arrays)

    def load(self, engine: str, settings: Settings | None, index: int) -> engines.Engine:
        """Build one of the parts."""
        part = self.parts[index]
        data = part.program() if engine == engines.NATIVE and part.program else self._fed(part.graph()).to_bytes()
        return engines.load(engine, data, settings or Settings())

    def _fed(self, graph: Graph) -> Graph:
        """The graph with the input that the runtime feeds."""
        return graph
