"""A stand-in for SiLU, and for Mish, that needs no exponential.

In an INT8 detector on a CPU, SiLU takes up to two fifths of the time. Hard-swish alone is too coarse a substitute. With
a leaky ReLU on each side of it, and constants fitted to the values that each channel really takes, the error is of the
order of the rounding to eight bits that follows. The engine fuses the whole chain into the convolution.
"""

from __future__ import annotations

from typing import Collection, Iterable, Mapping

import numpy as np

from edgewright.export.graph.core import Graph, Node
from edgewright.export.graph.execute import unoptimised
from edgewright.export.quantise.place import Gain
from edgewright.export.quantise.statistics import Statistics

# The fit for a broad bell of inputs, in the order of `_chain`'s parameters. Each channel starts from it.
_START = (1.4694, 1.8744, 0.3915, -1.666, -3.073, 0.8325, 0.7067, 1.752)
# A layer's channels share the slopes. With AVX-512, a slope for each channel takes longer than SiLU itself.
_SLOPES = [2, 5]
_QUANTILES, _TAIL_POINTS = 48, 16
# The weight of points spread evenly over a channel's whole range. Rare, large values are where objects are.
_TAIL_WEIGHT = 0.05
_SAMPLES_A_PICTURE = 128
_STEPS = 25
_SPELLINGS = (["Sigmoid", "Mul"], ["Softplus", "Tanh", "Mul"], ["Mish"])


def find(graph: Graph) -> dict[str, Node]:
    """The last node of each SiLU or Mish that is all that reads a convolution, by that convolution's name."""
    consumers = graph.consumers()
    found = {}
    for conv in filter(graph.is_conv, graph.nodes):
        users = consumers[conv.output]
        chain = users[:1]
        while chain and len(chain) < 3 and chain[-1] is not users[-1] and len(consumers[chain[-1].output]) == 1:
            chain += consumers[chain[-1].output]
        if [node.op for node in chain] in _SPELLINGS and users == list(dict.fromkeys((chain[0], chain[-1]))):
            found[conv.output] = chain[-1]
    return found


def fit(
    graph: Graph,
    layers: Collection[str],
    statistics: Mapping[str, Statistics],
    inputs: Iterable[np.ndarray],
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    """For each of these convolutions, the stand-in's parameters as [channel, parameter]."""
    probe = graph.with_open_size()
    probe.outputs = list(layers)
    run = unoptimised(probe.tidy())
    samples: dict[str, list[np.ndarray]] = {name: [] for name in layers}
    for pixels in inputs:
        for name, value in run({graph.input: pixels}).items():
            flat = value.swapaxes(0, 1).reshape(value.shape[1], -1)
            samples[name].append(flat[:, random.integers(flat.shape[1], size=_SAMPLES_A_PICTURE)])
    weights = np.repeat([(1 - _TAIL_WEIGHT) / _QUANTILES, _TAIL_WEIGHT / _TAIL_POINTS], [_QUANTILES, _TAIL_POINTS])
    parameters, consumers = {}, graph.consumers()
    for name, parts in samples.items():
        common = np.quantile(np.concatenate(parts, 1), (np.arange(_QUANTILES) + 0.5) / _QUANTILES, axis=1)
        rare = np.linspace(statistics[name].low, statistics[name].high, _TAIL_POINTS)
        x, mish = np.concatenate([common, rare]).T, consumers[name][0].op != "Sigmoid"
        wanted = x * np.tanh(np.logaddexp(0, x)) if mish else x * (np.tanh(x / 2) + 1) / 2
        typical = np.median(_least_squares(x, wanted, weights, np.array(_START), []), 0)
        parameters[name] = _least_squares(x, wanted, weights, typical, _SLOPES)
    return parameters


def substitute(graph: Graph, parameters: Mapping[str, np.ndarray]) -> dict[str, Gain]:
    """Write the stand-ins into the graph. Their first factor and offset go into the convolutions, and are returned."""
    producers, consumers, silus = graph.producers(), graph.consumers(), find(graph)
    gains = {}
    for name, values in parameters.items():
        gain, offset, slope, middle, bend, last_slope, scale, shift = values.T[..., None, None]
        conv, last = producers[name], silus[name]
        weight, bias = graph.weights(conv)
        gains[name] = Gain(gain.ravel(), offset.ravel())
        graph.set_weights(conv, weight * gain[..., None], bias * gain.ravel() + offset.ravel())
        x = graph.add("Add", [graph.add("LeakyRelu", [name], alpha=slope.item(0)), graph.constant(middle[None])])
        x = graph.add("Add", [graph.add("HardSwish", [x]), graph.constant(bend[None])])
        x = graph.add("LeakyRelu", [x], alpha=last_slope.item(0))
        # The factor and shift that lead up to a Q join ours.
        scale, shift = scale[None], shift[None]
        while len(users := consumers[last.output]) == 1 and users[0].op in ("Mul", "Add"):
            value = graph.constants.get(users[0].inputs[1])
            if value is None:
                break
            last = users[0]
            scale, shift = (scale * value, shift * value) if last.op == "Mul" else (scale, shift + value)
        last.op, last.inputs = "Add", [graph.add("Mul", [x, graph.constant(scale)]), graph.constant(shift)]
    graph.tidy()
    return gains


def _chain(parameters: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stand-in at `x`, as [channel, point], and its derivatives by each parameter."""
    gain, offset, slope, middle, bend, last_slope, scale, shift = parameters.T[..., None]
    first = x * gain + offset
    first_rate = np.where(first > 0, 1, slope)
    second = first * first_rate + middle
    third = second * np.clip(second + 3, 0, 6) / 6 + bend
    third_rate = np.where(third > 0, 1, last_slope)
    by_third = scale * third_rate
    by_second = by_third * np.where(np.abs(second) < 3, second / 3 + 0.5, second > 0)
    by_first = by_second * first_rate
    derivatives = (
        *(by_first * x, by_first, by_second * np.minimum(first, 0), by_second),
        *(by_third, scale * np.minimum(third, 0), third * third_rate, np.ones_like(x)),
    )
    return third * by_third + shift, np.stack(derivatives, 1)


def _least_squares(
    x: np.ndarray, wanted: np.ndarray, weights: np.ndarray, start: np.ndarray, held: list[int]
) -> np.ndarray:
    """Levenberg-Marquardt, for all channels at once. The parameters that are `held` stay as they start."""
    parameters, damping = np.tile(start, (len(x), 1)), np.full((len(x), 1, 1), 1e-2)
    values, derivatives = _chain(parameters, x)
    for _ in range(_STEPS):
        derivatives[:, held] = 0
        weighted = derivatives * weights
        curvature = weighted @ derivatives.swapaxes(1, 2)
        curvature += damping * (curvature + 1e-4) * np.eye(len(_START))
        trial = parameters + np.linalg.solve(curvature, weighted @ (wanted - values)[..., None])[..., 0]
        new_values, new_derivatives = _chain(trial, x)
        # A last factor that is not positive could not be folded into the Q.
        better = ((new_values - wanted) ** 2 @ weights < (values - wanted) ** 2 @ weights) & (trial[:, 6] > 0.01)
        parameters[better], values[better], derivatives[better] = (
            trial[better],
            new_values[better],
            new_derivatives[better],
        )
        damping = np.clip(np.where(better[:, None, None], damping / 4, damping * 5), 1e-7, 1e5)
    return parameters
