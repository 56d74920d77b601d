"""Proving accuracy and speed on a device. Needs neither torch nor onnx."""

from edgewright.verify.evaluation import Scores, evaluate
from edgewright.verify.judging import Report, verify
from edgewright.verify.timing import Timing, bench

__all__ = ["Report", "Scores", "Timing", "bench", "evaluate", "verify"]
