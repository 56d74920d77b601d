"""Arranges a dense convolution's weights in the order in which its kernel reads the source."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.planning.layout import Layout
from edgewright.compiler.planning.steps import zeros


class Terms(NamedTuple):
    """A cell's sum has a term for each 32-bit word that it reads, which holds four bytes or one float.

    Terms come in bundles of one shape. The first cell's words lie at `starts[bundle] + within[term]`.
    """

    starts: np.ndarray
    within: list[int]
    weights: np.ndarray
    """[bundle, term, output, values in a word], with the outputs padded to whole blocks."""


def terms(layout: Layout, conv: p.Conv, by_rows: bool, saturates_pairs: bool) -> Terms:
    """With `by_rows`, a bundle is a row of the kernel, whose words neighbouring cells share. Else it is one term."""
    grid, outputs = layout.grid(conv.source), len(conv.weights)
    rows, columns = (np.arange(conv.weights.shape[2 + i]) * conv.dilations[i] - conv.pads[i] for i in (0, 1))
    channels = layout.offsets(conv.source)[:, None, None]
    # The input's pixels are packed, so its words start wherever a row of the kernel does.
    first_words = np.full_like(channels, channels.min()) if conv.source[0].tensor == p.IMAGE else channels // 4 * 4
    starts = first_words + rows[:, None] * grid.row + columns[0] * grid.cell
    within, slots = np.divmod(channels - first_words + (columns - columns[0]) * grid.cell, 4)
    starts, within, slots = np.broadcast_arrays(starts, within * 4, slots)
    if not by_rows:
        starts, within = starts + within, np.zeros_like(within)
    (starts, bundle), (within, term) = (np.unique(x.ravel(), return_inverse=True) for x in (starts, within))

    shape = (len(starts), len(within), 4 // grid.item, outputs + -outputs % layout.lanes)
    weights = np.zeros(shape, np.int32 if grid.item == 1 else np.float32)
    by_tap = conv.weights.reshape(outputs, -1).T.astype(weights.dtype)
    np.add.at(weights[..., :outputs], (bundle, term, slots.ravel()), by_tap)
    weights = weights.swapaxes(2, 3)
    if grid.item == 1:
        starts, weights = _exact_bytes(starts, weights, saturates_pairs)
    return Terms(starts, within.tolist(), weights)


def _exact_bytes(starts: np.ndarray, weights: np.ndarray, saturates_pairs: bool) -> tuple[np.ndarray, np.ndarray]:
    """Weights that one dot product cannot take exactly are spread over several, of the same words."""
    all_starts, all_weights = [], []
    while len(starts):
        taken = weights.clip(-128, 127)
        if saturates_pairs:
            first = taken[..., ::2]
            taken[..., 1::2] = taken[..., 1::2].clip(-128 - np.minimum(first, 0), 128 - np.maximum(first, 0))
        all_starts.append(starts)
        all_weights.append(taken.astype(np.int8))
        left = (weights != taken).any((1, 2, 3))
        starts, weights = starts[left], (weights - taken)[left]
    return np.concatenate(all_starts), np.concatenate(all_weights)


def initial_sums(layout: Layout, conv: p.Conv) -> np.ndarray:
    """For each output, what its sum starts from, so that it ends as if the zero points had been taken off."""
    zero = zeros(layout.tensors, conv.source)
    if zero is None:
        return np.zeros(len(conv.weights), np.float32)
    totals = conv.weights.sum((2, 3), np.int64)
    return -(totals[:, 0] * zero if p.is_depthwise(conv) else totals @ zero).astype(np.int32)
