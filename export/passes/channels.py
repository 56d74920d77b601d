"""Choosing the order and the number of channels, which a network leaves free almost everywhere.

Tensors joined by channel-wise nodes share one *space*. Where only convolutions and moves write and read a space, its
channels can be reordered, dropped or padded by editing weights. A shuffle then costs nothing, and what is left of a
run of splits and concatenations copies each channel to the place that reads it.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Sequence

import numpy as np

from edgewright.export.graph.core import Graph, Node
from edgewright.export.passes.canonicalise import is_pointwise
from edgewright.export.passes.moves import trace

POOLS = {"AveragePool", "GlobalAveragePool", "MaxPool", "Resize"}
# Stands for a traced move while the pass works. Its `picks` list (tensor, channel) for each output channel.
_PICK = "Pick"
_PAD = -1
# Weight decay leaves unused channels with weights many orders below this share of a layer's largest.
_NEGLIGIBLE = 1e-6
_BLOCK = 8


@dataclass(eq=False)
class _Space:
    """Tensors that share one order of channels. It is `free` if that order may change."""

    size: int
    tensors: set[str] = field(default_factory=set)
    writers: list[Node] = field(default_factory=list)
    readers: list[Node] = field(default_factory=list)
    free: bool = True


def permute_shuffles(graph: Graph) -> None:
    """Shuffles, splits and concatenations become weight permutations and the fewest copies."""
    shapes, producers = graph.shapes(), graph.producers()
    for name, move in trace(graph).items():
        if move.step == 1:
            node = producers[name]
            unread = graph.fresh(name)
            node.outputs[node.outputs.index(name)] = unread
            shapes[unread] = shapes[name]
            sources = list(dict.fromkeys(source for source, _ in move.picks))
            graph.nodes.insert(graph.nodes.index(node), Node(_PICK, sources, [name], {"picks": move.picks}))
    for space in _spaces(graph.tidy(), shapes):
        if space.free:
            _rearrange(graph, space, _order_for_fewest_copies(space))
    _write_picks(graph, shapes)


def _order_for_fewest_copies(space: _Space) -> list[int]:
    """Channels that go to the same places lie together, and so do those that come from the same place."""
    readers = [set(node.attrs["picks"]) for node in space.readers if node.op == _PICK]
    picks: list[tuple[str, int]] = next((node.attrs["picks"] for node in space.writers if node.op == _PICK), [])
    sources = list(dict.fromkeys(source for source, _ in picks))

    def key(channel: int) -> tuple[list[bool], tuple[int, int]]:
        skipped_by = [all((name, channel) not in reader for name in space.tensors) for reader in readers]
        if not picks:
            return skipped_by, (0, channel)
        source, origin = picks[channel]
        return skipped_by, (sources.index(source), origin)

    return sorted(range(space.size), key=key)


def fit_widths(graph: Graph) -> None:
    """Drop the channels that nothing reads, and pad the rest to whole blocks of the kernels' vectors."""
    for space in _spaces(graph, graph.shapes()):
        if not space.free or not space.readers:
            continue
        strengths = [np.abs(graph.weights(conv)[0]).max((0, 2, 3)) for conv in space.readers]
        live = np.flatnonzero(np.any([s >= _NEGLIGIBLE * s.max() for s in strengths], 0)).tolist()
        order = live + [_PAD] * (-len(live) % _BLOCK)
        if len(order) != space.size:
            _rearrange(graph, space, order)


def _spaces(graph: Graph, shapes: dict[str, tuple[int, ...]]) -> list[_Space]:
    """The graph's spaces, in the order in which they are first written."""
    spaces = {name: _Space(shape[1] if len(shape) == 4 else 0, {name}) for name, shape in shapes.items()}
    for name in (*graph.inputs, *graph.outputs):
        spaces[name].free = False
    for node in graph.nodes:
        reads = [spaces[name] for name in graph.variables(node)]
        written = spaces[node.output]
        channel_wise = graph.is_depthwise(node) or node.op in POOLS or is_pointwise(graph, node)
        same_width = written.size > 0 and {space.size for space in reads} == {written.size}
        if node.op == _PICK or graph.is_dense(node):
            written.writers.append(node)
            for space in dict.fromkeys(reads):
                space.readers.append(node)
        elif channel_wise and same_width and len(node.outputs) == 1:
            joined, *others = dict.fromkeys([*reads, written])
            if node.op == "Conv":
                joined.writers.append(node)
            for other in others:
                joined.tensors |= other.tensors
                joined.writers += other.writers
                joined.readers = list(dict.fromkeys(joined.readers + other.readers))
                joined.free &= other.free
                spaces.update(dict.fromkeys(other.tensors, joined))
        else:
            for space in (*reads, *(spaces[name] for name in node.outputs if name)):
                space.free = False
    return list(dict.fromkeys(spaces[node.output] for node in graph.nodes))


def _rearrange(graph: Graph, space: _Space, order: Sequence[int]) -> None:
    """Put old channel `order[i]` at place i. `_PAD` adds a channel whose weights are all zero."""
    real = np.array(order) != _PAD
    place = {old: new for new, old in enumerate(order)}
    for node in space.writers:
        if node.op == _PICK:
            node.attrs["picks"] = [node.attrs["picks"][index] for index in order]
            continue
        if graph.is_depthwise(node):
            node.attrs["group"] = len(order)
        weight, bias = graph.weights(node)
        graph.set_weights(node, weight[order] * real[:, None, None, None], bias[order] * real)
    for node in space.readers:
        if node.op == _PICK:
            node.attrs["picks"] = [(s, place[c] if s in space.tensors else c) for s, c in node.attrs["picks"]]
        else:
            weight, bias = graph.weights(node)
            graph.set_weights(node, weight[:, order] * real[:, None, None], bias)


def _runs(picks: list[tuple[str, int]]) -> list[tuple[str, int, int]]:
    """The picks as runs of neighbouring channels, each as its tensor, its start and its stop."""
    runs: list[tuple[str, int, int]] = []
    for source, channel in picks:
        if runs and runs[-1][0] == source and runs[-1][2] == channel:
            runs[-1] = source, runs[-1][1], channel + 1
        else:
            runs.append((source, channel, channel + 1))
    return runs


def _write_picks(graph: Graph, shapes: dict[str, tuple[int, ...]]) -> None:
    """One Split for each source, and one Concat for each destination."""
    runs: dict[Node, list[tuple[str, int, int]]] = {}
    cuts: dict[str, set[int]] = defaultdict(set)
    for node in graph.nodes:
        if node.op == _PICK:
            runs[node] = _runs(node.attrs["picks"])
            for source, start, stop in runs[node]:
                cuts[source] |= {0, start, stop, shapes[source][1]}
    pieces: dict[str, dict[int, str]] = {}
    for source, unordered in cuts.items():
        edges = sorted(unordered)
        pieces[source] = {start: graph.fresh(source) if len(edges) > 2 else source for start in edges[:-1]}
        if len(edges) > 2:
            sizes = graph.constant(np.diff(edges), np.int64)
            graph.nodes.append(Node("Split", [source, sizes], list(pieces[source].values()), {"axis": 1}))
    for node, spans_of_node in runs.items():
        node.op, node.attrs = "Concat", {"axis": 1}
        node.inputs = [
            piece for source, start, stop in spans_of_node for at, piece in pieces[source].items() if start <= at < stop
        ]
    for node in runs:
        if len(node.inputs) == 1:
            graph.redirect(node.output, node.inputs[0])
