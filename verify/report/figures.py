"""The report's charts and tables, from scores and boxes."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from edgewright.runtime.bundle.result import Result
from edgewright.runtime.detections import Detections
from edgewright.verify.metrics.coco import WORKING_SCORE, iou
from edgewright.verify.metrics.curves import Confusion
from edgewright.verify.metrics.scores import Scores
from edgewright.verify.report.charts import Axis, Chart, Dot, Series, chart, histogram

_MATRIX_CLASSES = 20
# With fewer objects than this, a change in a class's AP may well be noise.
_ENOUGH_OBJECTS = 30
# Looser than this, a box that was lost would pair with its neighbour.
_SAME_BOX = 0.75
_MAX_FALSE_PER_PICTURE = 5


class Loss(NamedTuple):
    """What a verdict measured, with labels or without."""

    name: str
    value: float
    bounds: list[float]
    limit: float


class ClassRow(NamedTuple):
    """One class's AP, or its count of boxes: the reference's is `before`, and the engine's `after`."""

    name: str
    objects: int | None
    before: float
    after: float


def loss_axis(losses: Sequence[Loss]) -> Axis:
    """The axis that the bars of all losses share. Its positions are in percent of a row's width."""
    return Axis("", [0, *(value for loss in losses for value in (*loss.bounds, loss.limit * 1.1))], 0, 100)


def candidates(results: Sequence[Result]) -> Chart | None:
    """Accuracy against speed. A dot's number is its row in the table of candidates."""
    labelled = any(result.map is not None for result in results)
    dots = []
    for row, result in enumerate(results, 1):
        value, bounds = result.disagreement, result.disagreement_interval
        if labelled:
            value, bounds = result.map, [(result.reference_map or 0) - drop for drop in result.drop_interval or ()]
        if value is not None and result.fps:
            dots.append(Dot(str(row), result.verdict, result.fps, value, bounds or ()))
    if not dots:
        return None
    if not labelled:
        return chart("Disagreement against speed", "frames a second", "disagreement, %", [], dots)
    reference = next(result.reference_map for result in results if result.reference_map is not None)
    across = [0, max(dot.x for dot in dots) * 1.05]
    floor = reference - (results[0].max_drop or 0)
    lines = [Series("reference", "b", across, [reference] * 2), Series("limit", "limit", across, [floor] * 2)]
    return chart("mAP against speed", "frames a second", "mAP", lines, dots, zero=False)


def curves(scores: Scores, reference: Scores | None = None) -> list[Chart]:
    """The charts of precision against recall, of the choice of a score, and of the ROC."""
    sides = [("reference", "b", reference), ("engine", "a", scores)] if reference else [("", "a", scores)]
    precision = [Series(name, style, range(101), side.precision_by_recall) for name, style, side in sides]
    roc = []
    for name, style, side in sides:
        points = [point for point in side.by_score if point.false_per_picture <= _MAX_FALSE_PER_PICTURE]
        roc.append(Series(name, style, [p.false_per_picture for p in points], [p.recall for p in points]))
    kept = [point for point in scores.by_score if point.recall or point.false_per_picture]
    by_score = [
        Series(name, style, [point.score for point in kept], [getattr(point, name.lower()) for point in kept])
        for name, style in (("precision", "c"), ("recall", "d"), ("F1", "a"))
    ]
    best = [Dot("", "a", scores.best.score, scores.best.f1)] if scores.best else []
    caption = f"F1 peaks at {best[0].y:.1f}%, at a score of {best[0].x:.2f}." if best else "No object is ever found."
    return [
        chart("Precision against recall", "recall, %", "precision, %", precision, caption="The mean over classes."),
        chart("Choosing a score", "score", "%", by_score, best, caption),
        chart("ROC", "false boxes a picture", "recall, %", roc, caption="All classes together, as the score falls."),
    ]


def score_shift(reference: Sequence[Detections], engine: Sequence[Detections]) -> list[Chart]:
    """Charts of how the engine's scores differ from the reference's: box by box, and in how many reach a score."""
    shifts = [np.zeros(0)]
    for before, after in zip(reference, engine):
        before = before[before.scores >= WORKING_SCORE]
        if len(before) and len(after):
            overlap = iou(before.xyxy, after.xyxy) * (before.labels[:, None] == after.labels)
            shifts.append((after.scores[overlap.argmax(1)] - before.scores)[overlap.max(1) >= _SAME_BOX])
    shift = np.concatenate(shifts)
    thresholds = np.linspace(0.1, 1, 91)
    counts = []
    for name, style, side in (("reference", "b", reference), ("engine", "a", engine)):
        scores = np.sort(np.concatenate([found.scores for found in side]))
        kept = (len(scores) - np.searchsorted(scores, thresholds)) / len(side)
        counts.append(Series(name, style, thresholds.tolist(), kept.tolist()))
    charts = [chart("Boxes that reach a score", "score", "boxes a picture", counts)]
    if len(shift):
        # Adding zero turns -0.0 into 0.0.
        low, middle, high = np.percentile(shift, [5, 50, 95]).round(3) + 0.0
        reach = next((r for r in (0.01, 0.02, 0.04, 0.1, 0.2, 0.4) if r >= 1.5 * max(-low, high)), 1)
        caption = f"Both find {len(shift):,} boxes: 90% move by {low:+.3f} to {high:+.3f} (median {middle:+.3f})."
        bars = [histogram(shift, reach)]
        charts.insert(0, chart("Change of a box's score", "engine less reference", "% of boxes", bars, caption=caption))
    return charts


def class_counts(reference: Sequence[Detections], engine: Sequence[Detections], names: Sequence[str]) -> list[ClassRow]:
    """Without labels: each class's boxes at the working score."""
    before, after = (
        np.bincount(np.concatenate([f.labels[f.scores >= WORKING_SCORE] for f in side]), minlength=len(names)).tolist()
        for side in (reference, engine)
    )
    rows = [ClassRow(name, None, *counts) for name, *counts in zip(names, before, after) if any(counts)]
    return sorted(rows, key=lambda row: -row.before)


def class_precisions(reference: Scores, engine: Scores) -> list[ClassRow]:
    """With labels: each class's AP on both sides, the commonest class first."""
    rows = [ClassRow(a.name, a.objects, a.ap, b.ap) for a, b in zip(reference.by_class, engine.by_class)]
    return sorted(rows, key=lambda row: -(row.objects or 0))


def largest_losses(rows: Sequence[ClassRow]) -> list[ClassRow]:
    """The five classes that lose most AP, of those that lose over a point and have enough objects."""
    telling = [row for row in rows if (row.objects or 0) >= _ENOUGH_OBJECTS and row.before - row.after > 1]
    return sorted(telling, key=lambda row: row.after - row.before)[:5]


def readable(confusion: Confusion) -> Confusion:
    """A confusion matrix that fits a page: all but the commonest classes are gathered into one."""
    counts = np.array(confusion.counts)
    order = np.argsort(-(counts.sum(1) + counts.sum(0) / (counts.sum() + 1))[:-1], kind="stable").tolist()
    groups = [[index] for index in order]
    if len(order) > _MATRIX_CLASSES + 1:
        groups[_MATRIX_CLASSES:] = [order[_MATRIX_CLASSES:]]
    groups.append([len(order)])
    names = [confusion.names[group[0]] if len(group) == 1 else f"({len(group)} others)" for group in groups]
    return Confusion(names, [[int(counts[np.ix_(rows, columns)].sum()) for columns in groups] for rows in groups])
