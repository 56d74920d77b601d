"""Heads that are known by what becomes of each channel.

Each channel gets a value of its own, and we look for where that value, its sigmoid or its softmax comes out.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple, Sequence

import numpy as np

from edgewright.export.graph.core import Graph, Shape
from edgewright.export.graph.execute import unoptimised
from edgewright.export.importers.heads.layout import Channel, Layout, Level
from edgewright.runtime.errors import InputError
from edgewright.runtime.heads import KINDS
from edgewright.runtime.spec import Head


class _Seen(NamedTuple):
    """What became of one channel. Values are complex: the two parts are two independent probes."""

    channel: Channel
    value: complex
    form: str
    """r: came out raw; s: as its sigmoid; m: as its convolution's softmax; ?: otherwise."""
    position: int


class _Match(NamedTuple):
    """The kind of head that one level fits."""

    kind: str
    level: Level
    anchors: tuple[float, ...] = ()


def match(
    tail: Graph,
    grids: list[list[str]],
    size: tuple[int, int],
    strides: tuple[int, ...],
    anchors: Sequence[float] | None,
) -> Layout | None:
    """The layout that fits what becomes of each channel, if all levels agree on one.

    `tail` leads from the maps of each grid to the file's outputs.
    """
    seen, output = _probe(tail)
    given = np.reshape(anchors or [], (len(grids), -1)).tolist()
    found = [
        _match([item for name in grid for item in seen[name]], output, stride, tuple(sizes))
        for grid, stride, sizes in zip(grids, strides, given)
    ]
    matches = [match for match in found if match]
    forms = {(match.kind, len(match.level.box), len(match.level.classes[0])) for match in matches}
    if len(matches) < len(found) or len(forms) > 1:
        return None
    kind = matches[0].kind
    if not _has_rows(tail, len(matches[0].level.classes)):
        return None
    sizes = tuple(match.anchors for match in matches if match.anchors)
    head = Head(kind, strides, sizes).for_input(*size)
    return Layout(kind, head, [match.level for match in matches])


def lacks_only_anchors(tail: Graph, grids: list[list[str]], size: tuple[int, int], strides: tuple[int, ...]) -> bool:
    """Whether the head would be a YOLOv5's, if it were given some usual number of anchors."""
    if len(grids) < 2:
        return False
    # A decode that holds anchors refuses another number of them.
    with suppress(InputError):
        for count in (3, 2, 4):
            layout = match(tail, grids, size, strides, [1.0] * 2 * count * len(grids))
            if layout and layout.head.kind == "yolov5":
                return True
    return False


def _has_rows(tail: Graph, per_cell: int) -> bool:
    """Whether the shape of each output allows this many predictions a cell.

    The channels alone cannot tell two anchors with one score each from one point with two classes.
    """
    shapes = tail.shapes()
    grids = {shape[2:] for shape, _ in tail.inputs.values()}
    cells = [rows * columns for rows, columns in grids]
    lengths = {per_cell * count for count in (*cells, sum(cells))}

    def allows(shape: Shape) -> bool:
        if grids.intersection(zip(shape, shape[1:])):
            return len(shape) < 5 or per_cell in shape[1:]
        if lengths.intersection(shape):
            return True
        return per_cell in shape and any(count in shape for count in cells)

    return all(allows(shapes[name]) for name in tail.outputs)


def _probe(tail: Graph) -> tuple[dict[str, list[_Seen]], np.ndarray]:
    """What became of each channel of each map; and all the outputs, flat."""
    maps = {name: shape for name, (shape, _) in tail.inputs.items()}
    run = unoptimised(tail)
    random = np.random.default_rng(0)
    values = {name: random.uniform(-2, 1, (shape[1], 2)).astype(np.float32) for name, shape in maps.items()}
    probes = [
        run({name: np.broadcast_to(values[name][:, k, None, None], shape).copy() for name, shape in maps.items()})
        for k in range(2)
    ]
    real, imaginary = (np.concatenate([x.ravel() for x in probe.values()], dtype=np.float32) for probe in probes)
    output = real + 1j * imaginary
    _, first = np.unique(output.view(np.int64), return_index=True)
    distinct = output[first]
    seen: dict[str, list[_Seen]] = {name: [] for name in maps}
    for name, raw in values.items():
        forms = {"r": raw, "s": 1 / (1 + np.exp(-raw)), "m": np.exp(raw) / np.exp(raw).sum(0)}
        for index, pair in enumerate(raw):
            form, position = "?", -1
            for letter, expected in forms.items():
                value = complex(*expected[index])
                hits = first[np.abs(distinct - value) < 1e-5 * abs(value)]
                if len(hits):
                    form, position = letter, int(hits.min())
                    break
            seen[name].append(_Seen((name, index), complex(*pair), form, position))
    return seen, output


