"""Post-training quantisation to standard Q/DQ ONNX, without labels. docs/quantiser.md explains each step."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Iterator, Sequence

import numpy as np

from edgewright.export.calibration.pictures import picture_budget
from edgewright.export.graph import products
from edgewright.export.graph.core import Graph, Shape
from edgewright.export.importers.preprocessing.search import shrunk
from edgewright.export.model.one_graph import Model
from edgewright.export.quantise import objects, place, reconstruction, silu, statistics
from edgewright.export.quantise.scheme import Scheme
from edgewright.export.quantise.search import SensitiveLayers, search
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.preprocess import preprocessed
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.progress import Progress

_SILU_PICTURES = 24
# The most pictures and the fewest for each step.
_RANGE_PICTURES, _SEARCH_PICTURES, _FIT_PICTURES = (300, 64), (20, 8), (128, 48)
# Fitting holds one cut through the float graph and one through the INT8 graph for each picture.
_FIT_BYTES = 900 * 2**20
# Each replaced SiLU adds about the same error, so only a large map is worth it: one with at least a value for every so
# many of the network's multiply-adds.
_SILU_WORTH = 13_000
# The share of the multiply-adds from which a matrix product is rounded. In DETR, those below it are the heads and the
# projections around attention: a thirtieth of the work, and nearly all of its transformer's error.
_PRODUCT_WORTH = 0.001


def quantise(
    model: Model, scheme: Scheme, pictures: Dataset, seed: int, progress: Progress, given: Sequence[np.ndarray] = ()
) -> tuple[Model, list[SensitiveLayers]]:
    """The INT8 model, and the layers that lose most. A stage is measured on what it was `given` for the pictures."""
    graph, random, costs = model.graph.copy(), np.random.default_rng(seed), model.graph.multiply_adds()
    work = sum(costs.values())
    paying = {name for name, cost in costs.items() if cost >= _PRODUCT_WORTH * work}
    # Products of two activations, as in attention, stay as they are. So do those of one row, as in squeeze-and-excite.
    several = {name for name, shape in graph.shapes().items() if np.prod(shape[:-1]) > 1}
    products.as_convolutions(graph, paying & several)
    model, shapes = replace(model, graph=graph), graph.shapes()

    def afforded(most: int, fewest: int) -> int:
        return min(picture_budget(most, fewest, work), len(given or pictures))

    def inputs(limit: int) -> Iterator[np.ndarray]:
        if given:
            return iter(given[:limit])
        return (preprocessed(model.spec, model.input_shapes, frame) for frame in pictures.frames(limit))

    # Convolutions of a pooled vector, as in squeeze-and-excite, cost nothing and are easily hurt. So are the box
    # layers of a sparse head, whose input leaves the graph in float anyway.
    leaving = {node.inputs[0] for node in graph.nodes if node.output in graph.outputs}
    convs = [node for node in graph.nodes if graph.is_conv(node) and _cells(shapes[node.inputs[0]]) > 1]
    convs = [conv for conv in convs if conv.inputs[0] not in leaving or conv.output not in leaving]
    # A convolution of one column, as in a query detector's head, is a matrix product too.
    convs = [conv for conv in convs if conv.output in paying or shapes[conv.inputs[0]][3] > 1]
    if not convs:
        return model, []
    tensors = place.measured_tensors(graph, convs, scheme)
    count = afforded(*_RANGE_PICTURES)
    measuring = progress(inputs(count), "Measuring ranges", count)
    ranges = statistics.gather(graph, tensors, measuring, rough=[conv.output for conv in convs])
    if not all(np.isfinite(values).all() for values in ranges.values()):
        raise InputError("the float model gives infinite or NaN values on the calibration pictures")
    frames = [shrunk(frame, model.spec.input) for frame in pictures.frames(afforded(*_SEARCH_PICTURES))]
    sensitive = search(model, [conv.output for conv in convs], ranges, scheme, frames, progress)
    kept = {name for group in sensitive if group.kept_float for name in group.layers}
    layers = [conv.output for conv in convs if conv.output not in kept]

    student, gains = place.place_activations(graph, layers, ranges, scheme)
    fine = [name for name in silu.find(graph) if np.prod(shapes[name]) >= work / _SILU_WORTH]
    if scheme.fused_chains and fine:
        gains |= silu.substitute(student, silu.fit(graph, fine, ranges, inputs(_SILU_PICTURES), random))
    room = {name: max(8, _FIT_BYTES // (2 * size)) for name, size in _widest_cuts(graph).items()}
    count = max(min(afforded(*_FIT_PICTURES), *room.values()), _FIT_PICTURES[1])
    drawn = list(inputs(count))
    odds = {} if given else objects.sampling_odds(model, drawn)
    fits = reconstruction.reconstruct_weights(
        graph, student, {x: room[x] for x in layers}, gains, drawn, scheme, random, odds
    )
    for _ in progress(fits, "Fitting weights", len(layers)):
        pass
    return replace(model, graph=student.tidy()), sensitive


def _cells(shape: Shape) -> int:
    return shape[0] * shape[2] * shape[3]


def _widest_cuts(graph: Graph) -> dict[str, int]:
    """For each convolution, the most bytes that are needed later, just after it or any that follows it."""
    shapes = graph.shapes()
    last_read = {name: index for index, node in enumerate(graph.nodes) for name in node.inputs}
    live: set[str] = set()
    sizes = {}
    for index, node in enumerate(graph.nodes):
        live = {name for name in (*live, *node.outputs) if last_read.get(name, 0) > index}
        if node.op == "Conv":
            sizes[node.output] = max(1, 4 * sum(int(np.prod(shapes[name])) for name in live))
    return dict(zip(reversed(sizes), itertools.accumulate(reversed(sizes.values()), max)))
