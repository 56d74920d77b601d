"""Options, exit statuses and the plain output that several commands share."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, Callable, Container, Iterable

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_STATUS = {"fail": 1, "inconclusive": 3}


def exit_status(verdicts: Iterable[str]) -> int:
    """1 if any verdict is a fail, else 3 if any is inconclusive, else 0."""
    return min((_STATUS[verdict] for verdict in verdicts if verdict in _STATUS), default=0)


def print_json(data: dict[str, Any]) -> None:
    """Print the one object of `--json`."""
    click.echo(json.dumps(data, indent=1))


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(text: str) -> None:
    """Print a line that may hold text from a file."""
    click.echo(printable(text))


def size(text: str) -> tuple[int, int]:
    """Parse WIDTHxHEIGHT."""
    match = re.fullmatch(r"\s*(\d+)\s*[x×,]\s*(\d+)\s*", text.lower())
    if not match:
        raise ValueError(f"{text!r} is not WIDTHxHEIGHT, such as 1280x720")
    return int(match[1]), int(match[2])


def numbers(text: str) -> list[float]:
    """Parse a list of numbers, with or without brackets."""
    try:
        return [float(part) for part in re.findall(r"[^\s,;()\[\]]+", text)]
    except ValueError:
        raise ValueError(f"{text!r} is not a list of numbers") from None


def words(text: str) -> list[str]:
    """Split text at commas and semicolons; or, where there are several lines, at the ends of lines."""
    lines = [line for line in text.splitlines() if line.strip()]
    return [word.strip() for word in (lines if len(lines) > 1 else re.split("[,;]", text)) if word.strip()]


def names(text: str) -> list[str]:
    """Parse class names, or read them from a .txt, .names or .csv file."""
    if not re.search(r"\.(txt|names|csv)$", text, re.IGNORECASE):
        return words(text)
    try:
        return words(Path(text).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ValueError(f"{text}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{text}: not UTF-8 text") from None


def is_model(path: Path, others: Container[str]) -> bool:
    """Whether an argument names a model.

    That is a file whose suffix is none of `others`, a folder as Hugging Face saves one, or a name such as hf:org/model.
    """
    if path.is_dir():
        return (path / "config.json").is_file() and any([*path.glob("*.safetensors"), *path.glob("pytorch_model*.bin")])
    if path.exists():
        return path.suffix.lower() not in others
    return bool(re.match(r"\w\w+:", str(path)))


def choice(*values: str) -> click.Choice:
    """An option type that takes one of these words, in any case."""
    return click.Choice(values, case_sensitive=False)


def combined(*decorators: Decorator) -> Decorator:
    """One decorator that adds several options, in the order given."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
split = click.option("--split", help="Which of the dataset's splits, such as val or test.")
target = click.option("--target", help="Which of the bundle's targets.  [default: the one that suits this device]")
spec = combined(
    click.option("--color", type=choice("bgr", "rgb"), help="The model's colour order."),
    click.option("--mean", type=numbers, metavar="A[,B,C]", help="Subtracted from 0-255 pixels, in that order."),
    click.option("--std", type=numbers, metavar="A[,B,C]", help="Then divides them: 255 for a model that takes 0-1."),
    click.option("--fit", type=choice("letterbox", "letterbox-top-left", "stretch"), help="How a frame is resized."),
    click.option("--fill", type=int, help="The letterbox's grey level."),
    click.option("--interpolation", type=choice("linear", "cubic", "area", "nearest")),
    click.option("--size", type=size, metavar="WxH", help="The input size, if the file leaves it open."),
    click.option("--anchors", type=numbers, metavar="W,H,...", help="YOLOv5's anchors in pixels, finest level first."),
    click.option("--offset", type=float, help="Where in its cell a NanoDet or PicoDet point sits: 0 or 0.5."),
    click.option("--iou", type=float, help="The NMS threshold."),
    click.option("--names", type=names, metavar="A,B|FILE", help="Class names, or a .txt or .names file of them."),
)
"""An option for each field of `edgewright.export.Overrides`."""
SPEC_FIELDS = ("color", "mean", "std", "fit", "fill", "interpolation", "size", "anchors", "offset", "iou", "names")
