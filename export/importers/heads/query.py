"""DETR's head, which YOLOS has too: logits of [1, queries, classes + 1], and a sigmoid's boxes of [1, queries, 4].

Each comes straight from a matrix product. Later relatives, whose scores are sigmoids, add a reference point to the box.
"""

from __future__ import annotations

from edgewright.export.graph import products
from edgewright.export.graph.core import Graph
from edgewright.export.importers.heads.layout import Layout, Level
from edgewright.runtime.spec import Head


def match(graph: Graph) -> Layout | None:
    """The layout, if the graph has this head. Its two products are then rewritten in place as convolutions."""
    shapes, producers = graph.shapes(), graph.producers()

    def product(name: str) -> str | None:
        """The matrix product that gives this tensor, looking back through reshapes and a bias."""
        node = producers.get(name)
        while node and (products.keeps_rows(node, shapes) or products.is_bias(graph, node, shapes[name][-1])):
            node = producers.get(graph.variables(node)[0])
        return node.output if node and products.weights(graph, node) else None

    tables = [name for name in graph.outputs if name in producers and len(shapes[name]) == 3]
    sigmoids = [name for name in tables if producers[name].op == "Sigmoid" and shapes[name][2] == 4]
    if not sigmoids or not (box := product(producers[sigmoids[0]].inputs[0])):
        return None
    rows = shapes[sigmoids[0]][:2]
    logits = next((product(name) for name in tables if shapes[name][:2] == rows and product(name)), None)
    if not logits or shapes[logits][-1] < 2:
        return None
    products.as_convolutions(graph, (box, logits))
    *classes, background = ((logits, index) for index in range(shapes[logits][-1]))
    height, width = shapes[graph.input][2:]
    level = Level([(box, index) for index in range(4)], [classes], [background])
    return Layout("detr", Head("detr", (1,)).for_input(width, height), [level])
