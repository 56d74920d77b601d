"""Losses that an average hides: in one class, one size of object, or one region of the frame."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple, Sequence

import numpy as np

from edgewright.runtime.detections import Detections, concatenated
from edgewright.runtime.inference.nms import nms
from edgewright.verify.metrics.matching import area
from edgewright.verify.verdict.agreement import CONFIDENT, best_overlap, box_iou

# The chance of a false alarm in one search, which is shared among all the slices that it looks at.
_FALSE_ALARM = 0.01
# A sound engine loses a class from a picture far less often than this.
_CLASS_LOSS_RATE = 0.2
# A box no longer stands for a confident one if its score is under the first, or under this share of that one's.
_FAINT, _LEAST_SCORE_KEPT = 0.2, 0.6
# A box whose edges all stay within this share of the frame's longer side has not moved, however small it is.
_UNMOVED = 0.006
# A slice is at fault only if this share of it is, and so many times the share in the rest.
_LEAST_SHARE, _TIMES_THE_REST = 1 / 3, 2
# An object that stands still in a video is in every frame, and one object proves nothing. Boxes that overlap by
# `_SAME_PLACE` count as one.
_LEAST_PLACES, _SAME_PLACE = 3, 0.7
# These bound the time: how many suspect slices are tested, and among how many boxes places are counted.
_MOST_TESTS, _MOST_BOXES = 500, 1000
# Where regions begin and end, in shares of the frame; and sizes, in pixels.
_REGION_CUTS = np.linspace(0, 1, 17)
_SIZE_CUTS = np.array([0, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, np.inf])


class _Symptom(NamedTuple):
    """What is wrong with a confident box when the other side has none that overlaps it by `iou`."""

    description: str
    iou: float
    sound_rate: float
    """A sound engine shows it in a smaller share of any slice."""


_LOST, _MISPLACED = _Symptom("lost", 0.5, 0.08), _Symptom("misplaced", 0.8, 0.12)
_INVENTED = _LOST._replace(description="invented")


class _Boxes(NamedTuple):
    """One side's confident boxes in all pictures."""

    found: Detections
    group: np.ndarray
    centre: np.ndarray
    """[box, 2], in shares of the frame."""
    overlap: np.ndarray
    """With the other side's nearest box of the same class."""

    def select(self, mask: np.ndarray) -> _Boxes:
        return _Boxes(self.found[mask], self.group[mask], self.centre[mask], self.overlap[mask])


class _Slice(NamedTuple):
    excess: int
    """Its faulty boxes less its sound ones. The slice that has most explains the fault best."""
    spans: list[tuple[float, float]]
    """Where it begins and ends on each axis."""
    inside: np.ndarray
    """A mask of its boxes."""


class _Fault(NamedTuple):
    excess: int
    inside: np.ndarray
    description: str


def lost_classes(seen: np.ndarray, kept: np.ndarray, names: Sequence[str]) -> list[str]:
    """The classes that are gone from most of the pictures that had them, beyond chance, each with its counts.

    The masks are [resampling group, class]: what one side finds, and what the other does.
    """
    totals, losses = seen.sum(0), (seen & ~kept).sum(0)
    return [
        f"{names[label]} ({losses[label]} of {totals[label]} pictures)"
        for label in np.flatnonzero(2 * losses > totals).tolist()
        if _log_chance(losses[label], totals[label], _CLASS_LOSS_RATE) < _alarm(int((totals > 0).sum()))
    ]


