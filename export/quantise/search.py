"""Finding the few layers whose rounding harms detections far more than keeping them in float would cost."""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping, NamedTuple, Sequence

import numpy as np

from edgewright.export.model.one_graph import Model
from edgewright.export.quantise import ranges
from edgewright.export.quantise.place import place_activations
from edgewright.export.quantise.scheme import Scheme
from edgewright.export.quantise.sensitivity import Sensitivity
from edgewright.export.quantise.statistics import Statistics
from edgewright.verify.progress import Progress
from edgewright.verify.reference.detections import throughput_mode

# A fixed model of cost, so that runs repeat: moving one float costs about this many multiply-adds.
_COST_OF_A_VALUE = 12
# An error below this is left alone. Above it, a layer must hold this share of its square, and this many times its cost.
_NEGLIGIBLE, _LEAST_SHARE, _LEAST_RATIO = 1.5, 0.06, 8.0
_MAX_COST, _MAX_WORK = 0.05, 0.07
_FIRST_CUT = 10


class SensitiveLayers(NamedTuple):
    layers: tuple[str, ...]
    """The convolutions that read one quantised tensor."""
    share: float
    """Of the squared error."""
    kept_float: bool


def search(
    model: Model,
    layers: Sequence[str],
    statistics: Mapping[str, Statistics],
    scheme: Scheme,
    frames: Sequence[np.ndarray],
    progress: Progress,
) -> list[SensitiveLayers]:
    """The most sensitive layers, worst for their cost first.

    Squared errors add up, so whole runs of layers are tested at once, and only a sensitive run is halved.
    """
    graph = model.graph
    error = Sensitivity(model.pipeline("openvino", throughput_mode()), frames, smooth=True)

    def squared_error(run: Sequence[tuple[str, ...]]) -> float:
        rounded, _ = place_activations(graph, {name for names in run for name in names}, statistics, scheme)
        return error(replace(model, graph=rounded).pipeline("openvino", throughput_mode())) ** 2

    shapes, work = graph.shapes(), graph.multiply_adds()
    convs = [node for node in graph.nodes if node.output in layers]
    values = {conv.output: np.prod(shapes[conv.inputs[0]]) + np.prod(shapes[conv.output]) for conv in convs}
    cost = {name: work[name] + _COST_OF_A_VALUE * int(count) for name, count in values.items()}
    readers = [tuple(conv.output for conv in group.readers) for group in ranges.groups(graph, shapes, convs, [])]
    size = -(-len(readers) // _FIRST_CUT)
    runs = [readers[start : start + size] for start in range(0, len(readers), size)]
    open_runs = [(run, squared_error(run)) for run in progress(runs, "Ranking layers", len(runs))]
    total = sum(value for _, value in open_runs)
    found = {}
    while open_runs and total > _NEGLIGIBLE**2:
        run, value = open_runs.pop()
        if value >= _LEAST_SHARE * total and len(run) == 1:
            found[run[0]] = float(value / total)
        elif value >= _LEAST_SHARE * total:
            first = squared_error(run[: len(run) // 2])
            open_runs += [(run[: len(run) // 2], first), (run[len(run) // 2 :], value - first)]

    def share(names: Sequence[str], of: Mapping[str, float]) -> float:
        return float(sum(of[name] for name in names) / sum(of.values()))

    sensitive = []
    kept: list[str] = []
    for names in sorted(found, key=lambda names: share(names, cost) / found[names]):
        with_these = [*kept, *names]
        affordable = share(with_these, cost) <= _MAX_COST and share(with_these, work) <= _MAX_WORK
        sensitive.append(
            SensitiveLayers(names, found[names], affordable and found[names] >= _LEAST_RATIO * share(names, cost))
        )
        kept = with_these if sensitive[-1].kept_float else kept
    return sensitive
