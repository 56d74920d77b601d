"""Running a TensorRT plan that was built elsewhere."""

from __future__ import annotations

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Mapping

import numpy as np

from edgewright.runtime.engines import cuda
from edgewright.runtime.engines.plan import library
from edgewright.verify.external.ports import ExternalEngine, Port, Run

_TYPES = {"FLOAT": "float32", "HALF": "float16"}


class Plan(ExternalEngine):
    """A TensorRT plan, loaded on the GPU."""

    runtime = "tensorrt"

    def __init__(self, file: Path) -> None:
        self._library, self._gpu = library(), cuda.gpu()
        trt, logger = self._library.trt, self._library.logger
        with self._gpu.current():
            # A plan that ends in EfficientNMS needs the standard plugins.
            if hasattr(trt, "init_libnvinfer_plugins"):
                trt.init_libnvinfer_plugins(logger, "")
            self._runtime = trt.Runtime(logger)
            self._engine = engine = self._library.checked(
                self._runtime.deserialize_cuda_engine(without_header(file.read_bytes())),
                "a plan loads only in the TensorRT version and on the kind of GPU that built it",
            )
            # One context serves all: before TensorRT 8.6, two cannot share the profile of a plan with open sizes.
            self._context: Any = self._library.checked(engine.create_execution_context(), "it gives no context")
        self._lock = threading.Lock()
        ports = [
            Port(name, tuple(max(side, 0) for side in engine.get_tensor_shape(name)), self._dtype(name))
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
        ]
        self.inputs = [port for port in ports if engine.get_tensor_mode(port.name) == trt.TensorIOMode.INPUT]
        self._outputs = [port for port in ports if port not in self.inputs]
        # A plan tells its layers' types only if it was built with detailed profiling.
        layers = engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON).lower()
        precisions = {"int8": "int8", "fp16": "fp16", "half": "fp16", "datatype": "fp32"}
        self.precision = next((name for token, name in precisions.items() if token in layers), "plan")

    def __del__(self) -> None:
        # Each has to go before what made it.
        self._context = self._engine = None

    def _dtype(self, name: str) -> np.dtype:
        kind = self._engine.get_tensor_dtype(name).name
        return np.dtype(_TYPES.get(kind, kind.lower()))

    def start(self, feeds: Mapping[str, np.ndarray]) -> Run:
        return _Run(self, feeds)


class _Run:
    """Runs a plan on buffers of its own. All runs share the plan's one context, under its lock."""

    def __init__(self, plan: Plan, feeds: Mapping[str, np.ndarray]) -> None:
        self._plan, self._feeds = plan, feeds
        checked = plan._library.checked
        with plan._lock, plan._gpu.current():
            for name, declared, _ in plan.inputs:
                if 0 in declared:
                    shape = feeds[name].shape
                    accepted = plan._context.set_input_shape(name, shape)
                    checked(accepted, f"the plan does not take {name} as {list(shape)}")
            self._stream = cuda.Stream(plan._gpu)
            self._buffers = {}
            for name, _, dtype in (*plan.inputs, *plan._outputs):
                shape = tuple(plan._context.get_tensor_shape(name))
                checked(min(shape, default=0) >= 0, f"the size of {name} depends on the picture; pad it to a fixed one")
                self._buffers[name] = self._stream.allocate(shape, dtype)

    def __call__(self) -> dict[str, np.ndarray]:
        plan, stream = self._plan, self._stream
        checked = plan._library.checked
        with plan._lock, plan._gpu.current():
            for name, buffer in self._buffers.items():
                checked(plan._context.set_tensor_address(name, buffer.address), f"TensorRT refused {name}")
            for name, array in self._feeds.items():
                self._buffers[name].host[...] = array
                stream.upload(self._buffers[name])
            checked(plan._context.execute_async_v3(stream.handle.value), "TensorRT could not run it")
            for port in plan._outputs:
                stream.download(self._buffers[port.name])
            stream.wait()
        return {port.name: self._buffers[port.name].host for port in plan._outputs}


def without_header(plan: bytes) -> bytes:
    """A plan less the header that Ultralytics writes before it: four bytes of length, and then JSON."""
    end = 4 + int.from_bytes(plan[:4], "little")
    with suppress(ValueError, RecursionError):
        if plan[4:5] == b"{" and end < len(plan) and json.loads(plan[4:end]) is not None:
            return plan[end:]
    return plan
