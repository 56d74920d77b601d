"""What a host does between the graphs of a two-stage detector: pooling regions of a map, and moving boxes.

Maps are [height, width, channels]. Boxes are in pixels, and `scale` is one over the map's stride. `out` is [boxes,
rows, columns, channels], and so says how many bins there are. The poolings equal torchvision's.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgewright.runtime import heads
from edgewright.runtime.detections import Detections
from edgewright.runtime.spec import Head

WEIGHTS = (10.0, 10.0, 5.0, 5.0)
"""What a box head's deltas are divided by."""
_DELTAS = Head("retina", (1,))
_SAMPLES = 2


def align(maps: Sequence[np.ndarray], levels: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
    """RoIAlign to a square, with two samples a bin each way, and no half-pixel shift.

    Each box is given in the `cells` of the map that `levels` picks for it. Bilinear sampling is separable, so a box
    takes two products with small matrices. They are stacks of products too small to wake BLAS's threads, which would
    fight the engine's.
    """
    sizes = np.array([x.shape[1::-1] for x in maps])[levels]
    lengths = np.maximum(cells[:, 2:] - cells[:, :2], 1)
    # Both axes are done at once, since for a few boxes the time goes to NumPy's calls.
    blends = _blends(cells[:, :2].ravel(), lengths.ravel(), out.shape[1], sizes.ravel())
    across, down = ([part[axis::2] for part in blends] for axis in range(2))
    for level, by_column, rows, top, bottom, columns, left, right in zip(levels, out.swapaxes(1, 2), *down, *across):
        lines = np.matmul(columns[:, : right - left], maps[level][top:bottom, left:right])
        np.matmul(rows[:, : bottom - top], lines.swapaxes(0, 1), out=by_column)


def _blends(start: np.ndarray, length: np.ndarray, bins: int, size: np.ndarray) -> tuple[np.ndarray, list, list]:
    """For each span: [bin, cell] weights of the cells from its first; that cell; and the end."""
    steps = (np.arange(bins * _SAMPLES, dtype=np.float32) + 0.5) / (bins * _SAMPLES)
    at = start[:, None] + length[:, None] * steps
    size = size[:, None]
    inside = ((at >= -1) & (at <= size)) / _SAMPLES
    at = np.fmin(np.fmax(at, 0), size - 1)
    low = at.astype(np.intp)
    first, end = low[:, :1], np.minimum(low[:, -1:] + 2, size)
    span = int((end - first).max(initial=0)) + 1
    places = (low - first + np.arange(len(at) * bins).repeat(_SAMPLES).reshape(at.shape) * span).ravel()
    shares = (inside * (1 - at + low), inside * (at - low))
    weights = np.bincount(np.concatenate((places, places + 1)), np.ravel(shares), len(at) * bins * span)
    return weights.astype(np.float32).reshape(len(at), bins, span), first[:, 0].tolist(), end[:, 0].tolist()


def max_pool(features: np.ndarray, xyxy: np.ndarray, scale: float, out: np.ndarray) -> None:
    """RoI max-pooling, of Fast R-CNN and SPP-Net. A bin outside the map gives 0."""
    cells = _rounded(xyxy, scale)
    lengths = np.maximum(cells[:, 2:] - cells[:, :2] + 1, 1)
    down = _bins(cells[:, 1], lengths[:, 1], out.shape[1], features.shape[0])
    across = _bins(cells[:, 0], lengths[:, 0], out.shape[2], features.shape[1])
    buffer = np.empty((out.shape[1], *features.shape[1:]), features.dtype)
    for pooled, rows, columns in zip(out, down.tolist(), across.tolist()):
        span = slice(columns[0][0], columns[-1][1])
        for line, (top, bottom) in zip(buffer[:, span], rows):
            _greatest(features[top:bottom, span], 0, line)
        for column, (left, right) in enumerate(columns):
            _greatest(buffer[:, left:right], 1, pooled[:, column])


def _greatest(values: np.ndarray, axis: int, out: np.ndarray) -> None:
    if values.shape[axis]:
        np.maximum.reduce(values, axis, out=out)
    else:
        out[:] = 0


def vote(features: np.ndarray, xyxy: np.ndarray, scale: float, bins: int) -> np.ndarray:
    """R-FCN's position-sensitive pooling. Each bin averages channels of its own, and a box gets its bins' mean.

    Channels are [bin, value]. Unlike torchvision's `ps_roi_pool`, this also reads the map's last row and column.
    """
    height, width, _ = features.shape
    # Any bin's sum is then four look-ups.
    sums = np.zeros((height + 1, width + 1, bins, bins, features.shape[2] // bins**2))
    for row, line in enumerate(features):
        sums[row + 1, 1:] = sums[row, 1:] + line.reshape(sums[row, 1:].shape)
    for column in range(width):
        sums[:, column + 1] += sums[:, column]
    cells = _rounded(xyxy, scale)
    lengths = np.maximum(cells[:, 2:] - cells[:, :2], 1)
    top, bottom = _bins(cells[:, 1], lengths[:, 1], bins, height).transpose(2, 0, 1)[..., None]
    left, right = _bins(cells[:, 0], lengths[:, 0], bins, width).transpose(2, 0, 1)[:, :, None]
    i, j = np.ogrid[:bins, :bins]
    inside = sums[bottom, right, i, j] - sums[top, right, i, j] - sums[bottom, left, i, j] + sums[top, left, i, j]
    return (inside / np.maximum((bottom - top) * (right - left), 1)[..., None]).mean((1, 2)).astype(np.float32)


def _rounded(xyxy: np.ndarray, scale: float) -> np.ndarray:
    """Halves go away from zero, as in C."""
    cells = xyxy.astype(np.float32) * np.float32(scale)
    return np.trunc(cells + np.copysign(0.5, cells, dtype=np.float64)).astype(np.float32)


def _bins(start: np.ndarray, length: np.ndarray, bins: int, size: int) -> np.ndarray:
    """Along one axis: [box, bin, 2], each bin's first cell and its end. Rounding must be float32's."""
    edges = (length / np.float32(bins))[:, None] * np.arange(bins + 1, dtype=np.float32)
    pairs = np.stack((np.floor(edges[:, :-1]), np.ceil(edges[:, 1:])), 2) + start[:, None, None]
    return np.clip(pairs, 0, size).astype(np.intp)


def moved(xyxy: np.ndarray, deltas: np.ndarray, weights: Sequence[float] = WEIGHTS) -> np.ndarray:
    """Each box, shifted and scaled by its four deltas."""
    size = xyxy[:, 2:] - xyxy[:, :2]
    priors = np.concatenate((xyxy[:, :2] + size / 2, size, size), 1)
    return heads.boxes(_DELTAS, deltas / np.array(weights, np.float32), priors)


def probabilities(logits: np.ndarray) -> np.ndarray:
    """The softmax of [box, class] logits that are measured from the background's."""
    top = logits.max(1, initial=0, keepdims=True)
    odds = np.exp(logits - top)
    return odds / (odds.sum(1, keepdims=True) + np.exp(-top))


def classified(
    xyxy: np.ndarray, scores: np.ndarray, deltas: np.ndarray, floor: float, weights: Sequence[float] = WEIGHTS
) -> Detections:
    """A moved box for every class of every region that scores at least `floor`.

    `scores` are [region, class]. `deltas` are [region, 4 × class] with classes last, or [region, 4] for all classes.
    """
    rows, labels = (scores >= floor).nonzero()
    deltas = deltas.reshape(len(deltas), 4, deltas.shape[1] // 4)
    own = deltas[rows, :, labels if deltas.shape[2] > 1 else 0]
    return Detections(moved(xyxy[rows], own, weights), scores[rows, labels], labels)
