import configparser
import re
import shlex
import struct
import subprocess
from unittest import mock

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from edgewright.export import Overrides, convert
from edgewright.export.deploy.job import trtexec
from edgewright.export.targets.profiles import find_target
from edgewright.runtime import Detector, InputError
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.io.media import read_picture
from edgewright.verify.datasets.classes import COCO_NAMES
from edgewright.verify.metrics.coco import Evaluation, iou
from edgewright.verify.reference import embedded

FOLDER = "jetson-orin-5.1"
BEAR = np.array([[1.4, 68.8, 586.0, 632.4]])


@pytest.fixture(scope="module")
def handed(shared, calib, val, tmp_path_factory):
    folder = tmp_path_factory.mktemp("handed") / "it's a bundle"
    names = Overrides("bgr", [0], [255], "stretch", names=[*COCO_NAMES[:-1], "tooth\nbrush"])
    options = {"targets": ["jetson-orin:5.1", "standalone"], "handovers": ["triton", "deepstream", "dla"]}
    with mock.patch("edgewright.export.quantise.search", return_value=[]), mock.patch(
        "edgewright.export.calibration.pictures.MAX_CALIBRATION", 16
    ):
        report = convert(
            shared / "models/fastestdet.onnx",
            folder,
            calib=calib,
            data=val,
            max_drop=9,
            carry=True,
            overrides=names,
            **options,
        )
    return folder, report


def test_every_graph_that_is_handed_over_is_judged_and_unverified(handed):
    folder, report = handed
    results = [report.targets[0], *report.also]
    kinds = ["tensorrt int8", "tensorrt fp16", "tensorrt fp32", "triton int8", "deepstream int8", "dla int8"]
    assert [f"{r.engine} {r.precision}" for r in results] == kinds
    assert {(r.verdict, r.reasons[0], r.fps) for r in results} == {
        ("unverified", "simulated in ONNX Runtime: pass", None)
    }
    judged = {path for result in results for path in result.graphs}
    assert judged == {path.relative_to(folder).as_posix() for path in (folder / FOLDER).rglob("*.onnx")}
    assert abs(results[2].drop) < 0.01


def test_the_scripts_run_trtexec_on_files_that_are_there(handed, tmp_path):
    (tmp_path / "trtexec").write_text('#!/bin/sh\ntest -f "${1#*=}" && test -d "$(dirname "${2#*=}")" && echo "$@"')
    (tmp_path / "trtexec").chmod(0o755)
    for script in (handed[0] / FOLDER).glob("*/build.sh"):
        line = subprocess.check_output(["sh", script], env={"PATH": f"{tmp_path}:/bin:/usr/bin"}, text=True)
        assert {"--int8", "--fp16"} <= set(line.split())
    hostile = "a $(b); 'c'"
    assert shlex.split(trtexec(find_target("jetson-xavier"), "fp16", (hostile,), "x", "y"))[-1].endswith(
        f"={hostile}:fp32"
    )
    assert trtexec(find_target("tensorrt:11"), "int8", (), "x", "y") == "trtexec --onnx=x --saveEngine=y"


def test_triton_is_told_the_graphs_own_ports(handed):
    folder = handed[0] / FOLDER / "triton/detector"
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    ports = [(port.name, str(port.shape)) for port in (*session.get_inputs(), *session.get_outputs())]
    assert re.findall(r'name: "(\w+)" data_type: \w+ dims: (.*) }', (folder / "config.pbtxt").read_text()) == ports
    assert (folder / "labels.txt").read_text().splitlines()[79:] == ["tooth brush"]


def test_deepstreams_parser_would_find_the_bear(handed, picture):
    folder, config = handed[0] / FOLDER / "deepstream", configparser.ConfigParser()
    config.read(folder / "config_infer.txt")
    settings = config["property"]
    assert (settings["num-detected-classes"], settings["maintain-aspect-ratio"]) == ("80", "0")
    frame, swap = read_picture(picture), settings["model-color-format"] == "0"
    blob = cv2.dnn.blobFromImage(frame, settings.getfloat("net-scale-factor"), (352, 352), swapRB=swap)
    rows, count = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"image": blob})
    assert [node.name for node in onnx.load(folder / "model.onnx").graph.node if "NMS" in node.name] == ["NMS", "NMS_1"]
    assert count.dtype == np.int32 and count.item() == (rows[..., 2] > 0.01).sum() > 0
    _, label, _, *box = rows[0, 0, 0]
    assert COCO_NAMES[int(label)] == "bear" and iou(np.array([box]) * (frame.shape[1::-1] * 2), BEAR) > 0.8


def test_the_dla_has_a_scale_for_every_convolutions_input(handed):
    folder = handed[0] / FOLDER / "dla"
    header, *lines = (folder / "calibration.cache").read_text().splitlines()
    scales = {name: struct.unpack(">f", bytes.fromhex(code))[0] for name, code in (x.rsplit(": ", 1) for x in lines)}
    nodes = onnx.load(folder / "model.onnx").graph.node
    assert header == "TRT-8500-EntropyCalibration2" and not any("Linear" in node.op_type for node in nodes)
    assert {scales[node.input[0]] for node in nodes if node.op_type == "Conv"} == {1 / 16}


def test_the_standalone_graph_needs_none_of_our_code(handed, picture):
    import openvino

    folder, report = handed
    assert report.targets[1].verdict == "pass" and Detector(folder).result.name == "standalone"
    path, frame = folder / report.targets[1].graphs[0], read_picture(picture)[None]
    engines = onnxruntime.InferenceSession(path), openvino.compile_model(str(path), "CPU")
    for run in (lambda pixels: engines[0].run(None, {"image": pixels})[0], lambda pixels: engines[1](pixels)[0]):
        best = run(frame)[0]
        assert COCO_NAMES[int(best[5])] == "bear" and iou(best[None, :4], BEAR) > 0.8
        assert run(np.zeros((1, 1, 900, 3), np.uint8)).shape[1] == 6


def test_an_embedded_dataset_keeps_its_labels(handed):
    dataset, expected = embedded.load(Bundle(handed[0]))
    score = Evaluation(expected, [picture.truth for picture in dataset]).precision().mean()
    assert len(dataset) == 40 and score == pytest.approx(handed[1].targets[0].reference_map, abs=3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"handovers": ["triton"]}, "needs a TensorRT target"),
        ({"handovers": ["dla"], "targets": ["jetson-orin:7.2"], "calib": "."}, "up to JetPack 6.2"),
        ({"targets": ["jetson-nano"], "precision": "int8", "calib": "."}, "no fast INT8"),
        ({"carry": True}, "needs pictures"),
    ],
)
def test_impossible_requests_are_refused_at_once(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        convert("unread.onnx", tmp_path / "out", **options)
