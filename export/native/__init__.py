"""Lowering a quantised graph to a program for the compiled CPU engine.

`stages` fuses elementwise work into stages, `layouts` follows reshapes and attention, `operators` says what each ONNX
node does to them, and `decoder` traces the head's formulas.
"""

from __future__ import annotations

from edgewright.compiler.program import Output, Program
from edgewright.export.graph.core import Graph
from edgewright.export.native.decoder import decoder
from edgewright.export.native.operators import Lowering
from edgewright.export.native.stages import UnsupportedOperator
from edgewright.runtime.spec import Spec

__all__ = ["UnsupportedOperator", "to_program"]


def to_program(graph: Graph, spec: Spec | None = None) -> Program:
    """The program for a graph that takes a picture of a fixed size, and gives maps with channels last.

    With a spec, the program decodes the head's maps into boxes. Without one, the maps are its outputs.
    Raises `UnsupportedOperator` for a node that the compiler cannot run.
    """
    graph = graph.copy()
    if spec:
        # The compiled code finds each cell's best class by itself.
        graph.outputs = [f"{role}{level}" for level in range(len(spec.head.strides)) for role in ("box", "class")]
    lowering = Lowering(graph.tidy())
    views = lowering.outputs()
    tensors, stages = lowering.builder.finish()
    if spec:
        return Program(tensors, stages, decoder=decoder(spec, tensors, views))
    return Program(tensors, stages, tuple(Output(name, view) for name, view in views.items()))
