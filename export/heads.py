"""Recognising a detector's head by what its last convolutions feed.

Exporters spell one decode in many ways, so the nodes after those convolutions are not matched but probed: each
channel gets a value of its own, and we look for where that value, its sigmoid or its softmax comes out.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple, Sequence

import numpy as np

from edgewright.export.execute import literal
from edgewright.export.graph import Graph, Node, Shape
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Head

Channel = tuple[str, int]
"""A convolution's output, and an index into its channels."""


@dataclass
class Level:
    box: list[Channel]
    """For each anchor: the box's channels, then objectness if the head has it."""
    classes: list[list[Channel]]
    """For each anchor: one channel a class."""


@dataclass
class Layout:
    family: str
    head: Head
    levels: list[Level]

    @property
    def classes(self) -> int:
        return len(self.levels[0].classes[0])


class _Seen(NamedTuple):
    """What became of one channel. Values are complex: the two parts are two independent probes."""

    channel: Channel
    value: complex
    form: str
    """r: came out raw; s: as its sigmoid; m: as its convolution's softmax; ?: otherwise."""
    position: int


class _Match(NamedTuple):
    kind: str
    level: Level
    anchors: tuple[float, ...] = ()


def recognise(graph: Graph, anchors: Sequence[float] | None = None) -> Layout:
    """`anchors` replaces those of a YOLOv5 head, and is needed where the file holds no decode."""
    shapes = graph.shapes()
    grids: dict[Shape, list[str]] = {}
    for conv in _last_convolutions(graph):
        grids.setdefault(shapes[conv.output][2:], []).append(conv.output)
    if not grids or any(min(grid) < 2 for grid in grids if len(grids) == 1):
        raise InputError("not a detector: no convolution gives a map of predictions")
    height, width = shapes[graph.input][2:]
    order = sorted(grids, reverse=True)
    strides = tuple(2 ** round(np.log2(max(height / rows, width / columns))) for rows, columns in order)
    if anchors is not None and (min(anchors, default=0) <= 0 or len(anchors) % (2 * len(order))):
        raise InputError(
            f"--anchors needs the same number of positive width,height pairs for each of {len(order)} levels"
        )
    given = np.reshape(anchors or [], (len(order), -1)).tolist()
    maps = {name: shapes[name] for grid in order for name in grids[grid]}
    # Older YOLOv5 exports give the raw maps after the decoded output.
    for outputs in dict.fromkeys([tuple(graph.outputs), tuple(graph.outputs[:1])]):
        seen, output = _probe(graph.part(maps, outputs), maps, graph.input)
        found = [
            _match([item for name in grids[grid] for item in seen[name]], output, stride, tuple(sizes))
            for grid, stride, sizes in zip(order, strides, given)
        ]
        matches = [match for match in found if match]
        if (
            len(matches) == len(found)
            and len({(m.kind, len(m.level.box), len(m.level.classes[0])) for m in matches}) == 1
        ):
            break
    else:
        raise InputError(
            "not a detector with a head that edgewright knows (YOLOX, YOLOv5, NanoDet, PicoDet, FastestDet); "
            "for a YOLOv5 exported without its decode, set --anchors"
        )
    kind = family = matches[0].kind
    if anchors and kind != "yolov5":
        raise InputError(f"--anchors does not apply to a {kind} head")
    if kind == "gfl":
        # NanoDet has three levels. Of those with four, NanoDet-Plus joins them in one output.
        family = "nanodet" if len(order) <= 3 else "nanodet-plus" if len(graph.outputs) == 1 else "picodet"
    sizes = tuple(match.anchors for match in matches if match.anchors)
    # FastestDet gives sizes as shares of the input that it was trained on, even when it is run on a smaller one.
    head = Head(kind, strides, ((width, height),) * len(order) if kind == "fastestdet" else sizes)
    return Layout(family, head, [match.level for match in matches])


def _last_convolutions(graph: Graph) -> list[Node]:
    feeds_conv: set[str] = set()
    last = []
    for node in reversed(graph.nodes):
        inner = bool(feeds_conv.intersection(node.outputs))
        if graph.is_dense(node) and not inner:
            last.append(node)
        if inner or node.op == "Conv":
            feeds_conv.update(node.inputs)
    return last[::-1]


def _probe(tail: Graph, maps: dict[str, Shape], picture: str) -> tuple[dict[str, list[_Seen]], np.ndarray]:
    if any(picture in node.inputs or node.op in ("NonMaxSuppression", "NonZero", "TopK") for node in tail.nodes):
        raise InputError(
            "its outputs are not plain decoded maps; if NMS or a score filter is inside, export it without"
        )
    run = literal(tail)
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
    if len({item.channel[0] for item in seen}) > 1:
        seen = sorted(seen, key=lambda item: item.position)
    forms = "".join(item.form for item in seen)
    channels = [item.channel for item in seen]
    if anchors and re.fullmatch("r+|s+", forms) and len(seen) % (len(anchors) // 2) == 0:
        return _anchored(channels, anchors) if len(seen) > 5 * len(anchors) // 2 else None
    if re.fullmatch("sr{4}m+", forms) or (forms == "srrrr" and (output == 1 + 1j).any()):
        # The softmax of a single class is simplified to a constant 1, which any channel will give again.
        return _Match("fastestdet", Level([*channels[1:5], channels[0]], [channels[5:] or channels[:1]]))
    if re.fullmatch("r{4}s{2,}", forms):
        return _Match("yolox", Level(channels[:5], [channels[5:]]))
    if re.fullmatch("s+(r{4}){3,}|(r{4}){3,}s+", forms):
        box, classes = ([item.channel for item in seen if item.form == form] for form in "rs")
        return _Match("gfl", Level(box, [classes]))
    rows = re.fullmatch(r"(\?{4}s{2,})\1*", forms)
    return _decoded(seen, len(rows[1]), output, stride, anchors) if rows else None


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
        if not (
            np.allclose(box[:2], (twice[:2] - 0.5) * stride, atol=1e-2)
            and np.allclose(size[:, 0], size[:, 1], rtol=1e-3)
        ):
            return None
        anchors += size[:, 0].round(3).tolist()
    if given and len(given) != len(anchors):
        raise InputError(f"--anchors needs {len(anchors) // 2} width,height pairs a level")
    return _anchored(channels, given or tuple(anchors))


def _anchored(channels: list[Channel], anchors: tuple[float, ...]) -> _Match:
    row = len(channels) // (len(anchors) // 2)
    rows = [channels[start : start + row] for start in range(0, len(channels), row)]
    return _Match("yolov5", Level([channel for r in rows for channel in r[:5]], [r[5:] for r in rows]), anchors)
