"""How long each block that a subnet could have takes in a real engine."""

from __future__ import annotations

import itertools
import math
from typing import Any, Callable

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.targets.decoded import taking_bytes
from edgewright.export.targets.lowering import lower
from edgewright.export.targets.profiles import Target
from edgewright.models.parts.layers.subnet import EXPANSIONS, KERNELS, Block, Subnet
from edgewright.runtime import engines
from edgewright.verify.benchmark import timing
from edgewright.verify.progress import Progress

OPTIONS = tuple(itertools.product(KERNELS, EXPANSIONS))
"""Each kernel size and expansion that a block can have, smallest first."""
# The key of the graph that has no block, whose cost is taken off the others'.
_BARE = (0, 0)
Cost = tuple[float, float]
"""Milliseconds, and multiply-adds."""
Costs = dict[tuple[int, int], Cost]
"""What one block of a stage costs, by its kernel and expansion."""


def measure(
    width: float, size: tuple[int, int], target: Target, engine: str, threads: int, progress: Progress
) -> list[tuple[Costs, Costs]]:
    """For each stage, the costs of its first block and of any later one."""
    tables = {option: Subnet(((option, option),) * 5, width).table()[1:] for option in OPTIONS}
    costs: list[Costs] = []
    stride = 2
    for stage, position in progress(list(itertools.product(range(5), (0, 1))), "Timing blocks", 10):
        blocks = {option: table[stage][position] for option, table in tables.items()}
        sides = math.ceil(size[1] / stride), math.ceil(size[0] / stride)
        graphs = {option: _graph(block, sides, True) for option, block in blocks.items()}
        graphs[_BARE] = _graph(blocks[OPTIONS[0]], sides, False)
        runners = {option: _runner(graph, target, engine, threads) for option, graph in graphs.items()}
        seconds = timing.time_in_turns(runners, [np.empty(0)] * 3, rounds=7)
        work = {option: sum(graph.multiply_adds().values()) for option, graph in graphs.items()}
        costs.append({o: (max(1e-3, 1000 * (seconds[o] - seconds[_BARE])), work[o] - work[_BARE]) for o in OPTIONS})
        stride *= blocks[OPTIONS[0]].stride
    return list(zip(costs[::2], costs[1::2]))


def _runner(graph: Graph, target: Target, engine: str, threads: int) -> Callable[[Any], object]:
    built = engines.load(engine, lower(taking_bytes(graph), target).to_bytes(), engines.Settings(threads))
    session = built.session()
    # The default argument keeps the engine alive for as long as its session is used.
    return lambda _, keep=built: session.run()  # type: ignore[misc]


def _graph(block: Block, sides: tuple[int, int], with_block: bool) -> Graph:
    """The block between two cheap convolutions, so that the engine lays its maps out as it would in a network."""
    graph = Graph([], {}, {"input": ((1, 3, *sides), np.dtype(np.float32))}, [])
    random = np.random.default_rng(0)

    def conv(x: str, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, group: int = 1) -> str:
        shapes = (outputs, inputs // group, kernel, kernel), (outputs,)
        weights = [graph.constant(random.uniform(-0.1, 0.1, shape), np.float32) for shape in shapes]
        return graph.add("Conv", [x, *weights], pads=[kernel // 2] * 4, strides=[stride] * 2, group=group)

    act = "HardSwish" if block.hard else "Relu"
    middle = block.middle
    x = start = graph.add("Relu", [conv("input", 3, block.inputs)])
    if with_block:
        x = graph.add(act, [conv(x, block.inputs, middle)])
        x = graph.add(act, [conv(x, middle, middle, block.kernel, block.stride, middle)])
        if block.squeezed:
            narrow = graph.add("Relu", [conv(graph.add("GlobalAveragePool", [x]), middle, block.squeezed)])
            x = graph.add("Mul", [x, graph.add("HardSigmoid", [conv(narrow, block.squeezed, middle)], alpha=1 / 6)])
        x = conv(x, middle, block.outputs)
        x = graph.add("Add", [x, start]) if block.residual else x
    graph.outputs = [conv(x, block.outputs, 1) if with_block else conv(x, block.inputs, 1, stride=block.stride)]
    return graph
