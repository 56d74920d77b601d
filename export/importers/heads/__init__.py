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
_NO_DECODE = "the file holds no decode; if it is a YOLOv5, set --anchors to those that it was trained with"


def recognise(graph: Graph, anchors: Sequence[float] | None = None) -> Layout:
    """`anchors` replaces those of a YOLOv5 head, and is needed where the file holds no decode."""
    if layout := query.match(graph):
        if anchors:
            raise InputError("--anchors does not apply to a detr head")
        return layout
    shapes = graph.shapes()
    grids: dict[Shape, list[str]] = {}
    for conv in last_convolutions(graph):
        grids.setdefault(shapes[conv.output][2:], []).append(conv.output)
    if not grids or any(min(grid) < 2 for grid in grids if len(grids) == 1):
        raise InputError("not a detector: no convolution gives a map of predictions")
    height, width = shapes[graph.input][2:]
    order = sorted(grids, reverse=True)
    strides = tuple(2 ** round(np.log2(max(height / rows, width / columns))) for rows, columns in order)
    if anchors is not None and (min(anchors, default=0) <= 0 or len(anchors) % (2 * len(order))):
        raise InputError(
            f"--anchors needs the same number of positive width,height pairs for each of {len(order)} levels"
        )
    levels = [grids[grid] for grid in order]
    maps = {name: shapes[name] for level in levels for name in level}
    # Older YOLOv5 exports give the raw maps after the decoded output.
    parts = [graph.part(maps, outputs) for outputs in dict.fromkeys([tuple(graph.outputs), tuple(graph.outputs[:1])])]
    tails = [tail for tail in parts if not any(graph.input in node.inputs for node in tail.nodes)]
    facts = levels, (width, height), strides
    for tail in tails:
        if layout := formula.match(tail, *facts) or probe.match(tail, *facts, anchors):
            if anchors and layout.head.kind != "yolov5":
                raise InputError(f"--anchors does not apply to a {layout.head.kind} head")
            return layout
    if any(probe.lacks_only_anchors(tail, *facts) for tail in tails):
        raise InputError(
            "its head has the shape of a YOLOv5's, but "
            + ("with another number of anchors than --anchors gives" if anchors else _NO_DECODE)
        )
    raise InputError(
        "not a detector with a head that edgewright knows (YOLOX, YOLOv5, Ultralytics' v8 to 26, NanoDet, PicoDet, "
        "FastestDet, an SSD with its decode, DETR); if you can export it to give only decoded boxes and class scores, "
        "state its spec with edgewright.export.describe"
    )
