"""`eval`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgewright.cli import options, reports

if TYPE_CHECKING:
    from edgewright.verify import Scores


@click.command(name="eval")
@click.argument("subject", metavar="MODEL|BUNDLE|RESULTS")
@click.option("--data", required=True, metavar="PATH", help="A dataset's folder or annotation file.")
@options.split
@options.target
@click.option("-o", "--report", metavar="FILE", help="Write an HTML report, with curves and the worst pictures.")
@reports.pictures
@click.option("--by-class", is_flag=True, help="Print a row for each class.")
@click.option("--match-iou", default=0.5, show_default=True, help="The overlap that VOC and Open Images count.")
@click.option("--boxes", type=options.choice("xywh", "xyxy", "cxcywh", "yolo"), help="The layout of .txt results.")
@click.option("--classes", type=options.words, metavar="A,B", help="Score only these of a model's classes.")
@options.spec
@options.as_json
def evaluate(subject: str, target: str | None, boxes: str | None, by_class: bool, as_json: bool, **rest: Any) -> None:
    """Score a model, a bundle or another program's results against labels."""
    from edgewright import verify
    from edgewright.cli import output
    from edgewright.runtime.bundle.result import plain
    from edgewright.verify.datasets.result_files import SUFFIXES

    spec = {name: rest.pop(name) for name in options.SPEC_FIELDS}
    classes = rest.pop("classes")
    with output.progress() as progress:
        if options.is_model(Path(subject), SUFFIXES):
            from edgewright.export import Overrides, evaluate_model

            if boxes or target:
                raise click.UsageError("--boxes applies only to results, and --target to a bundle")
            scores = evaluate_model(subject, classes=classes, overrides=Overrides(**spec), progress=progress, **rest)
        elif classes or any(value is not None for name, value in spec.items() if name != "names"):
            raise click.UsageError("options that describe a model apply only to a model file")
        else:
            scores = verify.evaluate(
                subject, target=target, boxes=boxes, names=spec["names"], progress=progress, **rest
            )
    if as_json:
        return options.print_json(plain(scores))
    _print(scores)
    if by_class:
        _print_classes(scores)
    for note in scores.notes:
        options.say(note)


def _print(scores: Scores) -> None:
    from edgewright.verify.report.writing import number

    click.echo(
        f"mAP {scores.map:.2f}, mAP50 {scores.map50:.2f}, mAP75 {scores.map75:.2f}, on {scores.pictures} pictures"
    )
    if masks := scores.masks:
        click.echo(f"Masks: mAP {masks.map:.2f}, mAP50 {masks.map50:.2f}, mAP75 {masks.map75:.2f}")
    if scores.landmark_error is not None:
        click.echo(f"Landmarks: error {scores.landmark_error:.2f}%")
    for label, side in (("COCO", scores), ("COCO, masks", masks)):
        if side:
            figures = [f"{name} {number(value)}" for name, value in side.coco.items()]
            click.echo(f"{label}: {', '.join(figures[3:6])}\n{label}: {', '.join(figures[6:])}")
    voc = scores.voc_all_point
    at = f"at IoU {scores.open_images.iou:g}"
    click.echo(f"VOC {at}: 11-point {number(scores.voc_11_point.map)}, all-point {number(voc.map)}")
    click.echo(f"Open Images {at}: {number(scores.open_images.map)}")
    for label, point in (("At score", scores.working), ("Best score", scores.best)):
        if point:
            rates = f"precision {point.precision:.1f}, recall {point.recall:.1f}, F1 {point.f1:.1f}"
            click.echo(f"{label} {point.score:.3g}: {rates}")


def _print_classes(scores: Scores) -> None:
    from edgewright.cli import output
    from edgewright.verify.report.writing import number

    rows = []
    for row in scores.by_class:
        best = (f"{row.best.score:.3g}", f"{row.best.f1:.1f}") if row.best else ("-", "-")
        figures = (f"{value:.1f}" for value in (row.ap, row.ap50, row.working.recall))
        masks = [number(scores.masks.classes.get(row.name), 1)] if scores.masks else []
        rows.append((row.name, str(row.objects), *figures, *best, *masks))
    header = ("class", "objects", "AP", "AP50", "recall", "best score", "best F1")
    output.table((*header, "mask AP") if scores.masks else header, rows)


COMMANDS = [evaluate]
