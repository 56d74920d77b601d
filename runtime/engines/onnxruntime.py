"""ONNX Runtime on the CPU. It builds in a moment, so nothing is cached."""

from __future__ import annotations

import functools
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.runtime.device import cores
from edgewright.runtime.engines.base import Engine, Session, Settings
from edgewright.runtime.errors import require

ort = require("onnxruntime", "onnxruntime")

_TYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}


class Adapter(Engine):
    def __init__(self, graph: bytes, settings: Settings, cache: Path | None = None) -> None:
        self._graph, self._unoptimised = graph, settings.unoptimised
        # The calling thread works too, so frames in flight each bring one of their own.
        self._threads = max(1, (settings.threads or cores()) - settings.streams + 1)
        self._session = self._open(ort.SessionOptions())

    def _open(self, options: Any) -> Any:
        options.intra_op_num_threads = self._threads
        if self._unoptimised:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        # Threads that spin between frames would take the cores from resizing, and from the application.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return ort.InferenceSession(self._graph, options, providers=["CPUExecutionProvider"])

    @classmethod
    def version(cls) -> str:
        return ort.__version__

    def session(self) -> Session:
        binding = self._session.io_binding()
        port = self._session.get_inputs()[0]
        pixels = np.zeros(port.shape, _TYPES[port.type])
        binding.bind_cpu_input(port.name, pixels)
        outputs = {port.name: np.zeros(port.shape, _TYPES[port.type]) for port in self._session.get_outputs()}
        for name, array in outputs.items():
            binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        return Session(pixels, outputs, functools.partial(self._session.run_with_iobinding, binding))

    def once(self, pixels: np.ndarray) -> np.ndarray:
        return self._session.run(None, {"image": pixels})[0]

    def int8_layers(self) -> set[str] | None:
        """Only the profiler tells which kernels ran."""
        with tempfile.TemporaryDirectory() as folder:
            options = ort.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "run"))
            session = self._open(options)
            port = session.get_inputs()[0]
            shape = [n if isinstance(n, int) else 64 for n in port.shape]
            session.run(None, {port.name: np.zeros(shape, _TYPES[port.type])})
            events = json.loads(Path(session.end_profiling()).read_bytes())
        kernels = (event["name"] for event in events if event["args"].get("op_name") == "QLinearConv")
        names = {re.sub(r"(_token_\d+)*_kernel_time$", "", name) for name in kernels}
        # Older releases do not name a fused kernel after its node.
        return None if "QLinearConv" in names else names
