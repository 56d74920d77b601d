"""A graph for the DLA of Xavier and Orin, which takes no Q/DQ nodes but a calibration cache of every tensor's scale."""

from __future__ import annotations

import struct
from dataclasses import replace

import numpy as np

from edgewright.export.deploy.job import DeploymentFiles, Job, script, trtexec
from edgewright.export.graph.core import Graph
from edgewright.export.graph.half import peaks
from edgewright.export.model.one_graph import Model

LAST_RELEASE = (10, 7)
"""The last TensorRT that can build for a DLA."""


def files(job: Job) -> DeploymentFiles:
    """The graph and its build script: in INT8 if that passes in simulation, and otherwise in FP16."""
    half = job.candidates["fp16"].model
    reasons = []
    if "int8" in job.candidates and (quantised := job.candidates["int8"].rounded):
        int8 = _int8_files(job, replace(quantised, fp32_nodes=half.fp32_nodes))
        if int8.result.verdict in ("pass", "unverified"):
            return int8
        reasons.append(f"INT8 is left out, since with every tensor rounded, as on a DLA, {int8.result.reasons[0]}")
    model = job.builder.lowered(half)
    result = job.simulate(model, "fp16")
    return DeploymentFiles(_graph_and_script(job, model, "fp16"), replace(result, reasons=[*result.reasons, *reasons]))


def _int8_files(job: Job, quantised: Model) -> DeploymentFiles:
    """A tensor keeps the quantiser's scale if it has one. Any other gets the scale of its peak."""
    graph, scales = _without_qdq(quantised.graph)
    measured = peaks(graph, job.builder.inputs(quantised))
    scales = {name: scales.get(name, max(float(peak), 1e-6) / 127) for name, peak in measured.items()}
    model = job.builder.lowered(replace(quantised, graph=graph))
    result = job.simulate(replace(model, graph=_rounded_everywhere(graph, scales)), "int8")
    cache = _calibration_cache(job.builder.target.tensorrt, scales)
    return DeploymentFiles({**_graph_and_script(job, model, "int8"), "calibration.cache": cache}, result)


def _calibration_cache(tensorrt: tuple[int, ...], scales: dict[str, float]) -> str:
    major, minor = tensorrt
    # TensorRT 8.5 numbers itself 8500, and 10.3 numbers itself 100300.
    version = f"{major}{minor:02}00" if major >= 10 else f"{major}{minor}00"
    lines = [f"TRT-{version}-EntropyCalibration2"]
    lines += [f"{name}: {struct.pack('>f', scale).hex()}" for name, scale in scales.items()]
    return "\n".join([*lines, ""])


def _graph_and_script(job: Job, model: Model, precision: str) -> dict[str, bytes | str]:
    build = trtexec(job.builder.target, precision, model.fp32_nodes, "model.onnx", "model.plan", dla=True)
    if precision == "int8":
        build += " --calib=calibration.cache"
    return {"build.sh": script(build), "model.onnx": model.graph_for(model.input_shapes[0]).to_bytes()}


def _without_qdq(source: Graph) -> tuple[Graph, dict[str, float]]:
    """The float graph with the rounded weights, and the scale of each tensor that had a Q."""
    graph = source.copy()
    scales = {}
    producers = graph.producers()
    for node in [node for node in graph.nodes if node.op == "DequantizeLinear"]:
        codes, scale = graph.constants.get(node.inputs[0]), graph.constants[node.inputs[1]]
        if codes is None:
            value = producers[node.inputs[0]].inputs[0]
            scales[value] = float(scale)
        else:
            value = graph.constant(codes * scale.reshape(-1, 1, 1, 1))
        graph.redirect(node.output, value)
    return graph.tidy(), scales


def _rounded_everywhere(source: Graph, scales: dict[str, float]) -> Graph:
    """The worst that the DLA may do: round every tensor, except between a convolution and its ReLU."""
    graph = source.copy()
    consumers = graph.consumers()
    for name, scale in scales.items():
        if [node.op for node in consumers[name]] not in ([], ["Relu"]):
            parameters = [graph.constant(scale), graph.constant(0, np.int8)]
            value = graph.add("DequantizeLinear", [graph.add("QuantizeLinear", [name, *parameters]), *parameters])
            for node in consumers[name]:
                node.inputs = [value if old == name else old for old in node.inputs]
    return graph.tidy()
