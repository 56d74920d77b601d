"""Choosing how each channel maps to eight bits.

An engine takes one scale a tensor, yet the channels of a small detector differ in range a hundredfold. So each channel
is multiplied by a factor of its own ahead of the Q, and the convolutions after it take the inverse into their weights.
Splits, concatenations, max-pools and nearest resizes only copy values, so they stay in eight bits.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Mapping, NamedTuple

import numpy as np

from edgewright.export.graph.core import Graph, Node, Shape
from edgewright.export.quantise.scheme import Scheme
from edgewright.export.quantise.statistics import Statistics

# How far channels are evened out: 0 not at all, 1 fully. Evening them makes the weights that read them uneven.
_STRENGTHS = (0.25, 0.5, 0.625, 0.75, 0.875, 1.0)
# An error in a weight is the same at every pixel, so later layers do not average it away as they do noise.
_WEIGHT_ERROR = 2.0
# A channel that was nearly silent on the calibration pictures may not be on others.
_NARROWEST = 1e-3


class Coding(NamedTuple):
    """code = round(value * factor + shift) + zero, for each channel of a tensor."""

    factor: np.ndarray
    shift: np.ndarray
    zero: int


@dataclass
class Group:
    """Tensors that copies join, and which therefore share a zero point."""

    sources: list[str]
    """Those that are computed in float and quantised."""
    channels: dict[str, np.ndarray]
    """For every tensor: its channels, as indexes into those of all the sources in turn."""
    readers: list[Node]
    """INT8 convolutions."""


def copies(node: Node) -> bool:
    if node.op in ("Concat", "Split"):
        return node.attrs.get("axis") == 1
    return node.op == "MaxPool" or (node.op == "Resize" and node.attrs.get("mode", b"nearest") == b"nearest")


def groups(graph: Graph, shapes: Mapping[str, Shape], convs: Collection[Node], also: list[str]) -> list[Group]:
    """The tensors that these convolutions read, and `also` some others, traced back through copies."""
    producers = graph.producers()
    members: dict[str, set[str]] = {}
    todo = [conv.inputs[0] for conv in convs] + also
    passing: set[Node] = set()
    while todo:
        name = todo.pop()
        node = producers[name]
        joined = members.setdefault(name, {name})
        if copies(node) and node not in passing and node.inputs[0] not in graph.constants:
            if node.op == "Concat" and graph.variables(node) != node.inputs:
                continue
            passing.add(node)
            todo += graph.variables(node)
            for other in (*graph.variables(node), *node.outputs):
                joined |= members.get(other, {other})
            members.update(dict.fromkeys(joined, joined))
    found: dict[int, Group] = {}
    for node in graph.nodes:
        for index, name in enumerate(node.outputs):
            if name not in members:
                continue
            group = found.setdefault(id(members[name]), Group([], {}, []))
            if node in passing:
                channels = np.concatenate([group.channels[source] for source in graph.variables(node)])
                start = sum(shapes[earlier][1] for earlier in node.outputs[:index])
                group.channels[name] = channels[start : start + shapes[name][1]]
            else:
                group.channels[name] = np.arange(shapes[name][1]) + sum(shapes[s][1] for s in group.sources)
                group.sources.append(name)
    for conv in convs:
        found[id(members[conv.inputs[0]])].readers.append(conv)
    return list(found.values())


def choose(graph: Graph, group: Group, statistics: Mapping[str, Statistics], scheme: Scheme) -> dict[str, Coding]:
    """The coding of each tensor in the group that adds least noise to the convolutions that read it."""
    low, high, variance = (np.concatenate(part) for part in zip(*(statistics[name] for name in group.sources)))
    # Padding is a zero code, which a shift would turn into some other value.
    shifts = scheme.shifts and not any(any(conv.attrs["pads"]) for conv in group.readers)
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    narrowest = max((high - low).max() * _NARROWEST, 1e-8) / 255
    # Squared weights over the variance of the output that they feed: noise is judged against the signal.
    gains = {}
    importance = np.zeros(len(low)) if group.readers else 1 / variance.mean() + np.zeros(len(low))
    for conv in group.readers:
        weight = graph.weights(conv)[0].astype(np.float64)
        spread = statistics[conv.output].variance
        gains[conv] = weight**2 / (spread + 0.01 * spread.mean())[:, None, None, None]
        by_group = gains[conv].sum((2, 3)).reshape(conv.attrs.get("group", 1), -1, weight.shape[1])
        np.add.at(importance, group.channels[conv.inputs[0]], by_group.sum(1).ravel())

    def steps(zero: int) -> np.ndarray:
        if scheme.symmetric:
            return np.maximum(high, -low) / 127
        return (high - low) / 255 if shifts else np.maximum(high / (255 - zero), -low / max(zero, 1e-3))

    def noise(step: np.ndarray) -> float:
        total = importance @ step**2
        for conv in filter(graph.is_dense, group.readers):
            channels = group.channels[conv.inputs[0]]
            weight_step = (gains[conv].max((2, 3)) * step[channels] ** 2).max(1).sum() / 127**2
            energy = (variance / step**2)[channels].sum() * gains[conv][0, 0].size
            total += _WEIGHT_ERROR * weight_step * energy
        return total

    zero = min(range(255), key=lambda zero: importance @ steps(zero) ** 2) if importance.any() else 128
    zero = 0 if scheme.symmetric or shifts else zero
    even = np.maximum(steps(zero), narrowest)
    step = min((even**strength * even.max() ** (1 - strength) for strength in _STRENGTHS), key=noise)
    # Whole codes, so that zero stays exact. Spare codes go to both ends, in proportion.
    shift = np.round(-low / np.maximum(high - low, 1e-30) * 255) if shifts else np.zeros(len(low))
    return {name: Coding(1 / step[index], shift[index], zero) for name, index in group.channels.items()}
