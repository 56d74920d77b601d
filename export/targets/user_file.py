"""A target of the user's own: a YAML file that narrows one of the built-in ones."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Iterable

from edgewright.export.targets import operators
from edgewright.export.targets.target import PRECISIONS, Target
from edgewright.runtime.errors import InputError, gist
from edgewright.verify.datasets.reading.syntax import read_yaml

# The first with a scale for each channel of a weight.
_OLDEST_OPSET = 13
# A target's name becomes a folder of the bundle, beside these.
_FOLDERS = ("engines", "reference", "verdicts", "bundle.json", "report.html")


def read_target(path: str, built_in: Callable[[str], Target], taken: Iterable[str]) -> Target:
    """Read the file. `built_in` finds the target that it is `like`, and its own name may be none of `taken`."""
    data = read_yaml(path)
    try:
        if not isinstance(data, dict):
            raise ValueError("it needs lines such as `like: jetson-orin`")
        data = {key.lower(): value for key, value in data.items()}
        name = data.pop("name", Path(path).stem).lower()
        like = built_in(data.pop("like"))
        target = replace(like, name=name, about=f"Like {like.name}")
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,39}", name) or name in (*taken, *_FOLDERS):
            raise ValueError("its name must be a new one, of up to 40 letters, digits, dots, _ and -")
        if "opset" in data:
            target = replace(target, opset=int(data.pop("opset")))
        precisions = [word.lower() for word in _words(data.pop("precisions", target.precisions))]
        if not set(precisions) <= set(PRECISIONS) or (target.opset or _OLDEST_OPSET) < _OLDEST_OPSET:
            raise ValueError(f"precisions are among {', '.join(PRECISIONS)}, and the opset is {_OLDEST_OPSET} or more")
        without = frozenset(map(operators.spelled, _words(data.pop("without", ()))))
        if data:
            raise ValueError(f"{next(iter(data))!r} is none of name, like, precisions, opset and without")
    except (KeyError, ValueError, TypeError, AttributeError, InputError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else gist(error)
        raise InputError(f"{path}: not a target ({cause})") from None
    return replace(target, precisions=tuple(p for p in PRECISIONS if p in (*precisions, "fp32")), without=without)


def _words(value: Any) -> list[str]:
    return re.findall(r"[^\s,;]+", value if isinstance(value, str) else " ".join(value))
