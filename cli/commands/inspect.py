"""`inspect`."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, Iterable, Sequence

import click

from edgewright.cli import options
from edgewright.cli.options import say

_SHOWN_CLASSES, _SHOWN_EXAMPLES = 30, 3


@click.command()
@click.argument("subject", metavar="MODEL|BUNDLE|DATASET")
@click.option("--split", help="Only this split of a dataset.  [default: all]")
@click.option("--quick", is_flag=True, help="Check a dataset's labels without decoding its pictures.")
@options.spec
@options.as_json
def inspect(subject: str, split: str | None, quick: bool, as_json: bool, **spec: Any) -> None:
    """Describe a model or a bundle, or check a dataset for skew, broken labels and leaks."""
    from edgewright.cli import output
    from edgewright.runtime.bundle.manifest import MANIFEST
    from edgewright.verify import contents
    from edgewright.verify.datasets import survey

    path = Path(subject)
    if path.name == MANIFEST:
        path = path.parent
    kind = _kind(path)
    if kind != "model" and any(value is not None for value in spec.values()):
        raise click.UsageError("options that describe a model apply only to a model file")
    if kind != "dataset" and (split or quick):
        raise click.UsageError("--split and --quick apply only to a dataset")
    if kind == "model":
        from edgewright.export import Overrides, description

        facts = description.describe_model(path, Overrides(**spec))
    elif kind == "bundle":
        facts = contents.describe_bundle(path)
    else:
        with output.progress() as progress:
            facts = asdict(survey.survey(path, split=split, pictures=not quick, progress=progress))
    if as_json:
        return options.print_json({"kind": kind, **facts})
    {"model": _model, "bundle": _bundle, "dataset": _dataset}[kind](facts)


def _kind(path: Path) -> str:
    from edgewright.runtime.bundle.manifest import MANIFEST
    from edgewright.verify.datasets import sources
    from edgewright.verify.datasets.reading.syntax import xml_root

    if os.path.isfile(path / MANIFEST):
        return "bundle"
    # An OpenCV cascade and an OpenVINO IR are XML, as some labels are.
    is_xml_model = path.suffix.lower() == ".xml" and path.is_file() and xml_root(str(path)) in ("opencv_storage", "net")
    return "model" if is_xml_model or options.is_model(path, sources.SUFFIXES) else "dataset"


def _model(facts: dict[str, Any]) -> None:
    size = "" if facts["bytes"] is None else f"{facts['bytes'] / 1e6:.1f} MB, "
    graphs = bool(facts["operators"] or facts["refused"])
    origin = f"opset {facts['opset']}, {facts['producer'] or 'no producer'}" if graphs else "no graph"
    say(f"{facts['path']}: {size}{origin}")
    for side in ("input", "output"):
        for value in facts[f"{side}s"]:
            _line(side, f"{value['name']}: {value['type']} [{', '.join(map(str, value['shape']))}]")
    _line("parameters", f"{facts['parameters']:,}")
    if graphs:
        _line("multiply-adds", "unknown" if facts["multiply_adds"] is None else f"{facts['multiply_adds']:,}")
        _line("operators", ", ".join(f"{name} {count}" for name, count in facts["operators"].items()))
    if facts["refused"]:
        return _line("targets", f"none: {facts['refused']}")
    _spec(facts, facts["family"], graphs)
    _line("targets", ", ".join(name for name, reason in facts["targets"].items() if not reason) or "none")
    for name, reason in facts["targets"].items():
        if reason:
            _line("but not", f"{name}: {reason}")
    if facts["assumed"]:
        say(facts["assumed"])


def _spec(facts: dict[str, Any], head: str, graphs: bool) -> None:
    names = facts["classes"]
    _line("head", head)
    _line("picture", facts["input"] if graphs else f"frames of up to {facts['input'].split()[0]}, as they are")
    _line("classes", f"{len(names)}: {', '.join(names[:8])}{', ...' if len(names) > 8 else ''}")
    _line("guessed", ", ".join(facts["guessed"]) or "nothing")


def _bundle(facts: dict[str, Any]) -> None:
    made = facts["made"]
    say(f"{facts['path']}: {made.get('model')}, converted by edgewright {made.get('edgewright')}")
    _spec(facts, facts["head"], any(variant["engines"] != ["opencv"] for variant in facts["variants"]))
    _line("calibration", f"{made.get('calibration_pictures', 0)} pictures")
    if facts["frame"]:
        _line("frame", "x".join(map(str, facts["frame"])))
    rows: list[Sequence[Any]] = [
        (v["target"], v["precision"], " ".join(v["engines"]), " ".join(v["shapes"]), v["multiply_adds"], v["bytes"])
        for v in facts["variants"]
    ]
    _table(("target", "precision", "engines", "shapes", "multiply-adds", "bytes"), rows)
    if facts["verdicts"]:
        _verdicts(facts["verdicts"])
    else:
        say("No device has verified it; run `edgewright verify` with --data.")


def _verdicts(results: Sequence[dict[str, Any]]) -> None:
    optional = [key for key in ("mask_drop", "landmark_error") if any(key in result for result in results)]
    rows = []
    for result in results:
        engine = f"{result['engine']} {result['precision']}"
        losses = [result["drop"], *map(result.get, optional)]
        verdict = result["verdict"] if result["shipped"] else f"{result['verdict']}, not selected"
        rows.append((result["device"], result["name"], engine, result["input"], *losses, result["fps"], verdict))
    names = (key.replace("_", " ") for key in optional)
    _table(("device", "target", "engine", "input", "drop", *names, "FPS", "verdict"), rows)


def _dataset(facts: dict[str, Any]) -> None:
    splits = facts["splits"]
    say(f"{facts['path']}: {facts['format'] or 'no'} labels")
    rows = [(s["name"], s["pictures"], s["empty"], s["boxes"], _skew(s), *_sizes(s)) for s in splits]
    headings = ("split", "pictures", "empty", "boxes", "skew", "small", "medium", "large", "side: 5%, median, 95%")
    _table(headings if facts["format"] else headings[:2], rows)
    names = list(dict.fromkeys(name for split in splits for name in split["classes"]))
    counts = sorted(((n, *(s["classes"].get(n, 0) for s in splits)) for n in names), key=lambda row: -sum(row[1:]))
    if len(counts) > _SHOWN_CLASSES:
        half = _SHOWN_CLASSES // 2
        counts[half:-half] = [(f"... {len(counts) - 2 * half} more in --json", *[""] * len(splits))]
    if counts:
        _table(("class", *(split["name"] for split in splits)), counts)
    for kind, problem in facts["problems"].items():
        say(f"{kind}: {problem['count']:,}")
        for example in problem["examples"][:_SHOWN_EXAMPLES]:
            say(f"  {example}")
    for note in facts["notes"]:
        say(note)
    if not facts["problems"]:
        say("No problems found.")


def _skew(split: dict[str, Any]) -> str | None:
    return None if split["skew"] is None else f"{split['skew']:.1f}:1"


def _sizes(split: dict[str, Any]) -> list[str | None]:
    if not split["sizes"]:
        return [None] * 4
    shares = [f"{count / sum(split['sizes'].values()):.0%}" for count in split["sizes"].values()]
    return [*shares, ", ".join(f"{side:.0f}" for side in split["sides"]) + " px"]


def _table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from edgewright.cli import output

    output.table(headings, ([*map(_cell, row[: len(headings)])] for row in rows))


def _cell(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.2f}"
    return "-" if value is None else str(value)


def _line(label: str, text: str) -> None:
    say(f"{label:<14}{text}")


COMMANDS = [inspect]
