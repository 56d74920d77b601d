"""Input shapes that spend no work on padding, at the scale that the model was trained for."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from typing import Iterable

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.graph.execute import unoptimised
from edgewright.export.model.one_graph import Model
from edgewright.export.passes.canonicalise import POINTWISE
from edgewright.export.passes.channels import POOLS
from edgewright.runtime.inference.preprocess import InputShape, place
from edgewright.runtime.spec import Spec

_MAX_SHAPES = 4
# Each shape costs a graph on disk and an engine in memory, so it has to save this share of the mean work.
_WORTH = 0.01
_ANY_SIZE = POINTWISE | POOLS | {"Cast", "Concat", "Conv", "ConvTranspose", "PRelu", "ReduceMax", "Split", "Transpose"}


def _fits(model: Model, shape: InputShape) -> bool:
    """Whether the graph can be made for this input shape, with every output's map at the size that follows from it."""
    old = model.graph.shapes()
    full = old[model.graph.input][1:3]
    try:
        graph = model.graph_for(shape)
        # Shape inference lets a Reshape to the wrong size through, and a run does not.
        outputs = unoptimised(graph)({graph.input: np.zeros((1, *shape[::-1], 3), np.uint8)})
    except Exception:  # ONNX's and ONNX Runtime's errors share no narrower base.
        return False
    return all(
        value.shape[1:3] == tuple(-(-a * b // c) for a, b, c in zip(shape[::-1], old[name][1:3], full))
        for name, value in outputs.items()
    )


def open_sized(model: Model) -> bool:
    """Whether the graph, just as it is, takes any multiple of its coarsest stride."""
    graph = model.graph
    for node in graph.nodes:
        per_pixel = any(_has_pixels(graph, name) for name in node.inputs) and node.op not in ("Conv", "ConvTranspose")
        across = node.op in ("Concat", "Split") and node.attrs.get("axis") != 1
        if node.op not in _ANY_SIZE or per_pixel or across or (node.op == "Resize" and len(node.inputs) > 3):
            return False
    return True


def _has_pixels(graph: Graph, name: str) -> bool:
    value = graph.constants.get(name)
    return value is not None and value.ndim > 1 and value.shape[-2:] != (1, 1)


def with_shapes(model: Model, frame_sizes: Iterable[tuple[int, int]]) -> Model:
    """Add, one at a time, the input shape that saves most work on frames of these widths and heights."""
    if not model.spec.head.gridded:
        return model
    cell = _coarsest_stride(model)
    needs = Counter(_least_shape(model.spec, cell, *size) for size in frame_sizes)
    shapes = [model.input_shapes[-1]]
    while needs and len(shapes) <= _MAX_SHAPES:
        best = min(sorted(needs), key=lambda shape: _work(needs, [*shapes, shape]))
        if _work(needs, [*shapes, best]) > _work(needs, shapes) * (1 - _WORTH):
            break
        shapes.append(best)
    return replace(model, shapes=tuple(w for w in shapes[1:] if open_sized(model) or _fits(model, w)))


def _work(needs: Counter[InputShape], offered: list[InputShape]) -> int:
    """The pixels that are computed, if each frame takes the smallest input shape that holds it."""
    return sum(min(w.width * w.height for w in offered if _holds(w, need)) * count for need, count in needs.items())


def _holds(shape: InputShape, need: InputShape) -> bool:
    return shape.width >= need.width and shape.height >= need.height


def _coarsest_stride(model: Model) -> int:
    """The backbone may go deeper than the head's levels do."""
    shapes = model.graph.shapes()
    rows = [shapes[node.output][2] for node in model.graph.nodes if node.op == "Conv"]
    deepest = min(count for count in (*rows, model.spec.input.height) if count > 1)
    return max(2 ** round(math.log2(model.spec.input.height / deepest)), *model.spec.head.strides)


def _least_shape(spec: Spec, cell: int, frame_width: int, frame_height: int) -> InputShape:
    x, y, width, height = place(spec, frame_width, frame_height)
    return InputShape(
        min(spec.input.width, -(-(x + width) // cell) * cell), min(spec.input.height, -(-(y + height) // cell) * cell)
    )


def smaller(model: Model) -> list[Model]:
    """The model at lower resolutions, down to half, largest first."""
    given, cell = model.spec.input, _coarsest_stride(model)
    shares = (0.9, 0.8, 0.7, 0.6, 0.5)
    sizes = [
        tuple(max(1, round(side * share / cell)) * cell for side in (given.width, given.height)) for share in shares
    ]
    return [
        replace(model, spec=replace(model.spec, input=replace(given, width=width, height=height)), shapes=())
        for width, height in dict.fromkeys(sizes)
        if width * height < given.width * given.height
        and (open_sized(model) or _fits(model, InputShape(width, height)))
    ]
