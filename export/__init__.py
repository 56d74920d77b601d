"""From a model file to a bundle. Runs on a workstation, with the `export` extra."""

import sys

from edgewright.runtime.errors import MissingExtraError, require

if sys.version_info < (3, 10):
    raise MissingExtraError("converting needs Python 3.10 or newer; convert on a workstation and copy the bundle here")

# In this order, so that nothing imports ONNX Runtime before its telemetry is off.
for _module in ("onnxruntime", "onnx"):
    require(_module, "export")

from edgewright.export.comparing import compare  # noqa: E402
from edgewright.export.conversion import convert  # noqa: E402
from edgewright.export.custom_model import DECODED, describe  # noqa: E402
from edgewright.export.evaluation import evaluate_model  # noqa: E402
from edgewright.export.external import verify_engine  # noqa: E402
from edgewright.export.importers.conventions import Overrides  # noqa: E402

__all__ = ["DECODED", "Overrides", "compare", "convert", "describe", "evaluate_model", "verify_engine"]
