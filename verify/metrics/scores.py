"""Every measure of one detector on one labelled set."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

from edgewright.runtime.detections import Detections
from edgewright.verify.metrics import landmarks, protocols
from edgewright.verify.metrics.coco import WORKING_SCORE, Evaluation
from edgewright.verify.metrics.curves import Confusion, Point, Sweep, confusion
from edgewright.verify.metrics.masked import has_masks
from edgewright.verify.metrics.truth import Truth


@dataclass
class ClassScores:
    """One class's AP in points, and its figures at the working score and at its own best one."""

    name: str
    objects: int
    ap: float
    ap50: float
    working: Point
    best: Point | None


@dataclass
class Protocol:
    """AP by other rules than COCO's, at one IoU. `map` is None if these rules leave no object to find."""

    iou: float
    map: float | None
    classes: dict[str, float]


@dataclass
class MaskScores:
    """As in `Scores`, by the overlap of masks."""

    map: float
    map50: float
    map75: float
    classes: dict[str, float]
    coco: dict[str, float | None]


@dataclass
class Scores:
    """AP and recall are in points, from 0 to 100."""

    map: float
    map50: float
    map75: float
    pictures: int
    classes: dict[str, float]
    coco: dict[str, float | None]
    """COCO's twelve figures. None for a size that has no object."""
    voc_11_point: Protocol
    voc_all_point: Protocol
    open_images: Protocol
    working: Point
    """At the score that `Detector` uses by default."""
    best: Point | None
    """At the score with the highest F1."""
    by_class: list[ClassScores]
    by_score: list[Point]
    precision_by_recall: list[float]
    """At IoU 0.5 and recalls from 0 to 100, averaged over classes. Its mean is `map50`."""
    confusion: Confusion
    format: str = ""
    """That of the labels, such as "coco" or "voc"."""
    notes: list[str] = field(default_factory=list)
    masks: MaskScores | None = None
    """Where both the detections and the labels have masks."""
    landmark_error: float | None = None
    """Of the objects found at the working score, where both have as many: see `landmarks.errors`. In percent."""
    guessed: tuple[str, ...] = ()
    """The fields of the model's spec that were only assumed."""
    assumed: str | None = None
    """A sentence that says so. It is also the last of the notes."""


def measure(
    found: Sequence[Detections],
    truths: Sequence[Truth],
    names: Sequence[str],
    ancestors: Sequence[Sequence[int]] = (),
    match_iou: float = 0.5,
    pixels: bool = True,
) -> Scores:
    """Score detections against labels that hold at least one object. `match_iou` is VOC's and Open Images'.

    Unless the boxes are in `pixels`, the measures that depend on their size are left out.
    """
    evaluation = Evaluation(found, truths)
    curves = evaluation.curves()
    pooled = Sweep(evaluation)
    by_class = []
    for label, curve in zip(evaluation.classes.tolist(), curves):
        sweep = Sweep(evaluation, label)
        ap, ap50 = float(curve.mean()), float(curve[0].mean())
        working = sweep.at([WORKING_SCORE])[0]
        by_class.append(ClassScores(names[label], sweep.objects, ap, ap50, working, sweep.best()))

    def protocol(aps: dict[int, float]) -> Protocol:
        mean = sum(aps.values()) / len(aps) if aps else None
        return Protocol(match_iou, mean, {names[label]: ap for label, ap in aps.items()})

    voc = protocols.voc(evaluation.scene, match_iou) if pixels else {}
    widened = protocols.as_open_images(found, truths, ancestors) or evaluation.scene
    return Scores(
        map=float(curves.mean()),
        map50=float(curves[:, 0].mean()),
        map75=float(curves[:, 5].mean()),
        pictures=len(found),
        classes={row.name: row.ap for row in by_class},
        coco=evaluation.summary(pixels),
        voc_11_point=protocol({label: aps[0] for label, aps in voc.items()}),
        voc_all_point=protocol({label: aps[1] for label, aps in voc.items()}),
        open_images=protocol(protocols.open_images(widened, match_iou)),
        working=pooled.at([WORKING_SCORE])[0],
        best=pooled.best(),
        by_class=by_class,
        by_score=pooled.curve(),
        precision_by_recall=curves[:, 0].mean(0).tolist(),
        confusion=confusion(evaluation.scene, names, WORKING_SCORE),
        masks=_of_masks(Evaluation(found, truths, masks=True), names) if has_masks(found, truths) else None,
        landmark_error=_landmark_error(found, truths),
    )


def _landmark_error(found: Sequence[Detections], truths: Sequence[Truth]) -> float | None:
    points = landmarks.points_of(found)
    wanted = landmarks.as_reference(truths, points) if points else None
    if wanted is None:
        return None
    sums, counts = landmarks.errors(wanted, [boxes[boxes.scores >= WORKING_SCORE] for boxes in found], 0)
    return float(100 * sums.sum() / counts.sum()) if counts.any() else None


def _of_masks(evaluation: Evaluation, names: Sequence[str]) -> MaskScores:
    aps = evaluation.precision()
    classes = {names[label]: float(row.mean()) for label, row in zip(evaluation.classes.tolist(), aps)}
    return MaskScores(
        float(aps.mean()), float(aps[:, 0].mean()), float(aps[:, 5].mean()), classes, evaluation.summary()
    )