def classes_kept(
    reference: Sequence[Detections], candidate: Sequence[Detections], group: np.ndarray, classes: int, masks: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The arguments of `lost_classes`, by the reference's confident boxes or masks."""
    seen, kept = np.zeros((2, group.max() + 1, classes), bool)
    for index, found, other in zip(group, reference, candidate):
        sure = found[found.scores >= CONFIDENT]
        seen[index, sure.labels] = True
        kept[index, sure.labels[best_overlap(sure, other, masks) >= 0.5]] = True
    return seen, kept


def local_faults(
    reference: Sequence[Detections],
    candidate: Sequence[Detections],
    group: np.ndarray,
    sizes: Sequence[tuple[int, int]],
) -> list[str]:
    """The size of object and the region of the frame where the candidate most clearly fails, if it does.

    `group` is each picture's resampling group, and `sizes` has each one's width and height.
    """
    boxes = _confident(reference, candidate, group, sizes)
    searches = [_by_region, _by_size]
    faults = []
    for symptom in (_LOST, _MISPLACED):
        while found := {search: fault for search in searches if (fault := search(boxes, symptom))}:
            search, fault = max(found.items(), key=lambda item: item[1].excess)
            faults.append(fault.description)
            # What one slice explains is left out of the other search. Small objects gather at the frame's edges.
            searches.remove(search)
            boxes = boxes.select(~fault.inside)
    if faults:
        return faults
    boxes = _confident(candidate, reference, group, sizes)
    return [fault.description for search in searches if (fault := search(boxes, _INVENTED))]


def count_places(pictures: Sequence[Detections]) -> int:
    """How many boxes the pictures have, if boxes of one class in one place count once."""
    boxes = concatenated([Detections(found.xyxy, found.scores, found.labels) for found in pictures])
    return len(nms(boxes, _SAME_PLACE))


def _confident(
    these: Sequence[Detections], those: Sequence[Detections], group: np.ndarray, sizes: Sequence[tuple[int, int]]
) -> _Boxes:
    sure, overlaps = [], []
    for found, other, size in zip(these, those, sizes):
        rows, others = found.scores >= CONFIDENT, other.scores >= _FAINT
        sure.append(Detections(found.xyxy[rows], found.scores[rows], found.labels[rows]))
        alike = sure[-1].labels[:, None] == other.labels[others]
        alike &= other.scores[others] >= _LEAST_SCORE_KEPT * sure[-1].scores[:, None]
        unmoved = np.abs(sure[-1].xyxy[:, None] - other.xyxy[others]).max(2) <= _UNMOVED * max(size)
        overlap = np.where(unmoved, 1, box_iou(sure[-1].xyxy, other.xyxy[others]))
        overlaps.append(overlap.max(1, initial=0, where=alike))
    picture = np.repeat(np.arange(len(sure)), [len(found) for found in sure])
    whole = concatenated(sure)
    centre = (whole.xyxy[:, :2] + whole.xyxy[:, 2:]) / 2 / np.array(sizes)[picture]
    return _Boxes(whole, group[picture], centre, np.concatenate(overlaps))


def _by_size(boxes: _Boxes, symptom: _Symptom) -> _Fault | None:
    side = np.sqrt(np.maximum(area(boxes.found.xyxy), 0))
    if not (found := _search(boxes, symptom, [side], [_SIZE_CUTS])):
        return None
    ((low, high),) = found.spans
    smaller, larger = np.mean(side < low), np.mean(side >= high)
    if min(smaller, larger) > 0.1:
        kind = "medium-sized"
    elif smaller < larger:
        kind = "small"
    else:
        kind = "large"
    if low == 0:
        span = f"under {high:g}"
    elif high == np.inf:
        span = f"over {low:g}"
    else:
        span = f"{low:g} to {high:g}"
    return _fault(boxes, symptom, found, f"{kind} objects are {symptom.description}, at a size of {span} pixels")


def _by_region(boxes: _Boxes, symptom: _Symptom) -> _Fault | None:
    if not (found := _search(boxes, symptom, list(boxes.centre.T), [_REGION_CUTS] * 2)):
        return None
    across, down = found.spans
    x, y = np.median(boxes.centre[found.inside], 0)
    place = " ".join([*_side(down, y, "top", "bottom"), *_side(across, x, "left", "right")]) or "centre"
    width, height = (f"{100 * low:.0f} to {100 * high:.0f}%" for low, high in found.spans)
    if min(high - low for low, high in found.spans) > 0.7:
        return _fault(boxes, symptom, found, f"objects are {symptom.description} in most of the frame")
    region = f"a region at the {place} of the frame, from {width} of its width and {height} of its height"
    return _fault(boxes, symptom, found, f"objects are {symptom.description} in {region}")


def _side(span: tuple[float, float], middle: float, first: str, last: str) -> list[str]:
    """The word, if one fits, for a region with this span on an axis, whose boxes lie around `middle`."""
    if span[1] - span[0] > 0.7 or 0.35 <= middle <= 0.65:
        return []
    return [first if middle < 0.5 else last]


def _fault(boxes: _Boxes, symptom: _Symptom, found: _Slice, description: str) -> _Fault:
    counts = f"{(boxes.overlap[found.inside] < symptom.iou).sum()} of {found.inside.sum()} confident boxes"
    return _Fault(found.excess, found.inside, f"{description} ({counts})")


def _search(boxes: _Boxes, symptom: _Symptom, axes: Sequence[np.ndarray], cuts: Sequence[np.ndarray]) -> _Slice | None:
    """The slice that best explains the symptom, of those that are clearly at fault.

    `axes` has each box's place on each axis, and a slice runs from any of that axis's `cuts` to any later one. A
    resampling group counts once in a slice, with the share of its boxes there that show the symptom.
    """
    faulty, group = boxes.overlap < symptom.iou, boxes.group
    if faulty.sum() < _LEAST_PLACES:
        return None
    cells = [np.searchsorted(edges[1:-1], values, side="right") for values, edges in zip(axes, cuts)]
    shape = tuple(len(edges) for edges in cuts)
    spans = _spans(shape)
    # Only slices with enough faulty boxes are worth a test, and a table of sums finds them at once.
    counts, bad = (_sums([cell[rows] for cell in cells], shape, spans) for rows in (slice(None), faulty))
    # One average box joins the rest, so that a slice that holds nearly everything does not stand out.
    rest = (faulty.sum() - bad + faulty.mean()) / (len(faulty) - counts + 1)
    suspect = (bad >= _LEAST_PLACES) & (bad >= counts * np.maximum(_LEAST_SHARE, _TIMES_THE_REST * rest))
    # Of slices that hold the same boxes, the widest is the plainest to name.
    excess = 2 * bad - counts
    widths = np.diff(spans).prod((1, 2))
    order = np.lexsort((-widths, -excess))
    for index in order[suspect[order]][:_MOST_TESTS].tolist():
        rows = np.logical_and.reduce([(low <= x) & (x < high) for x, (low, high) in zip(cells, spans[index])])
        totals = np.bincount(group[rows])
        shares = np.bincount(group[rows], faulty[rows]) / np.maximum(totals, 1)
        chance = _log_chance(int(shares.sum()), int((totals > 0).sum()), max(symptom.sound_rate, rest[index]))
        if chance < _alarm(len(spans)) and _several_objects(boxes.found, rows & faulty, rows & ~faulty):
            edges = [(own[low], own[high]) for own, (low, high) in zip(cuts, spans[index])]
            return _Slice(int(excess[index]), edges, rows)
    return None


def _several_objects(found: Detections, faulty: np.ndarray, sound: np.ndarray) -> bool:
    """Whether a slice is still at fault when the boxes in one place count as one."""
    bad, good = (len(nms(found[np.flatnonzero(rows)[:_MOST_BOXES]], _SAME_PLACE)) for rows in (faulty, sound))
    return bad >= max(_LEAST_PLACES, _LEAST_SHARE * (bad + good))


@functools.lru_cache(None)
def _spans(cuts: tuple[int, ...]) -> np.ndarray:
    """Every slice of axes with so many cuts, as [slice, axis, first cut and last]."""
    return np.array(list(itertools.product(*(itertools.combinations(range(count), 2) for count in cuts))))


def _sums(cells: Sequence[np.ndarray], shape: Sequence[int], spans: np.ndarray) -> np.ndarray:
    """How many boxes each slice holds."""
    table = np.zeros(shape, np.int64)
    np.add.at(table, tuple(cell + 1 for cell in cells), 1)
    for axis in range(len(shape)):
        table = table.cumsum(axis)
    total = np.zeros(len(spans), np.int64)
    for ends in itertools.product((0, 1), repeat=len(shape)):
        total += (-1) ** ends.count(0) * table[tuple(spans[:, axis, end] for axis, end in enumerate(ends))]
    return total


def _alarm(slices: int) -> float:
    return math.log(_FALSE_ALARM / slices)


def _log_chance(least: int, trials: int, rate: float) -> float:
    """The logarithm of the binomial chance of at least so many faults."""
    faults = np.arange(trials + 1)
    ways = np.append(0, np.log((trials - faults[:-1]) / faults[1:]).cumsum())
    return float(np.logaddexp.reduce((ways + faults * math.log(rate) + (trials - faults) * math.log1p(-rate))[least:]))
