"""A detector that is one network, which is the common case."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Callable

import numpy as np

from edgewright.compiler import files
from edgewright.export.graph.core import Graph
from edgewright.export.graph.sizes import at_size
from edgewright.export.model.base import BaseModel, Part
from edgewright.export.native import to_program
from edgewright.export.targets.decoded import taking_bytes
from edgewright.runtime.bundle.manifest import NETWORK, STANDALONE
from edgewright.runtime.inference.preprocess import InputShape
from edgewright.runtime.spec import Spec


@dataclass(frozen=True)
class Model(BaseModel):
    """A detector that is one network. Its parts are that network at each input shape."""

    graph: Graph
    spec: Spec
    shapes: tuple[InputShape, ...] = ()
    """Input shapes smaller than the full input, each of which gets a graph of its own."""
    sparse: dict[str, np.ndarray] = field(default_factory=dict)
    """Weights of the class layers that were cut off, for the runtime to apply at the best cells."""
    fp32_nodes: tuple[str, ...] = ()
    """Nodes that would overflow FP16."""
    lowering: Callable[[Graph, Spec], Graph] = lambda graph, _: graph
    """What a target does to the graph of each input shape, once its shape is fixed."""
    standalone: bool = False
    """Whether that puts preprocessing and NMS inside."""
    compiled: Graph | None = None
    """For the compiled engine: the graph that its programs are made from, which has all of its class layers."""

    @property
    def input_shapes(self) -> tuple[InputShape, ...]:
        """The full input comes last, for frames that fit no other."""
        return (*self.shapes, InputShape(self.spec.input.width, self.spec.input.height))

    def graph_for(self, input_shape: InputShape) -> Graph:
        """The graph for one input shape, as its target takes it."""
        return self.lowering(at_size(self.graph, *input_shape), self.spec)

    def program_for(self, input_shape: InputShape) -> bytes:
        """The program file for one input shape. Raises `UnsupportedOperator`, or `ProgramError` past a limit."""
        return files.to_bytes(to_program(at_size(self.compiled or self.graph, *input_shape), self.spec))

    @property
    def parts(self) -> list[Part]:
        stage = STANDALONE if self.standalone else NETWORK
        programs = [
            partial(self.program_for, input_shape) if self.compiled else None for input_shape in self.input_shapes
        ]
        return [Part(stage, *w, partial(self.graph_for, w), program) for w, program in zip(self.input_shapes, programs)]

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return self.sparse

    def _fed(self, graph: Graph) -> Graph:
        return taking_bytes(graph)
