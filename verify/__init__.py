"""Proving accuracy and speed on a device. Needs neither torch nor onnx."""

from edgewright.verify.benchmark.timing import Timing, bench
from edgewright.verify.devices import verdicts
from edgewright.verify.evaluation import evaluate
from edgewright.verify.external.verdict import verify_engine
from edgewright.verify.metrics.scores import Scores
from edgewright.verify.outcome import Report
from edgewright.verify.verification import build, verify

__all__ = ["Report", "Scores", "Timing", "bench", "build", "evaluate", "verdicts", "verify", "verify_engine"]
