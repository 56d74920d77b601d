"""Engines by name. Each is imported on first use, so a missing one breaks only itself."""

from __future__ import annotations

import importlib
import importlib.util
from pathlib import Path

from edgewright.runtime.engines.base import Engine, Session, Settings
from edgewright.runtime.errors import EngineError, gist

__all__ = ["ENGINES", "Engine", "Session", "Settings", "adapter", "installed", "load"]

ENGINES = ("openvino", "onnxruntime")


def installed(name: str) -> bool:
    return name in ENGINES and importlib.util.find_spec(name) is not None


def adapter(name: str) -> type[Engine]:
    return importlib.import_module(f"{__name__}.{name}").Adapter


def load(name: str, graph: bytes, settings: Settings, cache: Path | None = None) -> Engine:
    kind = adapter(name)
    try:
        return kind(graph, settings, cache)
    except Exception as error:  # The engines' own error types share no narrower base.
        raise EngineError(f"{name} cannot build the graph: {gist(error)}") from error
