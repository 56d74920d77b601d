"""A detector on its way to a bundle: a graph, and all else that it takes to run it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Callable, NamedTuple

import numpy as np

from edgewright.compiler import files
from edgewright.export.graph.core import Graph
from edgewright.export.graph.sizes import at_size
from edgewright.export.native import to_program
from edgewright.export.targets.decoded import taking_bytes
from edgewright.runtime import engines
from edgewright.runtime.bundle.manifest import NETWORK, STANDALONE
from edgewright.runtime.bundle.opening import open_pipeline
from edgewright.runtime.engines import Settings
from edgewright.runtime.inference.pipeline import Pipeline
from edgewright.runtime.inference.preprocess import InputShape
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
    exact: tuple[str, ...]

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


@dataclass(frozen=True)
class Model(BaseModel):
    """A detector that is one network. Its parts are that network at each input shape."""

    graph: Graph
    spec: Spec
    shapes: tuple[InputShape, ...] = ()
    """Windows smaller than the full input, each of which gets a graph of its own."""
    sparse: dict[str, np.ndarray] = field(default_factory=dict)
    """Weights of the class layers that were cut off, for the runtime to apply at the best cells."""
    exact: tuple[str, ...] = ()
    """Nodes that would overflow FP16."""
    ending: Callable[[Graph, Spec], Graph] = lambda graph, _: graph
    """What a target does to the graph of each window, once its shape is fixed."""
    standalone: bool = False
    """Whether that ending puts fitting and NMS inside."""
    compiled: Graph | None = None
    """For the compiled engine: the graph that its programs are made from, which has all of its class layers."""

    @property
    def windows(self) -> tuple[InputShape, ...]:
        """The full input comes last, for frames that fit no other."""
        return (*self.shapes, InputShape(self.spec.input.width, self.spec.input.height))

    def graph_for(self, window: InputShape) -> Graph:
        return self.ending(at_size(self.graph, *window), self.spec)

    def program_for(self, window: InputShape) -> bytes:
        """The program file for one window. Raises `UnsupportedOperator`, or `ProgramError` past a limit."""
        return files.to_bytes(to_program(at_size(self.compiled or self.graph, *window), self.spec))

    @property
    def parts(self) -> list[Part]:
        stage = STANDALONE if self.standalone else NETWORK
        programs = [partial(self.program_for, window) if self.compiled else None for window in self.windows]
        return [Part(stage, *w, partial(self.graph_for, w), program) for w, program in zip(self.windows, programs)]

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return self.sparse

    def _fed(self, graph: Graph) -> Graph:
        return taking_bytes(graph)