def _match(seen: list[_Seen], output: np.ndarray, stride: int, anchors: tuple[float, ...]) -> _Match | None:
    """The head of one level, by the forms in which its channels come out."""
    joint = len({item.channel[0] for item in seen}) == 1
    if not joint:
        seen = sorted(seen, key=lambda item: item.position)
    forms = "".join(item.form for item in seen)
    channels = [item.channel for item in seen]
    if anchors and joint and re.fullmatch("r+|s+", forms) and len(seen) % (len(anchors) // 2) == 0:
        return _anchored(channels, anchors) if len(seen) > 5 * len(anchors) // 2 else None
    matches = {}
    for kind, traits in KINDS.items():
        for pattern in traits.raw_outputs:
            parts = re.fullmatch(pattern, forms)
            if parts and (level := _level(parts, channels, output)):
                matches[kind] = _Match(kind, level)
    if len(matches) > 1:
        raise InputError(f"its outputs fit more than one kind of head ({', '.join(matches)}), so it cannot be read")
    if matches:
        return matches.popitem()[1]
    rows = re.fullmatch(r"(\?{4}s{2,})\1*", forms)
    return _decoded(seen, len(rows[1]), output, stride, anchors) if rows else None


def _level(parts: re.Match[str], channels: list[Channel], output: np.ndarray) -> Level | None:
    """The channels that a head's pattern names, if they come from the layers that such a head would have."""
    box, objectness, classes = (
        channels[slice(*parts.span(name))] if name in parts.re.groupindex else []
        for name in ("box", "objectness", "classes")
    )
    if not classes:
        # The softmax of a single class is simplified to a constant 1, which any channel will give again.
        return Level(box + objectness, [objectness]) if (output == 1 + 1j).any() else None
    # All of a box comes from one layer. A second one gives something else, such as landmarks.
    if len({layer for layer, _ in box}) > 1:
        return None
    # Where one layer gives the box and another all the rest, what looks like objectness is one more class.
    if objectness and objectness[0][0] == classes[0][0] and objectness[0][0] != box[0][0]:
        return None
    return Level(box + objectness, [classes])


def _decoded(seen: list[_Seen], row: int, output: np.ndarray, stride: int, given: tuple[float, ...]) -> _Match | None:
    """Heads whose boxes come out decoded: check the formula at the first cell, which also yields the anchors."""
    channels = [item.channel for item in seen]
    anchors: list[float] = []
    for start in range(0, len(seen), row):
        position = seen[start + 4].position
        if position < 4:
            return None
        raw = np.array([(item.value.real, item.value.imag) for item in seen[start : start + 4]])
        box = output[position - 4 : position].view(np.float32).reshape(4, 2)
        if row == len(seen) and np.allclose(box, np.vstack([raw[:2], np.exp(raw[2:])]) * stride, atol=1e-2):
            return _Match("yolox", Level(channels[:5], [channels[5:]]))
        twice = 2 / (1 + np.exp(-raw))
        size = box[2:] / twice[2:] ** 2
        centre_fits = np.allclose(box[:2], (twice[:2] - 0.5) * stride, atol=1e-2)
        size_fits = np.allclose(size[:, 0], size[:, 1], rtol=1e-3)
        if not (centre_fits and size_fits):
            return None
        anchors += size[:, 0].round(3).tolist()
    if given and len(given) != len(anchors):
        raise InputError(f"--anchors needs {len(anchors) // 2} width,height pairs a level")
    return _anchored(channels, given or tuple(anchors))


def _anchored(channels: list[Channel], anchors: tuple[float, ...]) -> _Match:
    """A YOLOv5 level, whose channels are a box, objectness and the classes for each anchor in turn."""
    row = len(channels) // (len(anchors) // 2)
    rows = [channels[start : start + row] for start in range(0, len(channels), row)]
    return _Match("yolov5", Level([channel for r in rows for channel in r[:5]], [r[5:] for r in rows]), anchors)
