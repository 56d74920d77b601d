"""Recognising a detector's head by what its last convolutions feed.

Exporters spell one decode in many ways, so the nodes after those convolutions are not matched but run.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgewright.export.graph.core import Graph, Shape
from edgewright.export.importers.heads import formula, probe, query
from edgewright.export.importers.heads.layout import Channel, Layout, Level, last_convolutions
from edgewright.runtime.errors import InputError

__all__ = ["Channel", "Layout", "Level", "recognise"]


def recognise(graph: Graph, anchors: Sequence[float] | None = None) -> Layout:
    """Find the head of a graph that embeds no spec. Raises InputError if it is none that edgewright knows.

    `anchors` replaces those of a YOLOv5 head, and is needed where the file holds no decode.
    """
    layout = query.match(graph) or _grid_head(graph, anchors)
    # Any other head has no anchors, or has them in the file's own decode.
    if anchors and layout.head.kind != "yolov5":
        raise InputError(f"--anchors does not apply to a {layout.head.kind} head")
    return layout


def _grid_head(graph: Graph, anchors: Sequence[float] | None) -> Layout:
    shapes = graph.shapes()
    grids: dict[Shape, list[str]] = {}
    for conv in last_convolutions(graph):
        grids.setdefault(shapes[conv.output][2:], []).append(conv.output)
    order = sorted(grids, reverse=True)
    if not order or (len(order) == 1 and min(order[0]) < 2):
        raise InputError("not a detector: no convolution gives a map of predictions")
    height, width = shapes[graph.input][2:]
    strides = tuple(2 ** round(np.log2(max(height / rows, width / columns))) for rows, columns in order)
    if anchors is not None and (min(anchors, default=0) <= 0 or len(anchors) % (2 * len(order))):
        raise InputError(
            f"--anchors needs the same number of positive width,height pairs for each of {len(order)} levels"
        )
    levels = [grids[grid] for grid in order]
    tails = _tails(graph, {name: shapes[name] for level in levels for name in level})
    size = width, height
    for tail in tails:
        if layout := formula.match(tail, levels, size, strides) or probe.match(tail, levels, size, strides, anchors):
            return layout
    if any(probe.lacks_only_anchors(tail, levels, size, strides) for tail in tails):
        problem = "the file holds no decode; if it is a YOLOv5, set --anchors to those that it was trained with"
        if anchors:
            problem = "with another number of anchors than --anchors gives"
        raise InputError(f"its head has the shape of a YOLOv5's, but {problem}")
    raise InputError(
        "not a detector with a head that edgewright knows (YOLOX, YOLOv5, Ultralytics' v8 to 26, NanoDet, PicoDet, "
        "FastestDet, an SSD with its decode, DETR); if you can export it to give only decoded boxes and class scores, "
        "state its spec with edgewright.export.describe"
    )


def _tails(graph: Graph, maps: dict[str, Shape]) -> list[Graph]:
    """The nodes from the last convolutions' maps to all outputs, and to the first alone, where those need no others."""
    # Older YOLOv5 exports give the raw maps after the decoded output.
    parts = [graph.part(maps, outputs) for outputs in dict.fromkeys([tuple(graph.outputs), tuple(graph.outputs[:1])])]
    return [tail for tail in parts if not any(graph.input in node.inputs for node in tail.nodes)]
