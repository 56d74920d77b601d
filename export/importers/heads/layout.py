"""Which channels of a graph's last convolutions mean what."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from edgewright.export.graph.core import Graph, Node
from edgewright.runtime.spec import Head

Channel = tuple[str, int]
"""A convolution's output, and an index into its channels."""


@dataclass
class Level:
    """The channels of one grid of predictions."""

    box: list[Channel]
    """For each anchor: the box's channels, then objectness if the head has it."""
    classes: list[list[Channel]]
    """For each anchor: one channel a class."""
    background: list[Channel] = field(default_factory=list)
    """For each anchor, in a softmax that has such a class. The others are measured from it."""


@dataclass
class Layout:
    """A graph's head, and where in its last convolutions each level's boxes and classes are."""

    family: str
    """The architecture that a file states, or else the kind of its head. `families.family` is more exact."""
    head: Head
    levels: list[Level]
    decoded: bool = False
    """Whether the file's own decode was run and gave the head's boxes, which settles the head's offset."""

    @property
    def classes(self) -> int:
        """How many classes it has, without any background class."""
        return len(self.levels[0].classes[0])


def last_convolutions(graph: Graph) -> list[Node]:
    """The dense convolutions that no further convolution follows, in the graph's order."""
    feeds_conv: set[str] = set()
    last = []
    for node in reversed(graph.nodes):
        inner = bool(feeds_conv.intersection(node.outputs))
        layer = node.op == "Conv" and not _weighs_bins(graph, node)
        if layer and graph.is_dense(node) and not inner:
            last.append(node)
        if inner or layer:
            feeds_conv.update(node.inputs)
    return last[::-1]


def _weighs_bins(graph: Graph, conv: Node) -> bool:
    """Weights of 0, 1, 2 and so on take the mean of a distance's bins, which is part of the decode."""
    weight = graph.constants.get(conv.inputs[1], np.zeros(0))
    return weight.size > 2 and np.array_equal(weight.ravel(), np.arange(weight.size))
