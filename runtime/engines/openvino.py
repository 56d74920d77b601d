"""OpenVINO on the CPU, and on Intel's GPUs and NPUs."""

from __future__ import annotations

import functools
import io
import os
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.runtime.device import slug
from edgewright.runtime.engines import cache as built
from edgewright.runtime.engines.base import BF16, Engine, Session, Settings
from edgewright.runtime.errors import require
from edgewright.runtime.io.files import is_empty, output_folder

ov = require("openvino", "openvino")


@functools.lru_cache(maxsize=None)
def _core() -> Any:
    return ov.Core()


@functools.lru_cache(maxsize=None)
def _first_process() -> int:
    """The id of the process that first built an engine. A forked child inherits the answer."""
    return os.getpid()


class Adapter(Engine):
    device = "CPU"
    _turn = threading.Lock()

    def __init__(self, graph: bytes, settings: Settings, cache: Path | None = None) -> None:
        if _first_process() != os.getpid():
            # OpenVINO would reuse the threads of the parent's streams, which are gone. With none, the caller's runs.
            settings = replace(settings, streams=0)
        config = {"PERFORMANCE_HINT": "LATENCY", **self._config(settings)}
        name = f"threads{settings.threads}-streams{settings.streams}"
        if settings.precision == BF16:
            name += f"-{BF16}"
        compiled = cache / f"{name}.blob" if cache else None
        blob = built.fetch(compiled)
        if blob:
            with suppress(RuntimeError):  # Another build or driver refuses it, so it is built again.
                self._model = _core().import_model(blob, self.device, config)
                return
        model = _core().read_model(graph)
        self._model = _core().compile_model(model, self.device, config)
        if cache:
            # OpenVINO reports a full disk as a RuntimeError.
            with suppress(OSError, RuntimeError):
                if is_empty(cache):
                    with output_folder(cache) as folder:
                        ov.save_model(model, str(folder / "model.xml"), compress_to_fp16=False)
                        # OpenVINO 2024 says nothing when the disk fills.
                        _core().read_model(str(folder / "model.xml"))
                stream = io.BytesIO()
                self._model.export_model(stream)
                built.store(compiled, stream.getvalue())

    @staticmethod
    def _config(settings: Settings) -> dict[str, str]:
        return {
            "NUM_STREAMS": str(settings.streams),
            "INFERENCE_NUM_THREADS": str(settings.threads),
            # Left alone, OpenVINO computes float layers in bfloat16 where it can, and in FP16 on Arm.
            "INFERENCE_PRECISION_HINT": BF16 if settings.precision == BF16 else "f32",
            # Pinning would change the affinity of the application's own thread.
            "ENABLE_CPU_PINNING": "NO",
        }

    @classmethod
    def version(cls) -> str:
        return ov.get_version().split("-")[0]

    def session(self) -> Session:
        request = self._model.create_infer_request()
        outputs = {port.any_name: request.get_tensor(port).data for port in self._model.outputs}
        pixels = request.get_input_tensor().data
        pixels[:] = 0
        return Session(pixels, outputs, functools.partial(request.infer, share_outputs=True))

    def once(self, pixels: np.ndarray) -> np.ndarray:
        with self._turn:
            # The compiled model keeps one request for this.
            return self._model(pixels)[0]

    def int8_layers(self) -> set[str] | None:
        names: set[str] = set()
        for op in self._model.get_runtime_model().get_ops():
            info = op.get_rt_info()
            if info["runtimePrecision"].astype(str).lower() in ("u8", "i8"):
                names.update(name.split("/")[0] for name in info["originalLayersNames"].astype(str).split(","))
        return names


class Gpu(Adapter):
    device = "GPU"

    @staticmethod
    def _config(settings: Settings) -> dict[str, str]:
        return {"INFERENCE_PRECISION_HINT": "f32" if settings.precision == "fp32" else "f16"}

    @classmethod
    def version(cls) -> str:
        return f"{super().version()}-{slug(cls.facts()['gpu'])}"

    @classmethod
    def missing(cls) -> str | None:
        found = any(name.split(".")[0] == cls.device for name in _core().available_devices)
        return None if found else f"OpenVINO finds no Intel {cls.device} here: it needs one, and Intel's driver for it"

    @classmethod
    def facts(cls) -> dict[str, str]:
        return {"gpu": _core().get_property(cls.device, "FULL_DEVICE_NAME").strip()}


class Npu(Gpu):
    device = "NPU"

    @staticmethod
    def _config(settings: Settings) -> dict[str, str]:
        return {}

    def int8_layers(self) -> set[str] | None:
        """Its compiler keeps no account of layers."""
        return None
