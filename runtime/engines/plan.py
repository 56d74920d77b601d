"""Building a TensorRT plan, with TensorRT 8.5 to 11 or TensorRT-RTX."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import logging
from collections import deque
from pathlib import Path
from typing import Any

from edgewright.runtime.engines import KINDS
from edgewright.runtime.engines import cache as built
from edgewright.runtime.engines.base import EXACT, Settings
from edgewright.runtime.errors import EngineError
from edgewright.runtime.inference.rows import ROWS, TOP

OLDEST = (8, 5)

_log = logging.getLogger("edgewright.tensorrt")


class Library:
    """One of NVIDIA's packages, and the one logger that it takes for the life of the process."""

    def __init__(self, trt: Any) -> None:
        self.trt = trt
        self.rtx = "rtx" in trt.__name__
        # TensorRT-RTX counts from 1, and behaves as TensorRT 11.
        self.release = (11, 0) if self.rtx else tuple(map(int, trt.__version__.split(".")[:2]))
        errors: deque[str] = deque(maxlen=3)

        class Logger(trt.ILogger):  # type: ignore[name-defined]
            def log(self, severity: Any, message: str) -> None:
                _log.debug(message)
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    errors.append(message)

        self.logger, self._errors = Logger(), errors

    def checked(self, result: Any, what: str) -> Any:
        """TensorRT reports failure as None or False, and gives the cause only to its logger."""
        if result is None or result is False:
            causes = list(self._errors)
            self._errors.clear()
            raise EngineError("; ".join([what, *causes]))
        return result

    def build(self, graph: bytes, settings: Settings, timings: Path | None = None) -> bytes:
        """Build a plan. `timings` is a cache of how fast each kernel ran, which speeds up later builds."""
        trt, typed = self.trt, self.release >= (10, 0)
        builder = trt.Builder(self.logger)
        flags = trt.NetworkDefinitionCreationFlag
        network = builder.create_network(1 << int(flags.STRONGLY_TYPED if typed else flags.EXPLICIT_BATCH))
        parser = trt.OnnxParser(network, self.logger)
        if not parser.parse(graph):
            raise EngineError("; ".join(str(parser.get_error(index)) for index in range(parser.num_errors)))
        config = builder.create_builder_config()
        # Only then does the plan say which type each layer has.
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        if not typed:
            self._allow_precisions(network, config, settings)
        # TensorRT-RTX times nothing.
        timings = None if self.rtx else timings
        if timings:
            cache = config.create_timing_cache(built.fetch(timings) or b"")
            if cache is None or not config.set_timing_cache(cache, False):
                cache = config.create_timing_cache(b"")
                config.set_timing_cache(cache, False)
        plan = self.checked(builder.build_serialized_network(network, config), "the builder gave no plan")
        if timings:
            built.store(timings, bytes(config.get_timing_cache().serialize()))
        return bytes(plan)

    def _allow_precisions(self, network: Any, config: Any, settings: Settings) -> None:
        """TensorRT 8 ignores a graph's types, and takes whatever the flags allow."""
        trt = self.trt
        if settings.precision == "fp32":
            return
        config.set_flag(trt.BuilderFlag.FP16)
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
        if settings.precision == "int8":
            config.set_flag(trt.BuilderFlag.INT8)
        for layer in map(network.get_layer, range(network.num_layers)):
            exact = layer.name in (*settings.fp32_nodes, ROWS, TOP) or layer.name.startswith(EXACT)
            if exact and layer.num_outputs == 1 and layer.get_output(0).dtype == trt.float32:
                layer.precision = trt.float32
                layer.set_output_type(0, trt.float32)


@functools.lru_cache(maxsize=None)
def library() -> Library:
    """The TensorRT that is installed. Raises an EngineError if it does not load, or is too old."""
    name = next(filter(importlib.util.find_spec, KINDS["tensorrt"].packages))
    try:
        found = Library(importlib.import_module(name))
    except ImportError as error:
        raise EngineError(f"{name} is installed but does not load ({error})") from None
    if found.release < OLDEST:
        raise EngineError(f"TensorRT {found.trt.__version__} is older than 8.5: build the graph with trtexec")
    return found
