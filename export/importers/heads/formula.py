"""Heads that are known by their decode: on random maps, the runtime's formula gives what the file gives."""

from __future__ import annotations

import itertools
from typing import Iterator

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.graph.execute import Tensors, unoptimised
from edgewright.export.importers.heads.layout import Channel, Layout, Level
from edgewright.runtime import heads
from edgewright.runtime.spec import Head


def match(tail: Graph, grids: list[list[str]], size: tuple[int, int], strides: tuple[int, ...]) -> Layout | None:
    """The layout whose formulas give the file's own numbers, if there is one.

    `tail` leads from the maps of each grid, one for boxes and one for classes, to the file's outputs.
    """
    if any(len(grid) != 2 for grid in grids):
        return None
    run = unoptimised(tail)
    random = np.random.default_rng(0)
    maps = {name: random.uniform(-2, 2, shape).astype(np.float32) for name, (shape, _) in tail.inputs.items()}
    given = np.sort(np.concatenate([x.ravel() for x in run(maps).values()], dtype=np.float32))
    at_zero = run({name: np.zeros_like(value) for name, value in maps.items()})
    for pairs in (grids, [grid[::-1] for grid in grids]):
        channels = [[[(name, index) for index in range(maps[name].shape[1])] for name in pair] for pair in pairs]
        cells = [maps[pair[0]].shape[2:] for pair in pairs]
        for layout in itertools.chain(_anchor_free(channels, strides), _ssd(channels, cells, at_zero, size)):
            if _agrees(layout, maps, given, size):
                return layout
    return None


def _anchor_free(channels: list[list[list[Channel]]], strides: tuple[int, ...]) -> Iterator[Layout]:
    """A layout for each kind of head that needs nothing but a grid, and the two usual offsets of its points."""
    if len({(len(box), len(classes)) for box, classes in channels}) > 1:
        return
    levels = [Level(box, [classes]) for box, classes in channels]
    width = len(levels[0].box)
    for kind, traits in heads.KINDS.items():
        needs_only_a_grid = traits.gridded and traits.anchors == heads.NO_ANCHORS and not traits.objectness
        if needs_only_a_grid and (width == 4 or (traits.distances and width % 4 == 0)):
            for offset in (0.5, 0.0):
                yield Layout(kind, Head(kind, strides, offset=offset), levels, decoded=True)


def _ssd(
    channels: list[list[list[Channel]]], cells: list[tuple[int, ...]], at_zero: Tensors, size: tuple[int, int]
) -> Iterator[Layout]:
    """The layouts of an SSD. `at_zero` is what the file gives for maps of zeros, where its boxes are its anchors."""
    anchors = [len(box) // 4 for box, _ in channels]
    if any(len(box) % 4 or len(classes) % (len(box) // 4) or len(classes) < len(box) // 2 for box, classes in channels):
        return
    counts = [count * rows * columns for count, (rows, columns) in zip(anchors, cells)]
    rows = [np.arange(len(classes)).reshape(count, -1) for count, (_, classes) in zip(anchors, channels)]
    levels = [
        Level(box, [[classes[i] for i in row[1:]] for row in table], [classes[row[0]] for row in table])
        for (box, classes), table in zip(channels, rows)
    ]
    for value in (x.reshape(-1, 4) for x in at_zero.values() if x.shape[-2:] == (sum(counts), 4)):
        in_fractions = np.abs(value).max() < 4
        corners = value * (*size, *size) if in_fractions else value
        first = [corners[start : start + count] for start, count in zip(np.cumsum([0, *counts]), anchors)]
        # The first cell's centre is half a stride from the corner.
        across, down = np.array([boxes[0, :2] + boxes[0, 2:] for boxes in first], float).round(3).T.tolist()
        sizes = tuple(tuple((boxes[:, 2:] - boxes[:, :2]).astype(float).round(3).ravel().tolist()) for boxes in first)
        strides = tuple(int(x) if x.is_integer() else x for x in across)
        # A file that gives raw offsets has no boxes for zero maps, and so does not tell its anchors.
        if min(*across, *down, *itertools.chain(*sizes)) > 0:
            yield Layout("ssd", Head("ssd", strides, sizes, 0.5, tuple(down)), levels, decoded=True)


def _agrees(layout: Layout, maps: Tensors, given: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether every one of our numbers is among the file's, with boxes in any one of their usual forms."""

    def rows(channels: list[Channel], count: int) -> np.ndarray:
        return np.stack([maps[name][0, index] for name, index in channels], 2).reshape(count, -1)

    def among(values: np.ndarray, scale: float) -> bool:
        nearest = given[np.searchsorted(given, values - 1e-5 * scale).clip(max=len(given) - 1)]
        return bool((np.abs(nearest - values) <= 2e-5 * scale).all())

    found = []
    for index, level in enumerate(layout.levels):
        priors = heads.priors(layout.head, index, *maps[level.box[0][0]].shape[2:])
        box = rows(level.box, len(priors))
        logits = rows([channel for row in level.classes for channel in row], len(priors))
        if level.background:
            logits = logits - rows(level.background, len(priors))
        if not among(heads.scores(layout.head, box, logits, logits.max(1)), 1):
            return False
        found.append(heads.boxes(layout.head, box, priors))
    xyxy = np.concatenate(found)
    centred = np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])
    return any(among(form, max(size)) or among(form / (*size, *size), 1) for form in (xyxy, centred))
