"""Opening an ONNX file, an OpenVINO IR or a TensorRT plan just as it is."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Mapping

import numpy as np

from edgewright.runtime import engines
from edgewright.runtime.device import cores, this_device
from edgewright.runtime.errors import EdgewrightError, InputError, MissingExtraError, gist, require
from edgewright.verify.external.plan import Plan
from edgewright.verify.external.ports import ExternalEngine, Port, Run

MAX_BYTES = 2**31
# The protobuf bytes of a Cast node's attribute `to`, set to FLOAT16.
_CAST_TO_HALF = b"\n\x02to\x18\n"
_PLANS = (".engine", ".plan", ".trt")


def engine_file(path: Path) -> Path:
    """The engine's own file, checked for its suffix and size. `path` may be a folder, as Ultralytics exports an IR."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    found = sorted(path.glob("[!.]*.xml")) if path.is_dir() else [path]
    if len(found) != 1:
        raise InputError(f"{path}: holds {len(found)} OpenVINO .xml files; give the engine's own file")
    if found[0].suffix.lower() not in (".onnx", ".xml", *_PLANS):
        raise InputError(f"{path}: not an engine: give .onnx, OpenVINO's .xml, or TensorRT's {', '.join(_PLANS)}")
    if found[0].stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of 2 GiB")
    return found[0]


def open_engine(file: Path, runtime: str | None = None) -> ExternalEngine:
    """Load an engine in the runtime that its suffix calls for. Only an ONNX file has a choice of `runtime`."""
    suits = {".onnx": ("onnxruntime", "openvino"), ".xml": ("openvino",)}.get(file.suffix.lower(), ("tensorrt",))
    if runtime not in (None, *suits):
        raise InputError(f"{file}: runs in {' or '.join(suits)}, not in {runtime}")
    runtime = runtime or next(filter(engines.installed, suits), suits[0])
    if lack := engines.missing(runtime):
        raise MissingExtraError(f"{file}: cannot run here: {lack}")
    kinds: dict[str, Callable[[Path], ExternalEngine]] = {"onnxruntime": _Onnx, "openvino": _OpenVino, "tensorrt": Plan}
    try:
        return kinds[runtime](file)
    except Exception as error:  # The engines' own error types share no narrower base.
        cause = error if isinstance(error, EdgewrightError) else gist(error)
        raise InputError(f"{file}: {runtime} cannot load it ({cause})") from None


class _Onnx(ExternalEngine):
    runtime = "onnxruntime"

    def __init__(self, file: Path) -> None:
        ort = require("onnxruntime", "onnxruntime")
        options = ort.SessionOptions()
        options.intra_op_num_threads = cores()
        options.log_severity_level = 4
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = ort.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
        self.inputs = [
            Port(
                port.name,
                tuple(max(side, 0) if isinstance(side, int) else 0 for side in port.shape),
                np.dtype("float32" if port.type == "tensor(float)" else port.type[len("tensor(") : -1]),
            )
            for port in self._session.get_inputs()
        ]
        # A device has no onnx package, but a node's type and attributes stand plainly in the file.
        data = file.read_bytes()
        if b"uantizeLinear" in data:  # Both QuantizeLinear and DequantizeLinear end so.
            self.precision = "int8"
        elif self.inputs[0].dtype == np.float16 or _CAST_TO_HALF in data:
            self.precision = "fp16"
        else:
            self.precision = "fp32"

    def start(self, feeds: Mapping[str, np.ndarray]) -> Run:
        names = [port.name for port in self._session.get_outputs()]
        return lambda: dict(zip(names, self._session.run(names, feeds)))


class _OpenVino(ExternalEngine):
    runtime = "openvino"

    def __init__(self, file: Path) -> None:
        core = require("openvino", "openvino").Core()
        model = core.read_model(str(file))
        # The precision is left to OpenVINO, as it will be in the user's application.
        config = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": "NO"}
        if this_device().limited:
            # It would still choose bfloat16, and then find no kernels for it.
            config["INFERENCE_PRECISION_HINT"] = "f32"
        self._model = core.compile_model(model, "CPU", config)
        self.inputs = [
            Port(
                min(port.get_names(), default=str(index)),
                tuple(side.get_length() if side.is_static else 0 for side in port.get_partial_shape()),
                np.dtype(port.get_element_type().to_dtype()),
            )
            for index, port in enumerate(model.inputs)
        ]
        kinds = {kind for op in model.get_ops() for kind in self._kinds(op)}
        if "FakeQuantize" in kinds:
            self.precision = "int8"
        elif "f16" in kinds:
            self.precision = "fp16"
        else:
            self.precision = "fp32"

    @staticmethod
    def _kinds(op: Any) -> list[str]:
        """The names of an operation's type and of its outputs' element types."""
        return [op.get_type_name(), *(port.get_element_type().get_type_name() for port in op.outputs())]

    def start(self, feeds: Mapping[str, np.ndarray]) -> Run:
        request = self._model.create_infer_request()
        arrays = [feeds[port.name] for port in self.inputs]
        names = [min(port.get_names(), default=str(index)) for index, port in enumerate(self._model.outputs)]
        return lambda: dict(zip(names, request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()))

    def facts(self) -> dict[str, str]:
        return {"float layers are computed in": self._model.get_property("INFERENCE_PRECISION_HINT").get_type_name()}
