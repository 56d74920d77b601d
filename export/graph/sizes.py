"""The same graph for an input of another size."""

from __future__ import annotations

import math

import numpy as np

from edgewright.export.graph.core import Graph, Node, Shape


def at_size(source: Graph, width: int, height: int) -> Graph:
    """A copy for another input size, in which nodes that state a map's size state the new one.

    Shape inference shows whether that was enough.
    """
    graph = source.with_input_shape((1, height, width, 3))
    old = source.inputs[source.input][0][1:3]
    # A Resize by a factor needs editing only where a map may come out odd.
    sized = ("Reshape", "Resize") if width % 256 or height % 256 else ("Reshape",)
    nodes = [node for node in graph.nodes if node.op in sized]
    if old == (height, width) or not nodes:
        return graph
    strides = [2**power for power in range(1, 8) if not any(side % 2**power for side in old)]
    # The rows and columns of each map, at the old size and at the new.
    maps = {(old[0] // s, old[1] // s): (math.ceil(height / s), math.ceil(width / s)) for s in strides}
    # A global pool's map is the same at any size.
    maps.pop((1, 1), None)
    shapes = source.shapes()
    for node in nodes:
        before, after = shapes.get(node.inputs[0], ()), shapes[node.output]
        if node.op == "Resize":
            _upsample(graph, node, before, after, maps.get(after[2:], ()))
        elif len(after) == 3 and -1 in graph.constants.get(node.inputs[1], ())[2:]:
            # It fits any size as it is. A group norm's may look like a map by chance.
            continue
        elif after[-2:] in maps:
            node.inputs[1] = graph.constant([*after[:-2], *maps[after[-2:]]], np.int64)
        elif before[-2:] in maps and after[-1] == math.prod(before[-2:]):
            node.inputs[1] = graph.constant([*after[:-1], math.prod(maps[before[-2:]])], np.int64)
        elif before[-1:] == after[-1:]:
            cells = [math.prod(new) for sides, new in maps.items() if math.prod(sides) == after[-1]]
            if cells:
                node.inputs[1] = graph.constant([*after[:-1], cells[0]], np.int64)
    return graph


def _upsample(graph: Graph, node: Node, before: Shape, after: Shape, sides: Shape) -> None:
    """From n cells to 2n - 1, a nearest resize gives just what doubling gives, less the last."""
    doubles = after[2:] == tuple(2 * side for side in before[2:])
    if doubles and node.attrs.get("mode", b"nearest") == b"nearest" and any(side % 2 for side in sides):
        node.inputs[1:] = ["", "", graph.constant([*after[:2], *sides], np.int64)]
        node.attrs = {"coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"floor"}
