"""Writing the Q and DQ nodes."""

from __future__ import annotations

from typing import Collection, Mapping, NamedTuple

import numpy as np

from edgewright.export.graph.core import Graph, Node
from edgewright.export.quantise import ranges
from edgewright.export.quantise.ranges import Coding
from edgewright.export.quantise.scheme import Scheme
from edgewright.export.quantise.statistics import Statistics

# The value of one code. Any would do, since the factors set the range; 1 would let engines drop the pair as a no-op.
STEP = 1 / 16
_SCALE_FREE = ("Relu", "LeakyRelu")


class Gain(NamedTuple):
    """How the output channels of a convolution differ from the float model's: times `factor`, plus `offset`."""

    factor: np.ndarray
    offset: np.ndarray


def measured_tensors(graph: Graph, convs: Collection[Node], scheme: Scheme) -> list[str]:
    """The tensors whose ranges `place_activations` may need, for these convolutions or any subset."""
    found = ranges.groups(graph, graph.shapes(), convs, _extras(graph, convs, scheme))
    return [name for group in found for name in group.sources]


def place_activations(
    source: Graph, layers: Collection[str], statistics: Mapping[str, Statistics], scheme: Scheme
) -> tuple[Graph, dict[str, Gain]]:
    """Quantise the inputs of these convolutions. Their weights stay float, and the graph computes what it did.

    Also returns the gains of the convolutions whose output channels were scaled.
    """
    graph = source.copy()
    convs = [node for node in graph.nodes if node.output in layers]
    stem = _read_raw_input(graph, convs) if scheme.raw_input and graph.inputs[graph.input][1] == np.uint8 else []
    convs = [conv for conv in convs if conv not in stem]
    extras = _extras(graph, convs, scheme)
    producers, consumers = graph.producers(), graph.consumers()
    groups = ranges.groups(graph, graph.shapes(), convs, extras)
    codings = {name: c for group in groups for name, c in ranges.choose(graph, group, statistics, scheme).items()}
    sources = {name for group in groups for name in group.sources}
    gains = {}
    for name, coding in codings.items():
        factor, shift = (values.reshape(1, -1, 1, 1) * STEP for values in coding[:2])
        copiers = [node for node in consumers[name] if node.output in codings and node.output not in sources]
        readers = [node for node in consumers[name] if node in convs]
        # The others do better on the float value, where there is one.
        others = [node for node in consumers[name] if node not in copiers + readers]
        others = [] if name in sources and name not in extras else others
        coded = name
        if name in sources:
            conv = _scalable(producers, consumers, name)
            # Weights take one factor, and a convolution whose own output is coded needs it for that.
            free = conv and (conv.output == name or conv.output not in codings)
            if conv and free and len(copiers + readers + others) == len(consumers[name]):
                weight, bias = graph.weights(conv)
                gains[conv.output] = Gain(factor.ravel(), np.zeros(len(bias)))
                graph.set_weights(conv, weight * factor.reshape(-1, 1, 1, 1), bias * factor.ravel())
            else:
                coded = graph.add("Mul", [coded, graph.constant(factor)])
            if shift.any():
                coded = graph.add("Add", [coded, graph.constant(shift)])
        if name in sources or not scheme.follows_copies:
            coded = _pair(graph, coded, coding, scheme)
        for conv in readers:
            _undo_in_weights(graph, conv, factor.ravel(), shift.ravel())
        value = graph.add("Sub", [coded, graph.constant(shift)]) if shift.any() else coded
        value = graph.add("Mul", [value, graph.constant(1 / factor)])
        for users, new in ((copiers + readers, coded), (others, value)):
            for node in users:
                node.inputs = [new if old == name else old for old in node.inputs]
    return graph.tidy(), gains


def place_weights(
    graph: Graph, conv: Node, codes: np.ndarray, scale: np.ndarray, bias: np.ndarray, scheme: Scheme
) -> None:
    def dequantised(values: np.ndarray, step: np.ndarray, dtype: type) -> str:
        inputs = [graph.constant(values, dtype), graph.constant(step), graph.constant(np.zeros(len(step)), dtype)]
        return graph.add("DequantizeLinear", inputs, axis=0)

    conv.inputs[1:] = [dequantised(codes, scale, np.int8), graph.constant(bias)]
    if scheme.quantised_outputs:
        conv.inputs[2] = dequantised(np.round(bias / (scale * STEP)), scale * STEP, np.int32)


