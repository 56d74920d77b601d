"""Finds the steps that matter only near cells which can become boxes.

A level's gate opens some cells. Working back from the decoder, a step that nothing else needs computes only the open
cells, and as many around them as later convolutions read. The boxes are the same as if every cell were computed.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Dict, Optional, Sequence

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.expressions import constant, load, walk
from edgewright.compiler.planning.rewriting import Rewriter
from edgewright.compiler.planning.steps import Need, Step, substitute

MAX_RADIUS = 6
"""Past this, so many cells are needed that testing for them does not pay."""

_Needs = Dict[int, Optional[Need]]


def add_gates(rewriter: Rewriter, decoder: p.Decoder) -> None:
    """Add the steps that open each level's cells."""
    producers = {tensor: step for step in rewriter.steps for tensor in step.written}
    for index, level in enumerate(decoder.levels):
        for tensor in dict.fromkeys(part.tensor for part in level.gate):
            view = tuple(part for part in level.gate if part.tensor == tensor)
            producer = producers[tensor]
            shape = (*producer.shape[:2], p.channels(view))
            if isinstance(producer.operation, p.Conv) and producer.operation.groups == 1 and not producer.loads:
                step = _sliced(producer, tensor, [channel for _, channel in p.picks(view)])
            else:
                step = Step(producer.name, None, (p.Store(tensor, load(rewriter.blocks(view))),), shape)
            rewriter.steps.append(replace(step, name=f"{producer.name} (gate)", shape=shape, opens=index))


def _sliced(step: Step, tensor: int, channels: list[int]) -> Step:
    """A convolution for only some of its channels. The whole of it can then wait for the open cells."""
    value = dict(step.stores)[tensor]
    constants = [node for node in walk([value]) if node.op == "constant" and len(node.value) > 1]
    value = substitute(value, {node: constant(node.value[channels]) for node in constants})
    conv = replace(step.operation, weights=step.operation.weights[channels])
    return replace(step, operation=conv, stores=(p.Store(tensor, value),))


def needed_steps(
    tensors: list[p.Tensor], steps: Sequence[Step], outputs: Sequence[p.View], decoder: p.Decoder | None
) -> list[Step]:
    """The steps that matter, with their needs. Those for all cells come first, since the gates are among them."""
    needs: _Needs = {}
    for view in outputs:
        _request(needs, view, None)
    for index, level in enumerate(decoder.levels if decoder else ()):
        _request(needs, level.box + level.classes + level.extra, Need(index, 0))
    kept: list[Step] = []
    for step in reversed(steps):
        if step.opens is None:
            step = replace(step, stores=tuple(store for store in step.stores if store.tensor in needs))
            if not step.stores:
                continue
        need = _widest([needs[tensor] for tensor in step.written]) if step.written else None
        radius = _radius(tensors, step)
        if need is None or radius is None:
            need, around = None, None
        else:
            around = Need(need.level, need.radius + radius) if need.radius + radius <= MAX_RADIUS else None
        for view in p.sources(step.operation):
            _request(needs, view, around)
        for view in step.loads:
            _request(needs, view, need if p.size(tensors, view) == step.shape[:2] else None)
        kept.insert(0, replace(step, need=need))
    # Wider needs come earlier in a tower, so this order also puts the towers' layers side by side.
    return sorted(kept, key=lambda step: -step.need.radius if step.need else -np.inf)


def _radius(tensors: list[p.Tensor], step: Step) -> int | None:
    """How far from a cell the step reads. None if it cannot compute cells on their own."""
    conv = step.operation
    if conv is None:
        return 0
    if not isinstance(conv, p.Conv) or conv.strides != (1, 1) or p.size(tensors, conv.source) != step.shape[:2]:
        return None
    spans = [(side - 1) * dilation for side, dilation in zip(conv.weights.shape[2:], conv.dilations)]
    return max(max(pad, span - pad) for pad, span in zip(conv.pads, spans))


def _request(needs: _Needs, view: p.View, need: Need | None) -> None:
    for part in view:
        needs[part.tensor] = _widest([need, needs.get(part.tensor, need)])


def _widest(needs: Sequence[Need | None]) -> Need | None:
    partial = [need for need in needs if need is not None]
    if len(partial) < len(needs) or len({need.level for need in partial}) > 1:
        return None
    return max(partial)
