"""Targets that run on a CPU."""

from edgewright.export.quantise import scheme
from edgewright.export.targets.target import Target

_BOTH = ("openvino", "onnxruntime")

TARGETS = (
    Target("cpu", "This machine, with its fastest engine", _BOTH, scheme.OPENVINO, native=True),
    Target("openvino", "This machine, with OpenVINO", ("openvino",), scheme.OPENVINO),
    Target("onnxruntime", "This machine, with ONNX Runtime", ("onnxruntime",), scheme.ONNXRUNTIME),
    Target("standalone", "One graph from picture to boxes", _BOTH, scheme.PORTABLE, outputs="final"),
    Target("arm-cpu", "A Raspberry Pi or the like", ("onnxruntime", "openvino"), scheme.ONNXRUNTIME, machine="aarch64"),
)
