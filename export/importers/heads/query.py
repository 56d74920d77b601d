"""DETR's head, which YOLOS has too: logits of [1, queries, classes + 1], and a sigmoid's boxes of [1, queries, 4].

Each comes straight from a matrix product. Later relatives, whose scores are sigmoids, add a reference point to the box.
"""

from __future__ import annotations

from edgewright.export.graph import products
from edgewright.export.graph.core import Graph
from edgewright.export.importers.heads.layout import Layout, Level
from edgewright.runtime.spec import Head


def match(graph: Graph) -> Layout | None:
    """On a match, the two products are rewritten in place as the convolutions that a layout names."""
    shapes, producers = graph.shapes(), graph.producers()

    def product(name: str) -> str | None:
        node = producers.get(name)
        while node and (products.keeps_rows(node, shapes) or products.is_bias(graph, node, shapes[name][-1])):
            node = producers.get(graph.variables(node)[0])
        return node.output if node and products.weights(graph, node) else None

    tables = [name for name in graph.outputs if name in producers and len(shapes[name]) == 3]
    squashed = [name for name in tables if producers[name].op == "Sigmoid" and shapes[name][2] == 4]
    if not squashed or not (box := product(producers[squashed[0]].inputs[0])):
        return None
    rows = shapes[squashed[0]][:2]
    logits = next(filter(None, (product(name) for name in tables if shapes[name][:2] == rows)), None)
    if not logits or shapes[logits][-1] < 2:
        return None
    products.as_convolutions(graph, (box, logits))
    *classes, nothing = ((logits, index) for index in range(shapes[logits][-1]))
    height, width = shapes[graph.input][2:]
    level = Level([(box, index) for index in range(4)], [classes], [nothing])
    return Layout("detr", Head("detr", (1,)).for_input(width, height), [level])
