"""The table of engines. Each is imported on first use, so a missing one breaks only itself.

To add an engine, add a file to this folder with a subclass of `Engine`, and give it a row in `KINDS`.
"""

from __future__ import annotations

import importlib
import importlib.util
from pathlib import Path
from typing import NamedTuple

from edgewright.runtime.engines.base import Engine, Session, Settings
from edgewright.runtime.errors import EngineError, gist

__all__ = ["KINDS", "Engine", "Session", "Settings", "adapter", "installed", "load", "missing"]


class EngineKind(NamedTuple):
    """What is known of an engine without importing it."""

    module: str
    """The file in this folder. The extra that installs the engine has the same name."""
    packages: tuple[str, ...]
    """The engine needs any one of these."""
    adapter: str = "Adapter"
    """The subclass of `Engine` in that file."""
    on_cpu: bool = False
    """Whether it is built for a thread count, and so quickly that a trial is not worth caching."""
    advice: str = ""
    """Another way to install it."""


NATIVE = "native"
"""The compiled engine. It runs a variant's programs, not its graphs."""
NO_GRAPH = "opencv"
"""What runs a detector that has no network."""

KINDS = {
    NATIVE: EngineKind("native", ("llvmlite",), on_cpu=True),
    "openvino": EngineKind("openvino", ("openvino",), on_cpu=True),
    "onnxruntime": EngineKind("onnxruntime", ("onnxruntime",), on_cpu=True),
    "openvino-gpu": EngineKind("openvino", ("openvino",), "Gpu"),
    "openvino-npu": EngineKind("openvino", ("openvino",), "Npu"),
    "tensorrt": EngineKind(
        "tensorrt",
        ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings"),
        advice=", or on a Jetson use JetPack's, from a venv with --system-site-packages",
    ),
    NO_GRAPH: EngineKind("opencv", ()),
}
ON_CPU = tuple(name for name, kind in KINDS.items() if kind.on_cpu)
REFERENCE_ENGINES = ("openvino", "onnxruntime")
"""Those that may run the reference. They take any graph, on any CPU."""


def missing(name: str) -> str | None:
    """What this machine lacks to run an engine, and how to get it; or None."""
    if name not in KINDS:
        return f"edgewright does not run its graphs; they are for {name}"
    kind = KINDS[name]
    if kind.packages and not any(map(importlib.util.find_spec, kind.packages)):
        return f"{kind.module} is not installed: install edgewright with the [{kind.module}] extra{kind.advice}"
    # These need nothing but their package, which is slow to import.
    if name in REFERENCE_ENGINES:
        return None
    return adapter(name).missing()


def installed(name: str) -> bool:
    """Whether this machine can run an engine."""
    return missing(name) is None


def adapter(name: str) -> type[Engine]:
    """Import an engine's class."""
    kind = KINDS[name]
    return getattr(importlib.import_module(f"{__name__}.{kind.module}"), kind.adapter)


def load(name: str, graph: bytes, settings: Settings, cache: Path | None = None) -> Engine:
    """Build a graph in an engine, or take it from the folder `cache`. Raises an EngineError if it is refused."""
    kind = adapter(name)
    try:
        return kind(graph, settings, cache)
    except Exception as error:  # The engines' own error types share no narrower base.
        raise EngineError(f"{name} cannot build the graph: {gist(error)}") from error
