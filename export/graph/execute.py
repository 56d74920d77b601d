"""Running a graph unoptimised, node by node, for checks and statistics; and folding its constants."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Callable

import numpy as np
import onnx

from edgewright.export.graph.core import Graph
from edgewright.runtime.errors import require

ort = require("onnxruntime", "export")

Tensors = dict[str, np.ndarray]


def unoptimised(graph: Graph) -> Callable[[Tensors], Tensors]:
    """A function from inputs to outputs that fuses nothing, so Q/DQ nodes do just what the standard says."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # NumPy works between runs and needs the cores; an arena would keep each session's peak memory.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    session = ort.InferenceSession(graph.to_bytes(), options, providers=["CPUExecutionProvider"])
    return lambda inputs: dict(zip(graph.outputs, session.run(graph.outputs, inputs)))


def folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with its constants, shapes and batch norms folded. It stays standard ONNX."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
