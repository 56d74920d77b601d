"""One graph from a picture of any size to its final boxes, for applications that are not Python."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from edgewright.export.graph.core import Graph, Node
from edgewright.export.graph.trace import Traced
from edgewright.export.targets.decoded import all_rows, best_rows
from edgewright.runtime.spec import Spec
from edgewright.verify.metrics.coco import SCORE_FLOOR

_FLOAT, _INTEGER = TensorProto.FLOAT, TensorProto.INT64


def standalone(source: Graph, spec: Spec) -> Graph:
    """In: `image`, uint8 BGR [1, height, width, 3]. Out: `detections`, rows in the picture's pixels, best first."""
    graph = source.copy()
    rows = _suppressed(graph, all_rows(graph, spec), spec)
    graph.redirect("image", "fitted")
    graph.inputs = {"image": ((1, "height", "width", 3), np.dtype(np.uint8))}
    frame: Any
    frame, size, corner = (
        Traced(graph, graph.add("Gather", [x.name, graph.constant([1, 0, 1, 0], np.int64)]), (4,))
        for x in _fit(graph, spec)
    )
    limits = [[graph.constant([value], np.int64) for value in part] for part in ((0, 4, 1), (4, 6, 1))]
    xyxy: Any
    xyxy, rest = (Traced(graph, graph.add("Slice", [rows, *part]), (1, 4)) for part in limits)
    inside: Any = np.minimum(np.maximum((xyxy - corner) * (frame / size), 0), frame)
    graph.outputs = [graph.add("Concat", [inside.name, rest.name], "detections", axis=1)]
    return graph.tidy()


def _fit(graph: Graph, spec: Spec) -> tuple[Any, Any, Any]:
    """Resize and pad as the runtime does. Returns the frame's size, its size when fitted, and its corner, as y, x."""
    given = spec.input
    full = np.array([given.height, given.width], np.float32)
    frame: Any = Traced(graph, graph.add("Cast", [graph.add("Shape", ["image"])], to=_FLOAT), (4,))[(slice(1, 3),)]
    scale = full / frame if given.fit == "stretch" else (full / frame).reduce("ReduceMin", [0], True)
    size: Any = np.maximum((frame * scale).apply("Round"), 1)
    corner = ((full - size) * (0.5 if given.fit == "letterbox" else 0)).apply("Floor")

    def integers(*parts: Any) -> str:
        joined: Any = np.concatenate([np.array(x, np.float32) if isinstance(x, list) else x for x in parts], 0)
        return joined.astype(np.int64).name

    resized = graph.add("Resize", ["image", "", "", integers([1], size, [3])], mode="linear")
    pads = integers([0], corner, [0, 0], full - size - corner, [0])
    padded = graph.add("Pad", [resized, pads, graph.constant(given.fill, np.uint8)])
    # Engines then know that all that follows has one shape.
    graph.add("Reshape", [padded, graph.constant([1, given.height, given.width, 3], np.int64)], "fitted")
    return frame, size, corner


def _suppressed(graph: Graph, rows: Any, spec: Spec) -> str:
    """NMS always gets at least one box, since some engines crash on none."""

    def op(kind: str, *inputs: Any, **attrs: Any) -> str:
        names = [x if isinstance(x, str) else graph.constant(x, np.asarray(x).dtype) for x in inputs]
        return graph.add(kind, names, **attrs)

    floor = np.float32(SCORE_FLOOR)
    count = Traced(graph, op("Cast", op("GreaterOrEqual", rows[:, 4].name, floor), to=_FLOAT), (len(rows),)).sum(
        0, True
    )
    best = best_rows(rows, op("Cast", op("Max", count.name, np.float32(1)), to=_INTEGER)).name
    scores, labels = (op("Gather", best, np.int64(column), axis=2) for column in (4, 5))
    of_class = op("Equal", op("Cast", labels, to=_INTEGER), np.arange(len(spec.names)).reshape(1, -1, 1))
    # Kept above 0, so that the threshold below drops just the other classes' zeros.
    by_class = op("Mul", op("Cast", of_class, to=_FLOAT), op("Max", scores, np.float32(2e-6)))
    xyxy = op("Slice", best, *np.array([[0], [4], [2]]))
    limits = np.array([len(rows)]), np.array([spec.iou], np.float32), np.array([1e-6], np.float32)
    kept = op("Gather", op("NonMaxSuppression", xyxy, by_class, *limits), np.int64(2), axis=1)
    order = Node("TopK", [op("Cast", kept, to=_FLOAT), op("Shape", kept)], ["order", "order~from"], {"largest": 0})
    graph.nodes.append(order)
    ranked = op("Gather", op("Reshape", best, np.array([-1, 6])), op("Cast", order.output, to=_INTEGER))
    passing = op("NonZero", op("GreaterOrEqual", op("Gather", ranked, np.int64(4), axis=1), floor))
    return op("Gather", ranked, op("Reshape", passing, np.array([-1])))
