"""Real detectors' graphs, against NVIDIA's own parser and builder and against each JetPack's profile."""

import os
import re
from dataclasses import replace
from unittest import mock

import onnx
import pytest

from edgewright.export import Overrides
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.importers.source import Source
from edgewright.export.quantise.sensitivity import Sensitivity
from edgewright.export.targets.decoded import with_top
from edgewright.export.targets.lowering import lower
from edgewright.export.targets.profiles import TARGETS, VERSIONS
from edgewright.runtime.engines import Settings
from edgewright.runtime.engines.plan import Library
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent

MODELS = ["yolox_nano", "nanodet_m_320", "picodet_s_320", "fastestdet", "yolov5n_fp16", "ultraface_rfb_320"]


@pytest.fixture(scope="module", params=MODELS)
def made(request, shared):
    """The search is left out for time. It keeps at most 7% of the work in float."""
    reference, _ = Source(shared / f"models/{request.param}.onnx", Overrides(), []).reference(None, silent)
    faces = reference.spec.head.kind == "ssd"
    pictures = open_dataset(shared / "data" / ("faces" if faces else "coco/calib")).subset(range(3))
    candidates = OneGraphBuilder(reference, TARGETS["tensorrt"], pictures, [])
    with mock.patch("edgewright.export.quantise.search", return_value=[]):
        reduced = {precision: candidates.quantised(precision, 0, silent) for precision in ("int8", "fp16")}
    return candidates, reduced, Sensitivity(reference.pipeline("onnxruntime"), list(pictures.frames(2)))


@pytest.fixture(scope="module")
def rtx():
    if os.environ.get("CI"):
        return Library(__import__("tensorrt_rtx_bindings"))
    return Library(pytest.importorskip("tensorrt_rtx_bindings"))


def int8_share(log, work):
    """By the builder's own list of the layers that it made."""
    layers = [line for line in log.splitlines() if re.search(r"LayerType: (?!kgen).*?Inputs: \[[^}]*Int8", line)]
    return sum(work.get(name, 0) for name in set(re.findall(r"\[ONNX Layer: (.*?)\]", "".join(layers)))) / sum(
        work.values()
    )


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_tensorrt_builds_it(made, rtx, precision, caplog):
    candidates, reduced, _ = made
    model = candidates.lowered(reduced[precision].model)
    caplog.set_level("DEBUG", "edgewright.tensorrt")
    assert rtx.build(model.graph_for(model.input_shapes[0]).to_bytes(), Settings(precision=precision))
    share = int8_share(caplog.text, candidates.work)
    assert share >= 0.97 if precision == "int8" else share == 0


def test_each_jetpack_takes_it_and_gets_the_references_boxes(made):
    _, reduced, harm = made
    profiles = {t.tensorrt: t for name, versions in VERSIONS.items() if "jetson" in name for t in versions.values()}
    seen = set()
    for target in profiles.values():
        int8 = reduced["int8"].model if target.typed else reduced["int8"].rounded
        for model, limit in ((int8, 12), (reduced["fp16"].model, 1.5)):
            graph = lower(with_top(model.graph, model.spec), target)
            assert graph.opset <= target.opset and {node.op for node in graph.nodes} <= target.operators
            assert graph.inputs["image"][1] == ("float32" if target.tensorrt < (8, 5) else "uint8")
            integers = [x for x in graph.constants.values() if x.dtype == "int8" and x.ndim > 1]
            assert bool(integers) == (model is int8 and target.tensorrt >= (10, 0))
            if (data := graph.to_bytes()) not in seen:
                seen.add(data)
                onnx.checker.check_model(data, full_check=True)
                ended = replace(model, lowering=lambda *_, graph=graph: graph)
                assert harm(ended.pipeline("onnxruntime", Settings(unoptimised=True))) < limit
