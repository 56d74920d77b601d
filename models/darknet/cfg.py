"""The syntax of a Darknet cfg: sections of options."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Collection, Sequence

from edgewright.runtime.errors import InputError

MAX_CHARACTERS = 2**20
MAX_LAYERS = 2000
_SHORT = {"conv": "convolutional", "max": "maxpool", "conn": "connected", "avg": "avgpool", "network": "net"}
_MAX_VALUES = 256


@dataclass
class Section:
    """One [section] of a cfg. Its methods read an option, and refuse a value outside `low` to `high`."""

    kind: str
    index: int
    """Darknet's number for the layer. That of [net], which stands for the picture, is -1."""
    options: dict[str, str] = field(default_factory=dict)
    line: int = 0

    def __str__(self) -> str:
        layer = f"layer {self.index} " if self.index >= 0 else ""
        line = f" at line {self.line}" if self.line > 0 else ""
        return f"{layer}[{self.kind}]{line}"

    def error(self, cause: str) -> InputError:
        """An error to raise, which names this section."""
        return InputError(f"{self}: {cause}")

    def numbers(self, key: str, low: float, high: float, default: Sequence[float] = ()) -> list[float]:
        """An option's list of numbers. Without a `default`, the option must be there."""
        if key not in self.options:
            if not default:
                raise self.error(f"lacks `{key}`")
            return list(default)
        text = self.options[key]
        try:
            values = [float(cell) for cell in text.rstrip(",").split(",", _MAX_VALUES - 1)]
        except ValueError:
            raise self.error(f"cannot read {key}={text[:40]!r} as numbers") from None
        if not all(low <= value <= high for value in values):
            raise self.error(f"{key} must be from {low:g} to {high:g}, not {text[:40]}")
        return values

    def integers(self, key: str, low: int, high: int, default: Sequence[int] = ()) -> list[int]:
        """As `numbers`, for whole numbers."""
        values = self.numbers(key, low, high, default)
        if any(value % 1 for value in values):
            raise self.error(f"{key} must be whole, not {self.options[key][:40]}")
        return [int(value) for value in values]

    def number(self, key: str, low: float, high: float, *default: float) -> float:
        """An option's single number."""
        return self._one(key, self.numbers(key, low, high, default))

    def integer(self, key: str, low: int, high: int, *default: int) -> int:
        """An option's single whole number."""
        return int(self._one(key, self.integers(key, low, high, default)))

    def flag(self, key: str) -> bool:
        """Whether an option is switched on."""
        return self.integer(key, 0, 9, 0) > 0

    def choice(self, key: str, choices: Collection[str], default: str) -> str:
        """An option's word, which must be one of `choices`."""
        value = self.options.get(key, default).lower()
        if value not in choices:
            raise self.error(f"{key} {value[:40]!r} is not supported; these are: {', '.join(choices)}")
        return value

    def _one(self, key: str, values: Sequence[float]) -> float:
        if len(values) > 1:
            raise self.error(f"{key} takes one number, not {self.options[key][:40]}")
        return values[0]


def parse(text: str) -> list[Section]:
    """The sections of a cfg: [net], then the layers.

    As in Darknet, spaces mean nothing, and an option's first value counts.
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a cfg may have up to {MAX_CHARACTERS:,} characters")
    sections: list[Section] = []
    for number, written in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = "".join(re.split("[#;]", written, maxsplit=1)[0].split())
        key, equals, value = line.partition("=")
        if header := re.fullmatch(r"\[(\w{1,40})\]", line.lower()):
            if len(sections) > MAX_LAYERS:
                raise InputError(f"a cfg may have up to {MAX_LAYERS:,} layers")
            sections.append(Section(_SHORT.get(header[1], header[1]), len(sections) - 1, line=number))
        elif line and not sections:
            break
        elif equals and re.fullmatch(r"[\w.-]+", key, re.ASCII):
            sections[-1].options.setdefault(key.lower(), value)
        elif line:
            raise InputError(f"line {number} is neither [layer] nor option=value: {written.strip()[:40]!r}")
    if not sections or sections[0].kind != "net":
        raise InputError("a Darknet cfg is UTF-8 text that starts with [net], and this is not")
    return sections
