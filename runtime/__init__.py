"""What stays on the device: `Detector(bundle)(frame)`."""

from edgewright.runtime.errors import BundleError, EdgewrightError, EngineError, InputError, MissingExtraError, require

require("cv2", "openvino")

from edgewright.runtime.detections import Detections  # noqa: E402
from edgewright.runtime.detector import Detector  # noqa: E402

__all__ = ["BundleError", "Detections", "Detector", "EdgewrightError", "EngineError", "InputError", "MissingExtraError"]
