"""The commands."""

from __future__ import annotations

import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from edgewright.cli import options

_STATUS = {"fail": 1, "inconclusive": 3}


@click.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="BUNDLE", help="The folder to write.")
@click.option("--calib", metavar="PATH", help="Pictures or a video from the real site. No labels are needed.")
@click.option("--data", metavar="PATH", help="Pictures for the verdict, best with COCO labels.")
@click.option("--target", "targets", multiple=True, help="cpu (the default), openvino, onnxruntime or tensorrt.")
@click.option("--precision", type=options.choice("auto", "int8", "fp16", "fp32"), default="auto", show_default=True)
@click.option("--max-drop", default=1.0, show_default=True, metavar="POINTS", help="The mAP that may be lost.")
@click.option("--min-fps", type=float, help="Lower the resolution if need be, to reach this rate.")
@click.option("--frame", type=options.size, metavar="WxH", help="The camera's frame size, if it is fixed.")
@click.option("--classes", type=options.words, metavar="A,B", help="Keep only these classes.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.spec
@options.as_json
def convert(as_json: bool, **arguments: Any) -> None:
    """Turn an ONNX detector into a bundle: optimised, quantised, timed and judged."""
    from edgewright import export
    from edgewright.cli import output

    overrides = export.Overrides(**{name: arguments.pop(name) for name in options.SPEC_FIELDS})
    with output.progress() as progress:
        report = export.convert(**arguments, overrides=overrides, progress=progress)
    output.report(report, as_json)
    sys.exit(min((_STATUS[r.verdict] for r in report.targets if r.verdict in _STATUS), default=0))


def _verify(as_json: bool, **arguments: Any) -> str:
    from edgewright.cli import output
    from edgewright.verify import verify

    with output.progress() as progress:
        report = verify(**arguments, progress=progress)
    output.report(report, as_json)
    return report.targets[0].verdict


@click.command()
@click.argument("bundle")
@click.option("--data", metavar="PATH", help="Pictures to judge on, best with COCO labels.")
@options.target
@click.option("--max-drop", type=float, metavar="POINTS", help="The mAP that may be lost.  [default: the bundle's]")
@options.as_json
def verify(**arguments: Any) -> None:
    """Judge and time a bundle on this device. Exits 0 only on a pass."""
    verdict = _verify(**arguments)
    sys.exit(0 if verdict == "pass" else _STATUS.get(verdict, 3))


@click.command()
@click.argument("bundle")
@options.target
@options.as_json
def build(**arguments: Any) -> None:
    """Choose and build a bundle's engines for this device, so that applications start quickly."""
    sys.exit(1 if _verify(**arguments) == "fail" else 0)


@click.command()
@click.argument("bundle")
@click.option("--data", metavar="PATH", help="Pictures or a video to time on.  [default: a plain frame]")
@options.target
@click.option("--seconds", default=3.0, show_default=True, help="Run long enough to see a device warm up.")
@options.as_json
def bench(as_json: bool, **arguments: Any) -> None:
    """Time a bundle from frame to boxes, one frame at a time."""
    from edgewright.cli import output
    from edgewright.verify import bench

    output.timing(bench(**arguments), as_json)


@click.command()
@click.argument("bundle")
@click.argument("source")
@click.option("-o", "--output", "path", type=Path, metavar="PATH", help="A .jsonl file; or a picture, folder or video.")
@options.target
@click.option("--score", default=0.25, show_default=True, help="The lowest score to keep.")
@click.option("--iou", type=float, help="The NMS threshold.  [default: the model's]")
@options.as_json
def detect(source: str, path: Path | None, as_json: bool, **arguments: Any) -> None:
    """Find objects in a picture, folder, video, camera (by number) or URL."""
    from edgewright.cli import output
    from edgewright.runtime import Detector, batch

    detector, frames = Detector(**arguments), batch.Source(source)
    summary = output.DetectionSummary(detector.names, as_json, each=path is None)
    with ExitStack() as stack:
        write = stack.enter_context(batch.writer(path, frames, detector.names)) if path else None
        progress = stack.enter_context(output.progress(shown=bool(path) or as_json))
        # Ctrl-C is how a live source ends, so what was written is kept.
        with suppress(*[KeyboardInterrupt] * frames.live):
            for seen in progress(frames.detect(detector), "Detecting", frames.length):
                summary.add(seen)
                if write:
                    write(seen)
    summary.finish(frames.unreadable)
    sys.exit(2 if frames.unreadable else 0)


@click.command(name="eval")
@click.argument("subject", metavar="MODEL|BUNDLE|RESULTS")
@click.option("--data", required=True, metavar="PATH", help="COCO annotations, or their folder.")
@click.option("--split", help="Which annotation file, by a part of its name, where the folder has several.")
@options.target
@options.spec
@options.as_json
def evaluate(subject: str, data: str, split: str | None, target: str | None, as_json: bool, **spec: Any) -> None:
    """Score an ONNX model, a bundle or a COCO results file against labels."""
    from edgewright import verify
    from edgewright.cli import output

    with output.progress() as progress:
        if Path(subject).is_file() and Path(subject).suffix.lower() != ".json":
            from edgewright.export import Overrides, evaluate_model

            scores = evaluate_model(subject, data, split=split, overrides=Overrides(**spec), progress=progress)
        elif any(value is not None for value in spec.values()):
            raise click.UsageError("options that describe a model apply only to an ONNX file")
        else:
            scores = verify.evaluate(subject, data, split=split, target=target, progress=progress)
    output.scores(scores, as_json)


ALL = [convert, verify, build, bench, detect, evaluate]
