"""The errors that edgewright raises on purpose. Each message is one line that names the cause."""

from __future__ import annotations

import importlib
import os
from types import ModuleType

# These libraries report usage over the network unless told otherwise before they are imported.
_NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}


class EdgewrightError(Exception):
    """Base of all the errors below."""


class InputError(EdgewrightError):
    """A model, picture, dataset or option cannot be used."""


class OutputError(InputError, OSError):
    """An output cannot be written where it was asked for."""


class BundleError(EdgewrightError):
    """A bundle is missing, damaged, or holds nothing that may run here."""


class EngineError(EdgewrightError):
    """An engine refused a graph, or failed on a frame."""


class ClosedError(EdgewrightError):
    """A `Detector` was used after `close`."""


class MissingExtraError(EdgewrightError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency with its telemetry off, or name the extra that brings it."""
    os.environ.update(_NO_TELEMETRY)
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{error.name} is not installed: install edgewright with the [{extra}] extra") from None


def gist(error: BaseException) -> str:
    """A library's message, on one line."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def one_of(name: str, value: str, choices: tuple[str, ...]) -> None:
    """Raise an InputError that lists the choices, unless `value` is one of them."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
