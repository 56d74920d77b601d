"""Which family an ONNX file belongs to, and what its metadata and first layers say about its input."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.importers.heads import Layout
from edgewright.export.importers.onnx_file import PRODUCER

# NanoDet and PicoDet have 8 bins a side, or 11. Ultralytics has 16, or one, and YOLOv6 and PP-YOLOE have 17.
_YOLO_BINS = (1, 16, 17)
# Normalisation divides pixels by at least 57, and no other scaling before the first layer comes near that.
_NORMALISING = 1 / 20


def family(graph: Graph, layout: Layout, metadata: Mapping[str, str]) -> str:
    """The file's key in `CONVENTIONS`. Several families share the `gfl` head, and their layers tell them apart."""
    if layout.head.kind != "gfl":
        return layout.family
    if _by_ultralytics(metadata) or len(layout.levels[0].box) // 4 in _YOLO_BINS:
        return "ultralytics"
    if "paddle" in metadata.get(PRODUCER, "").lower() or _has_hard_swish(graph):
        return "picodet"
    return "nanodet-plus" if _has_ghost_blocks(graph) else "nanodet"


def states_its_input(graph: Graph, layout: Layout, metadata: Mapping[str, str]) -> bool:
    """Whether the metadata names an exporter that has just one way to prepare a picture: its family's convention.

    That holds only while the picture goes straight into the first layer, since metadata outlives edits to a graph.
    """
    by_yolov5 = layout.head.kind == "yolov5" and {"stride", "names"} <= metadata.keys()
    by_ultralytics = layout.head.kind == "gfl" and _by_ultralytics(metadata)
    return (by_yolov5 or by_ultralytics) and all(map(graph.is_conv, graph.consumers()[graph.input]))


def normalises_inside(graph: Graph) -> bool:
    """Whether the graph scales its picture down before the first layer, and so expects pixels from 0 to 255."""
    users = graph.consumers()
    name = graph.input
    scale = 1.0
    while len(users[name]) == 1 and users[name][0].op != "Conv":
        node = users[name][0]
        for factor in (np.abs(graph.constants[x]).mean() for x in node.inputs if x in graph.constants):
            if node.op in ("Mul", "Div") and factor > 0:
                scale *= factor if node.op == "Mul" else 1 / factor
        name = node.output
    return scale < _NORMALISING


def _by_ultralytics(metadata: Mapping[str, str]) -> bool:
    return metadata.get("author") == "Ultralytics"


def _has_hard_swish(graph: Graph) -> bool:
    """PicoDet's activation, which no NanoDet has. Old opsets spell it as a clip of x + 3."""
    users = graph.consumers()
    for node in graph.nodes:
        if node.op in ("HardSwish", "HardSigmoid"):
            return True
        adds_three = node.op == "Add" and any(np.all(graph.constants.get(name) == 3) for name in node.inputs)
        if adds_three and any(user.op == "Clip" for user in users[node.output]):
            return True
    return False


def _has_ghost_blocks(graph: Graph) -> bool:
    """NanoDet-Plus's neck joins a map with a depthwise convolution of itself."""
    producers = graph.producers()

    def is_ghost(source: str, ghost: str) -> bool:
        node = producers.get(ghost)
        if node and node.op != "Conv":
            node = producers.get(node.inputs[0])
        return node is not None and graph.is_depthwise(node) and node.inputs[0] == source

    return any(node.op == "Concat" and len(node.inputs) == 2 and is_ghost(*node.inputs) for node in graph.nodes)
