"""OpenVINO on the CPU."""

from __future__ import annotations

import functools
import io
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgewright.runtime.engines.base import Engine, Session, Settings
from edgewright.runtime.errors import require
from edgewright.runtime.files import new_file, new_folder

ov = require("openvino", "openvino")


@functools.lru_cache(maxsize=None)
def _core() -> Any:
    return ov.Core()


class Adapter(Engine):
    def __init__(self, graph: bytes, settings: Settings, cache: Path | None = None) -> None:
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "NUM_STREAMS": str(settings.streams),
            "INFERENCE_NUM_THREADS": str(settings.threads),
            # Left alone, OpenVINO computes float layers in bf16 on AMX, and in FP16 on Arm.
            "INFERENCE_PRECISION_HINT": "f32",
            # Pinning would change the affinity of the application's own thread.
            "ENABLE_CPU_PINNING": "NO",
        }
        compiled = cache / f"threads{settings.threads}-streams{settings.streams}.blob" if cache else None
        if compiled and compiled.exists():
            with suppress(RuntimeError):  # A damaged cache is built again.
                self._model = _core().import_model(compiled.read_bytes(), "CPU", config)
                return
        model = _core().read_model(graph)
        self._model = _core().compile_model(model, "CPU", config)
        if cache and compiled:
            with suppress(OSError):  # With nowhere to write, the engine still runs.
                if not cache.exists():
                    with new_folder(cache) as folder:
                        ov.save_model(model, str(folder / "model.xml"), compress_to_fp16=False)
                with new_file(compiled) as draft:
                    stream = io.BytesIO()
                    self._model.export_model(stream)
                    draft.write_bytes(stream.getbuffer())

    @staticmethod
    def version() -> str:
        return ov.get_version().split("-")[0]

    def session(self) -> Session:
        request = self._model.create_infer_request()
        outputs = {port.any_name: request.get_tensor(port).data for port in self._model.outputs}
        pixels = request.get_input_tensor().data
        pixels[:] = 0
        return Session(pixels, outputs, functools.partial(request.infer, share_outputs=True))

    def int8_layers(self) -> set[str]:
        names: set[str] = set()
        for op in self._model.get_runtime_model().get_ops():
            info = op.get_rt_info()
            if info["runtimePrecision"].astype(str).lower() in ("u8", "i8"):
                names.update(name.split("/")[0] for name in info["originalLayersNames"].astype(str).split(","))
        return names
