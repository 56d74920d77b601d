"""Intel's accelerators."""

from edgewright.export.quantise import scheme
from edgewright.export.targets.target import PRECISIONS, Target

TARGETS = (
    Target("intel-gpu", "An Intel GPU, with OpenVINO", ("openvino-gpu",), scheme.SYMMETRIC, PRECISIONS),
    Target("intel-npu", "An Intel NPU, with OpenVINO", ("openvino-npu",), scheme.SYMMETRIC, PRECISIONS),
)
