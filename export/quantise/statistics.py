"""The range and spread of every channel, gathered one picture at a time."""

from __future__ import annotations

import itertools
import math
from typing import Collection, Iterable, NamedTuple, Sequence

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.graph.execute import unoptimised

# A variance settles long before a maximum does.
_VARIANCE_PICTURES = 32
# The share of the pictures whose maxima show how long a channel's tail is.
_TAIL = 0.1
# What a clipped peak costs, against the same error in one cell by rounding. A peak spans cells, and is an object.
_PEAK_WEIGHT = 5


class Statistics(NamedTuple):
    """One value for each channel of a tensor."""

    low: np.ndarray
    high: np.ndarray
    variance: np.ndarray


def gather(
    graph: Graph, tensors: Collection[str], inputs: Iterable[np.ndarray], rough: Collection[str] = ()
) -> dict[str, Statistics]:
    """Ranges have headroom for pictures not seen. Tensors that are only in `rough` are measured on a few pictures."""
    pictures, everything = iter(inputs), list(dict.fromkeys((*tensors, *rough)))
    first = _measure(graph, everything, itertools.islice(pictures, _VARIANCE_PICTURES), moments=True)
    rest = _measure(graph, list(dict.fromkeys(tensors)), pictures, moments=False)
    shapes, found = graph.shapes(), {}
    for name in everything:
        mean, square = np.array([values[2:] for values in first[name]], np.float64).mean(0)
        lows, highs = np.stack([values[:2] for values in first[name] + rest.get(name, [])], 1).astype(np.float64)
        cells = math.prod(shapes[name]) // len(mean)
        span = highs.max(0) - lows.min(0)
        low, high = -with_headroom(-lows, span, cells), with_headroom(highs, span, cells)
        found[name] = Statistics(low, high, np.maximum(square - mean**2, 1e-12))
    return found


def with_headroom(maxima: np.ndarray, span: np.ndarray, cells: int) -> np.ndarray:
    """For maxima as [picture, channel]: the bound at which clipping and rounding together cost least.

    Past the highest maxima, the odds of a higher one fall by e for each `tail`. A wider range makes such a peak rarer,
    but rounds every cell more coarsely. So small maps and few pictures get most headroom, and large maps get none.
    """
    ordered = np.sort(maxima, 0)[::-1]
    count = min(max(3, round(_TAIL * len(ordered))), len(ordered) - 1)
    if count == 0 or not np.isfinite(ordered).all():
        return ordered[0]
    tail = ordered[:count].mean(0) - ordered[count]
    gain = _PEAK_WEIGHT * 12 * 255**2 * tail / (len(ordered) * cells * np.maximum(span, 1e-30))
    return ordered[0] + tail * np.log(np.maximum(gain, 1))


def _measure(
    graph: Graph, names: Sequence[str], inputs: Iterable[np.ndarray], moments: bool
) -> dict[str, list[np.ndarray]]:
    """For each picture: the minimum and maximum of each channel, and with `moments` its mean and mean square.

    Maps are reduced inside the graph, so none outlives its picture.
    """
    probe = graph.with_open_size()
    probe.outputs = []
    for name in names:
        parts = [probe.reduce(op, name, [2, 3]) for op in ("ReduceMin", "ReduceMax")]
        if moments:
            parts += [probe.add("GlobalAveragePool", [x]) for x in (name, probe.add("Mul", [name, name]))]
        probe.outputs.append(probe.add("Concat", parts, axis=2))
    run = unoptimised(probe.tidy())
    found: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for pixels in inputs:
        for name, value in zip(names, run({graph.input: pixels}).values()):
            # A stage may take many crops at once.
            low, high, *means = value[..., 0].transpose(2, 0, 1)
            found[name].append(np.array([low.min(0), high.max(0), *(mean.mean(0) for mean in means)]))
    return found
