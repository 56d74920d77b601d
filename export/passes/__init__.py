"""Graph optimisations that keep a model's outputs.

Each pass matches structure, edits the graph in place, and leaves it alone if it does not apply.
"""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.graph.execute import Tensors, unoptimised
from edgewright.export.passes.canonicalise import free_the_size, fuse_hard_swish, pool_as_convolution
from edgewright.export.passes.channels import fit_widths, permute_shuffles
from edgewright.export.passes.pools import chain_pools, pad_into_pool
from edgewright.export.passes.prelu import split_prelu
from edgewright.export.passes.stem import fold_focus, fold_scale

Pass = Callable[[Graph], None]

EVERYWHERE: tuple[Pass, ...] = (fuse_hard_swish, free_the_size, pad_into_pool, fold_focus, fold_scale)
ON_CPU: tuple[Pass, ...] = (*EVERYWHERE, chain_pools, pool_as_convolution, permute_shuffles, fit_widths)
ON_ONNXRUNTIME: tuple[Pass, ...] = (*ON_CPU, split_prelu)

# Sums taken in another order differ by about a hundredth of this.
_TOLERANCE = 2e-3


class Optimised(NamedTuple):
    """A graph after its passes."""

    graph: Graph
    left_out: list[str]
    """The names of the passes that failed on this graph, or changed its outputs."""


def optimise(graph: Graph, passes: Sequence[Pass], pixels: np.ndarray) -> Optimised:
    """Apply the passes in turn to a copy of the graph. One that changes the outputs for `pixels` is undone."""
    expected = unoptimised(graph)({graph.input: pixels})
    # Where a graph picks peaks, the last bit of a sum may break a near tie the other way.
    share = 0.99 if any(node.op in ("Greater", "GreaterOrEqual", "TopK") for node in graph.nodes) else 1
    left_out = []
    for step in passes:
        edited = graph.copy()
        try:
            step(edited)
            kept = _same_outputs(unoptimised(edited.tidy())({graph.input: pixels}), expected, share)
        except Exception:  # A pass only gains speed, so a graph that it misreads is still converted.
            kept = False
        if kept:
            graph = edited
        else:
            left_out.append(step.__name__)
    return Optimised(graph, left_out)


def _same_outputs(outputs: Tensors, expected: Tensors, share: float) -> bool:
    """Whether each output has its expected shape, and at least this share of its expected values."""
    for name, value in expected.items():
        if outputs[name].shape != value.shape:
            return False
        if np.isclose(outputs[name], value, _TOLERANCE, _TOLERANCE, equal_nan=True).mean() < share:
            return False
    return True
