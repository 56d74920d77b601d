"""Runs a bundle on the device: `Detector(bundle)(frame)`. It works on Python 3.8, without onnx or torch."""

import logging

from edgewright.runtime.errors import (
    BundleError,
    ClosedError,
    EdgewrightError,
    EngineError,
    InputError,
    MissingExtraError,
    require,
)

require("cv2", "openvino")

from edgewright.runtime.detections import Detections  # noqa: E402
from edgewright.runtime.detector import Detector  # noqa: E402
from edgewright.runtime.streams import Seen, Status, Stream  # noqa: E402

# Without a handler, Python would print our warnings in an application that has not asked for any.
logging.getLogger("edgewright").addHandler(logging.NullHandler())

__all__ = [
    "BundleError",
    "ClosedError",
    "Detections",
    "Detector",
    "EdgewrightError",
    "EngineError",
    "InputError",
    "MissingExtraError",
    "Seen",
    "Status",
    "Stream",
]
