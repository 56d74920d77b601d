"""One class's AP under many weightings of the pictures at once."""

from __future__ import annotations

import numpy as np

from edgewright.verify.metrics.matching import HIT, IGNORED, MISS

# Weightings are taken in batches of about this many numbers, so that memory stays flat.
_BATCH = 2**24
# From this width, a Python loop over rows beats `accumulate`, which walks down one column at a time.
_WIDE = 128
_BLOCK = 64


def average_precision(
    outcomes: np.ndarray, picture: np.ndarray, weights: np.ndarray, objects: np.ndarray, recalls: np.ndarray
) -> np.ndarray:
    """For each weighting, AP from 0 to 1, averaged over the thresholds.

    `outcomes` is [threshold, detection], best score first, and `picture` is each detection's row of `weights`, which
    is [picture, weighting]. `objects` is each weighting's count of labelled objects.
    """
    # Precision peaks only at hits, and they are few. The misses between them are summed once for all thresholds.
    events = np.flatnonzero((outcomes != MISS).any(0))
    spans = zip([0, *(events + 1).tolist()], events.tolist())
    gaps = [(index, picture[first:end]) for index, (first, end) in enumerate(spans) if first < end]
    step = max(4 * _WIDE, _BATCH // (len(events) + 1))
    total = np.zeros(len(objects))
    if not len(events):
        return total
    for start in range(0, len(objects), step):
        part = slice(start, start + step)
        batch = np.ascontiguousarray(weights[:, part])
        wanted = np.maximum(objects[part], 1)
        seen = batch[picture[events]]
        for index, gap in gaps:
            seen[index] += batch[gap[0]] if len(gap) == 1 else np.add.reduce(batch.take(gap, 0), 0, np.int32)
        _down(np.add, seen)
        reached, offset = _reached(wanted, recalls)
        for row in outcomes[:, events]:
            hits, ignored = np.flatnonzero(row == HIT), np.flatnonzero(row == IGNORED)
            true, excused = (_running(batch, picture[events[rows]]) for rows in (hits, ignored))
            best = np.zeros(len(wanted))
            # From the last hit back, in blocks that stay in the cache.
            for first in reversed(range(0, len(hits), _BLOCK)):
                block, counts = hits[first : first + _BLOCK], true[first : first + _BLOCK + 1]
                judged = seen[block] - excused[np.searchsorted(ignored, block)]
                precision = counts[1:] / np.maximum(judged, 1, out=judged)
                np.maximum(precision[-1], best, out=precision[-1])
                best = _down(np.maximum, precision[::-1])[-1]
                total[part] += np.einsum("ij,ij->j", precision, np.diff(reached.take(counts + offset), axis=0))
            # Recall 0 is reached before the first hit.
            total[part] += best
    return total / (len(outcomes) * len(recalls))


def _reached(objects: np.ndarray, recalls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table and offsets: with `n` hits, weighting `w` reaches `table[offsets[w] + n]` of the recalls."""
    sizes, which = np.unique(objects, return_inverse=True)
    ends = sizes[:, None]
    # The fewest hits for each recall. The division decides, so that it rounds as it does without weights.
    least = np.floor(recalls * ends).astype(np.int64)
    least += least / ends < recalls
    steps = np.tile(np.arange(1, len(recalls) + 1, dtype=np.int8), len(sizes))
    return np.repeat(steps, np.diff(least, append=ends + 1).ravel()), np.append(0, (sizes + 1).cumsum())[which]


def _running(weights: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """The sums of the first 0, 1, ... and all of these pictures' rows."""
    rows = weights[np.append(0, pictures)]
    rows[0] = 0
    return _down(np.add, rows)


def _down(operation: np.ufunc, rows: np.ndarray) -> np.ndarray:
    """Accumulate down the rows, in place."""
    if rows.shape[1] < _WIDE:
        return operation.accumulate(rows, 0, out=rows)
    views = list(rows)
    for above, row in zip(views, views[1:]):
        operation(above, row, out=row)
    return rows
