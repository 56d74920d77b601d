"""TensorRT on an NVIDIA GPU."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.runtime.device import slug
from edgewright.runtime.engines import cache as built
from edgewright.runtime.engines import cuda
from edgewright.runtime.engines.base import ON_DEMAND, Engine, Session, Settings
from edgewright.runtime.engines.plan import library
from edgewright.runtime.errors import EngineError

# Not `tensorrt.nptype`: before 8.6 it fails on NumPy 1.24.
_TYPES = {"FLOAT": np.float32, "UINT8": np.uint8}


class Adapter(Engine):
    def __init__(self, graph: bytes, settings: Settings, cache: Path | None = None) -> None:
        self._library, self._gpu = library(), cuda.gpu()
        # The folder is named after the version and the GPU, so another's plan is never even read.
        path = cache / "model.plan" if cache else None
        with self._gpu.current():
            self._runtime = self._library.trt.Runtime(self._library.logger)
            plan = built.fetch(path)
            engine = self._runtime.deserialize_cuda_engine(plan) if plan else None
            if engine is None:
                plan = self._library.build(graph, settings, cache.parent / "timing.cache" if cache else None)
                engine = self._library.checked(self._runtime.deserialize_cuda_engine(plan), "the plan does not load")
                built.store(path, plan)
        self._engine = engine

    def __del__(self) -> None:
        # An engine has to go before the runtime that made it.
        self._engine = None

    @classmethod
    def version(cls) -> str:
        found, gpu = library(), cuda.gpu()
        prefix = "rtx-" if found.rtx else ""
        return f"{prefix}{found.trt.__version__}-{slug(gpu.name)}-{gpu.multiprocessors}sm"

    @classmethod
    def missing(cls) -> str | None:
        try:
            cuda.gpu()
            library()
        except EngineError as error:
            return str(error)
        return None

    @classmethod
    def facts(cls) -> dict[str, str]:
        found, gpu = library(), cuda.gpu()
        name = "TensorRT-RTX" if found.rtx else "TensorRT"
        return {"gpu": gpu.name, "compute capability": gpu.capability, "CUDA": gpu.cuda, name: found.trt.__version__}

    def session(self) -> Session:
        with self._gpu.current():
            context = _Context(self)
        return Session(context.input.host, context.outputs, context.run, context.fetch)

    def int8_layers(self) -> set[str]:
        form = self._library.trt.LayerInformationFormat.JSON
        names: set[str] = set()
        for layer in json.loads(self._engine.create_engine_inspector().get_engine_information(form))["Layers"]:
            inputs = [{**tensor, "Name": ""} for tensor in layer.get("Inputs", ())[:1]]
            if "int8" in str(inputs).lower():
                # A fused layer lists its nodes in its metadata, or before 8.6 only in its name.
                names.update(re.findall(r"\[ONNX Layer: (.*?)\]", str(layer.get("Metadata"))))
                names.update(re.split(r" \+ | \|\| ", layer["Name"]))
        return names


class _Context:
    """An execution context, with a stream and buffers of its own."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._gpu = adapter, adapter._gpu
        engine, checked = adapter._engine, adapter._library.checked
        self._context: Any = checked(engine.create_execution_context(), "TensorRT gave no execution context")
        self._stream = stream = cuda.Stream(self._gpu)
        buffers = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            shape, dtype = tuple(engine.get_tensor_shape(name)), _TYPES[engine.get_tensor_dtype(name).name]
            buffers[name] = stream.allocate(shape, dtype)
            checked(self._context.set_tensor_address(name, buffers[name].address), f"TensorRT refused {name}")
        self.input = pixels = buffers.pop("image")
        self.outputs = {name: buffer.host for name, buffer in buffers.items()}
        self._on_demand = buffers.pop(ON_DEMAND, None) if len(buffers) > 1 else None
        context = self._context

        def enqueue() -> None:
            stream.upload(pixels)
            checked(context.execute_async_v3(stream.handle.value), "TensorRT could not run the plan")
            for buffer in buffers.values():
                stream.download(buffer)

        # The first run sets up things that a capture may not.
        enqueue()
        stream.wait()
        self._launch: Any = stream.record(enqueue)

    def __del__(self) -> None:
        # A context has to go before its engine.
        self._launch = self._context = None

    def run(self) -> None:
        with self._gpu.current():
            self._launch()
            self._stream.wait()

    def fetch(self) -> None:
        if self._on_demand:
            with self._gpu.current():
                self._stream.download(self._on_demand)
                self._stream.wait()
