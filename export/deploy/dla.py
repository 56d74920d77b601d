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


def files(job: Job) -> DeploymentFiles:
    """In INT8 if that passes in simulation, and otherwise in FP16."""
    candidates, half, refused = job.candidates, job.made["fp16"].model, []
    if "int8" in job.made and (rounded := job.made["int8"].rounded):
        graph, scales = _without_pairs(rounded.graph)
        measured = peaks(graph, candidates.inputs(rounded))
        scales = {name: scales.get(name, max(float(peak), 1e-6) / 127) for name, peak in measured.items()}
        model = candidates.lowered(replace(rounded, graph=graph, exact=half.exact))
        result = job.simulate(replace(model, graph=_rounded_everywhere(graph, scales)), "int8")
        if result.verdict in ("pass", "unverified"):
            major, minor = candidates.target.tensorrt
            lines = [f"TRT-{major}{minor:0{1 + (major > 9)}}00-EntropyCalibration2"]
            lines += [f"{name}: {struct.pack('>f', scale).hex()}" for name, scale in scales.items()]
            contents = _parcel(job, model, "int8")
            return DeploymentFiles({**contents, "calibration.cache": "\n".join([*lines, ""])}, result)
        refused = [f"INT8 is left out, since with every tensor rounded, as on a DLA, {result.reasons[0]}"]
    model = candidates.lowered(half)
    result = job.simulate(model, "fp16")
    return DeploymentFiles(_parcel(job, model, "fp16"), replace(result, reasons=[*result.reasons, *refused]))


def _parcel(job: Job, model: Model, precision: str) -> dict[str, bytes | str]:
    build = trtexec(job.candidates.target, precision, model.exact, "model.onnx", "model.plan", dla=True)
    build += " --calib=calibration.cache" * (precision == "int8")
    return {"build.sh": script(build), "model.onnx": model.graph_for(model.windows[0]).to_bytes()}


def _without_pairs(source: Graph) -> tuple[Graph, dict[str, float]]:
    """The float graph with the rounded weights, and the scale of each tensor that had a Q."""
    graph, scales = source.copy(), {}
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
