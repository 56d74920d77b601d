"""Finding out what a run of data-moving nodes does, however it is written, by sending coordinates through it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgewright.export.graph.core import Graph, Shape
from edgewright.export.graph.execute import unoptimised

MOVES = {
    "Concat",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "SpaceToDepth",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}


class Move(NamedTuple):
    """A map whose every channel is one channel of another map, taken at every `step`-th pixel."""

    picks: list[tuple[str, int]]
    """For each channel: the tensor and the channel that it comes from."""
    step: int
    starts: list[tuple[int, int]]
    """For each channel: the row and column of its first pixel."""


def trace(graph: Graph) -> dict[str, Move]:
    """The moves that end where some computation starts, by the name of the tensor that it reads."""
    shapes = graph.shapes()
    movers = [
        node
        for node in graph.nodes
        if node.op in MOVES
        and node.output not in graph.outputs
        and graph.variables(node) == (node.inputs if node.op == "Concat" else node.inputs[:1])
    ]
    moved = {name for node in movers for name in node.outputs}
    read = (name for node in graph.nodes if node not in movers for name in node.inputs)
    ends = [name for name in dict.fromkeys(read) if name in moved and len(shapes[name]) == 4]
    if not ends:
        return {}
    sources = {name: shapes[name] for node in movers for name in graph.variables(node) if name not in moved}
    run = unoptimised(graph.part(sources, ends))
    channels: list[tuple[str, int]] = []
    channel_ids, pixel_ids = {}, {}
    for name, shape in sources.items():
        channel_ids[name], pixel_ids[name] = np.full(shape, -1, np.float32), np.zeros(shape, np.float32)
        if len(shape) == 4 and shape[0] == 1:
            channel_ids[name][:] = np.arange(shape[1])[:, None, None] + len(channels)
            pixel_ids[name][:] = np.arange(shape[2] * shape[3]).reshape(shape[2:])
            channels += [(name, index) for index in range(shape[1])]
    from_channel, from_pixel = run(channel_ids), run(pixel_ids)
    moves = {}
    for name in ends:
        if shapes[name][0] != 1:
            continue
        if move := _as_move(from_channel[name][0].astype(int), from_pixel[name][0].astype(int), channels, shapes):
            moves[name] = move
    return moves


def _as_move(
    ids: np.ndarray, pixels: np.ndarray, channels: list[tuple[str, int]], shapes: dict[str, Shape]
) -> Move | None:
    """The move, if there is one, by which each value came from the channel `channels[ids]` and the pixel `pixels`."""
    if ids.min() < 0 or (ids != ids[:, :1, :1]).any():
        return None
    picks = [channels[index] for index in ids[:, 0, 0]]
    height, width = shapes[picks[0][0]][2:]
    step = max(1, width // ids.shape[2])
    if {shapes[source][2:] for source, _ in picks} != {(ids.shape[1] * step, ids.shape[2] * step)}:
        return None
    starts = [divmod(int(first), width) for first in pixels[:, 0, 0]]
    grid = np.arange(height * width).reshape(height, width)[::step, ::step]
    if max(map(max, starts)) < step and (pixels - pixels[:, :1, :1] == grid).all():
        return Move(picks, step, starts)
    return None
