"""What may be learnt in a quantised graph, without changing how any engine runs it."""

from __future__ import annotations

from typing import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from edgewright.export.graph.core import Graph, Node
from edgewright.export.quantise.rounding import PAIR_LIMIT, partners
from edgewright.export.quantise.scheme import Scheme
from edgewright.export.tuning.running import Runner, rounded


class _Layer:
    """One convolution's parameters.

    Equalised channels differ a hundredfold, so the parameters are in units of their effect: a step of one in any of
    them moves the output by about its own spread, and only the bias moves its mean.
    """

    def __init__(self, graph: Graph, conv: Node, producers: dict[str, Node], scheme: Scheme) -> None:
        self.conv = conv
        self._finest = scheme.finest
        self._sources = [producers.get(name) for name in conv.inputs[1:]]
        weight, *rest = (_value(graph, producers, name) for name in conv.inputs[1:] if name)
        self._weight = weight
        self._bias = rest[0] if rest else torch.zeros(len(weight))
        self._scale = None
        if self._sources[0]:
            self._scale = torch.tensor(graph.constants[self._sources[0].inputs[1]]).reshape(-1, 1, 1, 1)
        self._partner, self._limit = partners(weight.shape, conv.attrs.get("group", 1), scheme.saturates)
        self.updates = [torch.zeros(x.shape, requires_grad=True) for x in (weight, weight[:, :1, :1, :1], self._bias)]
        self._mean, self._unit, self._spread = torch.zeros(()), torch.zeros(()), torch.zeros(())

    def measure(self, given: Tensor, made: Tensor) -> None:
        """Set those units from the mean and the mean square of each channel of the input and of the output."""
        spread_in, self._spread = ((x[1] - x[0] ** 2).clamp(min=1e-12).sqrt() for x in (given, made))
        group = self.conv.attrs.get("group", 1)
        self._mean, spread_in = (
            x.reshape(group, -1, 1, 1).repeat_interleave(len(self._weight) // group, 0)
            for x in (given[0], spread_in + 0.3 * spread_in.mean())
        )
        self._unit = self._spread.reshape(-1, 1, 1, 1) / spread_in / self._weight[0].numel() ** 0.5

    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        """The codes, their scale, and the bias."""
        update, gain, shift = self.updates
        codes = self._weight + self._unit * update
        scale = gain.exp()
        if self._scale is not None:
            codes = rounded(self._allowed(codes / self._scale))
            scale = (scale * self._scale).clamp(min=self._finest)
        drift = ((codes * scale - self._weight) * self._mean).sum((1, 2, 3))
        return codes, scale, self._bias + self._spread * shift - drift

    def _allowed(self, codes: Tensor) -> Tensor:
        """The codes, kept within what the target's kernels can sum without saturating."""
        codes = codes.clamp(-self._limit, self._limit)
        if self._partner is None:
            return codes
        total = codes + codes.flatten(1)[:, self._partner].reshape(codes.shape)
        # Just short of the limit, so that both cannot round up.
        return codes - (total - total.clamp(0.1 - PAIR_LIMIT, PAIR_LIMIT - 0.1)) / 2

    def write(self, graph: Graph, conv: Node) -> None:
        """Put what has been learnt into this convolution of the graph."""
        codes, scale, bias = (x.detach().numpy() for x in self.tensors())
        if not self._sources[0]:
            graph.set_weights(conv, codes * scale, bias)
            return
        producers = graph.producers()
        weights = producers[conv.inputs[1]]
        scale = scale.ravel()
        gain = scale / graph.constants[weights.inputs[1]]
        weights.inputs[:2] = graph.constant(codes, np.int8), graph.constant(scale)
        if self._sources[1:] and self._sources[1]:
            quantised_bias = producers[conv.inputs[2]]
            step = graph.constants[quantised_bias.inputs[1]] * gain
            quantised_bias.inputs[:2] = graph.constant(np.round(bias / step), np.int32), graph.constant(step)
        else:
            conv.inputs[2:] = [graph.constant(bias)]


class Student:
    """A quantised graph that runs in torch, with parameters for its weights, scales and biases."""

    def __init__(self, source: Graph, scheme: Scheme, inputs: Iterable[np.ndarray]) -> None:
        """A few `inputs` set the size of each parameter's steps."""
        self._source = source
        graph = source.copy()
        producers, consumers = graph.producers(), graph.consumers()
        convs = [node for node in graph.nodes if node.op == "Conv" and _is_fixed(graph, producers, node)]
        self._layers = [_Layer(graph, conv, producers, scheme) for conv in convs]
        for conv in convs:
            conv.inputs[1:] = graph.fresh("weight"), graph.fresh("bias")
        # Factors, slopes and offsets for each channel. The shift ahead of a Q is fixed, so that zero stays exact.
        # So is all that comes before the first layer, where the picture's bytes are codes already.
        self._updates = {
            name: torch.zeros(graph.constants[name].shape, requires_grad=True)
            for node in graph.nodes[graph.nodes.index(convs[0]) :]
            if node.op in ("Mul", "PRelu")
            or (node.op == "Add" and all(user.op != "QuantizeLinear" for user in consumers[node.output]))
            for name in node.inputs
            if name in graph.constants and _by_channel(graph.constants[name])
        }
        self._starts = {name: torch.tensor(graph.constants[name]) for name in self._updates}
        self._runner = Runner(graph.tidy())
        self.parameters = [*self._updates.values(), *(update for layer in self._layers for update in layer.updates)]
        self._measure(inputs, {name for conv in convs for name in (conv.inputs[0], conv.output)})

    @torch.no_grad()
    def _measure(self, inputs: Iterable[np.ndarray], names: set[str]) -> None:
        moments: dict[str, list[Tensor]] = {name: [] for name in names}
        for pixels in inputs:
            values = self(pixels)
            for name, found in moments.items():
                found.append(torch.stack([x.mean((0, 2, 3)) for x in (values[name], values[name] ** 2)]))
        for layer in self._layers:
            layer.measure(*(torch.stack(moments[name]).mean(0) for name in (layer.conv.inputs[0], layer.conv.output)))

    def __call__(self, pixels: np.ndarray, weights: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
        return self._runner({**(weights or self.weights()), self._source.input: torch.from_numpy(pixels)})

    def state(self) -> Tensor:
        """All parameters, as one vector."""
        return parameters_to_vector(self.parameters).detach()

    def load(self, state: Tensor) -> None:
        """Set all parameters from a vector that `state` gave."""
        vector_to_parameters(state.clone(), self.parameters)

    def weights(self) -> dict[str, Tensor]:
        """The constants that the parameters stand for at present, by name."""
        values = self._factors()
        for layer in self._layers:
            codes, scale, bias = layer.tensors()
            values.update(zip(layer.conv.inputs[1:], (codes * scale, bias)))
        return values

    def _factors(self) -> dict[str, Tensor]:
        return {name: start * self._updates[name].exp() for name, start in self._starts.items()}

    def graph(self) -> Graph:
        """The source's nodes, with what has been learnt."""
        graph = self._source.copy()
        graph.constants |= {name: value.detach().numpy() for name, value in self._factors().items()}
        producers = graph.producers()
        for layer in self._layers:
            layer.write(graph, producers[layer.conv.output])
        return graph.tidy()


def _by_channel(value: np.ndarray) -> bool:
    """Whether it has a float for each channel. A single number may be part of a pattern that engines fuse."""
    return value.dtype == np.float32 and value.size > 1 and value.shape[-3:] == (value.size, 1, 1)


def _is_fixed(graph: Graph, producers: dict[str, Node], conv: Node) -> bool:
    """Whether it is a 2D convolution whose weights are constants, as they are or behind a DQ."""
    sources = [producers.get(name) for name in conv.inputs[1:]]
    known = all(not node or (node.op == "DequantizeLinear" and not graph.variables(node)) for node in sources)
    return known and _value(graph, producers, conv.inputs[1]).ndim == 4


def _value(graph: Graph, producers: dict[str, Node], name: str) -> Tensor:
    if name in graph.constants:
        return torch.tensor(graph.constants[name])
    codes, scale = (graph.constants[x] for x in producers[name].inputs[:2])
    return torch.tensor((codes.T * scale).T, dtype=torch.float32)
