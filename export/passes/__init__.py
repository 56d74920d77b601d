"""Exact graph passes. Each matches structure, edits the graph in place, and leaves it alone if it does not apply."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.graph.execute import unoptimised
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


def optimise(graph: Graph, passes: Sequence[Pass], pixels: np.ndarray, notes: list[str]) -> Graph:
    """Apply the passes in turn. One that changes the outputs for `pixels` is undone, and noted."""
    expected = unoptimised(graph)({graph.input: pixels})
    # Where a graph picks peaks, the last bit of a sum may break a near tie the other way.
    share = 0.99 if any(node.op in ("Greater", "GreaterOrEqual", "TopK") for node in graph.nodes) else 1
    for step in passes:
        edited = graph.copy()
        try:
            step(edited)
            outputs = unoptimised(edited.tidy())({graph.input: pixels})
            for name, value in expected.items():
                close = np.isclose(outputs[name], value, _TOLERANCE, _TOLERANCE, equal_nan=True)
                if outputs[name].shape != value.shape or close.mean() < share:
                    raise ValueError(name)
        except Exception:  # A pass only gains speed, so a graph that it misreads is still converted.
            notes.append(f"the pass {step.__name__} did not keep this model's outputs, so it was left out")
        else:
            graph = edited
    return graph
