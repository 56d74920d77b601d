"""Engines by name. Each is imported on first use, so a missing one breaks only itself."""

from __future__ import annotations

import importlib
import importlib.util
from pathlib import Path

from edgewright.runtime.engines.base import Engine, Session, Settings
from edgewright.runtime.errors import EngineError, gist

__all__ = ["ENGINES", "NATIVE", "ON_CPU", "Engine", "Session", "Settings", "adapter", "installed", "load", "missing"]

ENGINES = ("openvino", "onnxruntime")
"""Those that run any graph on the CPU."""
NATIVE = "native"
"""The compiled engine. It runs on the CPU too, but only a variant that has programs."""
ON_CPU = (NATIVE, *ENGINES)
NO_GRAPH = "opencv"
TENSORRT_MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")

_ADAPTERS = {
    "openvino": ("openvino", "Adapter"),
    "onnxruntime": ("onnxruntime", "Adapter"),
    "openvino-gpu": ("openvino", "Gpu"),
    "openvino-npu": ("openvino", "Npu"),
    "tensorrt": ("tensorrt", "Adapter"),
    NATIVE: ("native", "Adapter"),
    NO_GRAPH: ("opencv", "Adapter"),
}


def missing(name: str) -> str | None:
    """What this machine lacks to run an engine, and how to get it; or None."""
    if name not in _ADAPTERS:
        return f"edgewright does not run its graphs; they are for {name}"
    module = _ADAPTERS[name][0]
    packages = {"tensorrt": TENSORRT_MODULES, NATIVE: ("llvmlite",)}.get(module, (module,))
    if name != NO_GRAPH and not any(map(importlib.util.find_spec, packages)):
        jetson = ", or on a Jetson use JetPack's, from a venv with --system-site-packages" * (module == "tensorrt")
        return f"{module} is not installed: install edgewright with the [{module}] extra{jetson}"
    return None if name in ENGINES else adapter(name).missing()


def installed(name: str) -> bool:
    return missing(name) is None


def adapter(name: str) -> type[Engine]:
    module, kind = _ADAPTERS[name]
    return getattr(importlib.import_module(f"{__name__}.{module}"), kind)


def load(name: str, graph: bytes, settings: Settings, cache: Path | None = None) -> Engine:
    kind = adapter(name)
    try:
        return kind(graph, settings, cache)
    except Exception as error:  # The engines' own error types share no narrower base.
        raise EngineError(f"{name} cannot build the graph: {gist(error)}") from error
