"""`verify`, `build` and `bench`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Sequence

import click

from edgewright.cli import options, reports

if TYPE_CHECKING:
    from edgewright.verify import Report

_OF_A_BUNDLE = ("target", "baseline", "max_slowdown")
_OF_A_MODEL = ("classes", *options.SPEC_FIELDS)
_OF_AN_ENGINE = ("runtime", "pixels", "report", *_OF_A_MODEL)


@click.command()
@click.argument("subject", metavar="BUNDLE|ENGINE")
@click.option(
    "--data", metavar="PATH", help="Pictures to judge on, best with labels.  [default: the bundle's embedded dataset]"
)
@options.split
@options.target
@click.option(
    "--max-drop", type=float, metavar="POINTS", help="The mAP that may be lost.  [default: the bundle's, or 1]"
)
@click.option("--baseline", metavar="BUNDLE", help="Also fail if it is less accurate or slower than this one.")
@click.option("--max-slowdown", type=float, metavar="PERCENT", help="Of the baseline's FPS.  [default: 10]")
@reports.pictures
@reports.for_ci
@options.as_json
@click.option(
    "--reference", metavar="MODEL|BUNDLE", help="What another tool made ENGINE from. The options below need it."
)
@click.option("-o", "--report", metavar="FILE", help="Write an HTML report.")
@click.option("--runtime", type=options.choice("onnxruntime", "openvino"), help="What runs an ONNX engine.")
@click.option("--pixels", type=options.choice("bgr", "rgb"), help="The engine normalises by itself, and takes these.")
@click.option("--classes", type=options.words, metavar="A,B", help="Judge only these classes.")
@options.spec
def verify(subject: str, as_json: bool, junit: Path | None, markdown: Path | None, **arguments: Any) -> None:
    """Judge and time a bundle, or another tool's engine, on this device. Exits 0 only on a pass.

    An ENGINE is an ONNX file, an OpenVINO IR or a TensorRT plan.
    """
    from edgewright.cli import output

    given = {name: value for name, value in arguments.items() if value is not None}
    job = _for_engine(given) if "reference" in given else _for_bundle(Path(subject), given)
    with output.progress() as progress:
        report = job(subject, **given, progress=progress)
    output.report(report, as_json)
    reports.write(report, junit, markdown)
    verdicts = [report.targets[0].verdict]
    if report.baseline:
        verdicts.append(report.baseline.verdict)
    # Only a pass exits with 0 here, so an unverified engine counts as inconclusive.
    sys.exit(options.exit_status(verdict if verdict in ("pass", "fail") else "inconclusive" for verdict in verdicts))


def _for_bundle(path: Path, given: dict[str, Any]) -> Callable[..., Report]:
    from edgewright.runtime.bundle.manifest import MANIFEST
    from edgewright.runtime.errors import BundleError
    from edgewright.verify import verify

    if path.is_file() or (any(path.glob("*.xml")) and not (path / MANIFEST).exists()):
        raise BundleError(f"{path}: not a bundle; to judge an engine, give --reference with its source model")
    _refuse(given, _OF_AN_ENGINE, "needs an engine and --reference")
    if "baseline" not in given:
        _refuse(given, ["max_slowdown"], "needs --baseline")
    return verify


def _for_engine(given: dict[str, Any]) -> Callable[..., Report]:
    from edgewright.runtime.bundle.manifest import MANIFEST

    _refuse(given, _OF_A_BUNDLE, "applies to a bundle, not to an engine with --reference")
    if "data" not in given:
        raise click.UsageError("--reference needs --data to judge on")
    if Path(given["reference"], MANIFEST).is_file():
        from edgewright import verify

        _refuse(given, _OF_A_MODEL, "applies only if the reference is a model's own file")
        return verify.verify_engine
    from edgewright import export

    given["overrides"] = export.Overrides(**{name: given.pop(name, None) for name in options.SPEC_FIELDS})
    return export.verify_engine


def _refuse(given: dict[str, Any], names: Sequence[str], why: str) -> None:
    for name in names:
        if name in given:
            raise click.UsageError(f"--{name.replace('_', '-')} {why}")


@click.command()
@click.argument("bundle")
@options.target
@options.as_json
def build(as_json: bool, **arguments: Any) -> None:
    """Choose and build a bundle's engines for this device, so that applications start quickly."""
    from edgewright.cli import output
    from edgewright.verify import build

    with output.progress() as progress:
        report = build(**arguments, progress=progress)
    output.report(report, as_json)
    sys.exit(1 if report.targets[0].verdict == "fail" else 0)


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


COMMANDS = [verify, build, bench]