def _extras(graph: Graph, convs: Collection[Node], scheme: Scheme) -> list[str]:
    """Tensors that the scheme wants quantised for every reader, float ones too."""
    names = []
    consumers, producers = graph.consumers(), graph.producers()
    if scheme.quantised_outputs:
        for conv in convs:
            users = consumers[conv.output]
            # A Q whose zero point is 0 does a ReLU's work.
            names.append(users[0].output if [user.op for user in users] == ["Relu"] else conv.output)
    if scheme.quantised_skips:
        read = {conv.inputs[0] for conv in convs}
        names += [x for node in graph.nodes if node.op == "Add" for x in node.inputs if x in read and x in producers]
    if scheme.byte_maps:
        pooled = [node.inputs[0] for node in graph.nodes if node.op == "GlobalAveragePool"]
        # A pool is quantised along with the layers that its gate leads to, so that the search sees it as their part.
        gated = {x for conv in convs for x in producers[conv.inputs[0]].inputs}
        names += [name for name in pooled if name in gated]
        found = ranges.groups(graph, graph.shapes(), convs, names)
        # A layer that was left in float has to be given floats.
        floats = {node.inputs[0] for node in graph.nodes if node.op == "Conv" and node not in convs}
        names += [name for group in found for name in group.sources if name not in floats]
    return names


def _scalable(producers: Mapping[str, Node], consumers: Mapping[str, list[Node]], name: str) -> Node | None:
    """The convolution whose weights can scale this tensor's channels, if there is one."""
    node = producers[name]
    if node.op in _SCALE_FREE and len(consumers[node.inputs[0]]) == 1 and node.inputs[0] in producers:
        node = producers[node.inputs[0]]
    return node if node.op == "Conv" else None


def _pair(graph: Graph, name: str, coding: Coding, scheme: Scheme) -> str:
    parameters = [graph.constant(STEP), graph.constant(coding.zero, np.int8 if scheme.symmetric else np.uint8)]
    return graph.add("DequantizeLinear", [graph.add("QuantizeLinear", [name, *parameters]), *parameters])


def _undo_in_weights(graph: Graph, conv: Node, factor: np.ndarray, shift: np.ndarray) -> None:
    weight, bias = graph.weights(conv)
    group = conv.attrs.get("group", 1)
    factor, shift = (np.repeat(x.reshape(group, -1), len(weight) // group, 0)[..., None, None] for x in (factor, shift))
    weight = weight / factor
    graph.set_weights(conv, weight, bias - (weight * shift).sum((1, 2, 3)))


def _read_raw_input(graph: Graph, convs: list[Node]) -> list[Node]:
    """Let the first convolutions read the picture's own bytes, and return them."""
    consumers = graph.consumers()
    transpose = consumers[consumers[graph.input][0].output][0]
    last, mean = transpose, np.zeros(3)
    if consumers[last.output][0].op == "Sub":
        last = consumers[last.output][0]
        mean = graph.constants[last.inputs[1]].ravel()
    stem = consumers[last.output]
    if not all(conv in convs for conv in stem) or mean.min() < 0 or mean.max() > 255:
        return []
    zero = np.round(mean)
    transpose.inputs = [graph.add("DequantizeLinear", [graph.input, graph.constant(STEP), graph.constant(0, np.uint8)])]
    # OpenVINO takes a Sub here as a zero point for each channel, but not the same values inside the DQ.
    pixels = graph.add("Sub", [transpose.output, graph.constant(zero.reshape(1, 3, 1, 1) * STEP)])
    for conv in stem:
        conv.inputs[0] = pixels if zero.any() else transpose.output
        _undo_in_weights(graph, conv, np.full(3, STEP), (mean - zero) * STEP)
    graph.tidy()
    return stem
