"""A config for DeepStream's nvinfer, and a graph that its stock parser for NMS plugins reads.

That parser takes rows of image, label, score and corners from 0 to 1, then their count. DeepStream does the NMS.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from edgewright.export.deploy.job import DeploymentFiles, Job, labels, script, trtexec
from edgewright.export.graph.core import Graph
from edgewright.export.graph.trace import Traced
from edgewright.export.targets.decoded import TOP_ROWS, all_rows, best_rows
from edgewright.export.targets.lowering import lower
from edgewright.runtime.inference.rows import ROWS
from edgewright.runtime.spec import Spec
from edgewright.verify.metrics.coco import SCORE_FLOOR, WORKING_SCORE

# No onnx-file: nvinfer would otherwise build a plan of its own, with other flags, if this one did not load.
_CONFIG = """\
[property]
gie-unique-id=1
model-engine-file=model.plan
labelfile-path=labels.txt
batch-size=1
network-type=0
num-detected-classes={classes}
net-scale-factor=1
model-color-format=1
maintain-aspect-ratio={keep:d}
symmetric-padding={centre:d}
scaling-filter=1
cluster-mode=2
parse-bbox-func-name=NvDsInferParseCustomNMSTLT
custom-lib-path=/opt/nvidia/deepstream/deepstream/lib/libnvds_infercustomparser.so

[class-attrs-all]
pre-cluster-threshold={score}
nms-iou-threshold={iou}
"""


def files(job: Job) -> DeploymentFiles:
    """The config, the labels, the graph, and the script that builds its plan."""
    target, spec = job.builder.target, job.model.spec
    width, height = job.model.input_shapes[0]
    # nvinfer pads with black, and has no area or cubic filter on every platform.
    spec = replace(spec, input=replace(spec.input, width=width, height=height, fill=0, interpolation="linear"))
    model = replace(job.model, spec=spec, shapes=(), lowering=lambda graph, _: lower(_for_parser(graph, spec), target))
    graph = model.graph_for(model.input_shapes[0])
    fit = spec.input.fit
    facts = {"keep": fit != "stretch", "centre": fit == "letterbox", "iou": spec.iou, "score": WORKING_SCORE}
    contents: dict[str, bytes | str] = {
        "build.sh": script(trtexec(target, job.precision, model.fp32_nodes, "model.onnx", "model.plan")),
        "config_infer.txt": _CONFIG.format(classes=len(spec.names), **facts),
        "labels.txt": labels(model),
        "model.onnx": graph.to_bytes(),
    }
    return DeploymentFiles(
        contents, job.simulate(replace(model, lowering=lambda *_: _as_parsed(graph, spec)), job.precision)
    )


def _for_parser(source: Graph, spec: Spec) -> Graph:
    """The graph with the input that nvinfer feeds and the two outputs that the parser reads."""
    graph = source.copy()
    given = spec.input
    rows = all_rows(graph, spec)
    count = min(len(rows), TOP_ROWS)
    top = best_rows(rows, graph.constant([count], np.int64))
    top.shape = (1, count, 6)
    xyxy = np.minimum(np.maximum(top[:, :, :4] / np.array([given.width, given.height] * 2), 0), 1)
    score = top[:, :, 4:5]
    joined: Any = np.concatenate((score * 0, top[:, :, 5:], score, xyxy), 2)
    # The parser goes by position, and TensorRT 8 orders outputs as they are computed. So the count follows the rows.
    joined.reshape(1, 1, count, 7).named("NMS")
    passing = Traced(graph, "NMS", (1, 1, count, 7))[:, :, :, 2:3].apply("Greater", graph.constant(SCORE_FLOOR))
    passing.dtype = np.bool_
    total = passing.astype(np.float32).sum(2, True).astype(np.int32)
    graph.outputs = ["NMS", total.named("NMS_1")]
    # nvinfer feeds planes of floats, which is what the graph's first two nodes would make.
    consumers = graph.consumers()
    (cast,) = consumers[graph.input]
    (transpose,) = consumers[cast.output]
    graph.redirect(transpose.output, cast.output)
    graph.inputs = {graph.input: ((1, 3, given.height, given.width), np.dtype(np.float32))}
    return graph.tidy()


def _as_parsed(source: Graph, spec: Spec) -> Graph:
    """What the parser makes of the outputs, for the runtime to judge."""
    graph = source.copy()
    given = spec.input
    found = Traced(graph, "NMS", graph.shapes()["NMS"]).reshape(1, -1, 7)
    xyxy = found[:, :, 3:] * np.array([given.width, given.height] * 2)
    rows: Any = np.concatenate((xyxy, found[:, :, 2:3], found[:, :, 1:2]), 2)
    graph.outputs = [rows.named(ROWS)]
    return graph.tidy()
