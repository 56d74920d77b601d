"""What a bundle keeps from the one it replaces, what it holds of the user's, and its self-test."""

import hashlib
import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgewright import calib_data
from edgewright.calib_data import conveyor
from edgewright.compiler import files
from edgewright.compiler.program import Conv
from edgewright.export import convert
from edgewright.runtime import BundleError, Detector, EngineError, engines
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.device import Device
from edgewright.verify import build


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for name, seeds in (("calib", range(100, 112)), ("few", range(12)), ("more", range(24))):
        conveyor.write(folder / name, seeds)
    return folder


@pytest.fixture(scope="module", autouse=True)
def untimed():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgewright.verify.benchmark.engines.Benchmark.ranked", lambda _, choices: choices)
        patch.setattr("edgewright.verify.benchmark.engines.Benchmark.fps", lambda *_: 100.0)
        patch.setattr(Device, "bfloat16", False)
        yield


@pytest.fixture(scope="module")
def int8(scenes):
    report = convert(calib_data.MODEL, scenes / "int8", calib=scenes / "calib", data=scenes / "more", max_drop=10)
    assert (report.targets[0].precision, report.targets[0].verdict) == ("int8", "pass")
    return scenes / "int8"


@pytest.fixture
def elsewhere(int8, tmp_path):
    """The bundle as a device of another kind gets it."""
    return shutil.copytree(int8, tmp_path / "copy", ignore=shutil.ignore_patterns("verdicts", "engines"))


def test_converting_again_keeps_a_fail_and_the_records_of_other_devices(scenes, tmp_path, monkeypatch):
    def run(data):
        return convert(calib_data.MODEL, tmp_path / "out", data=scenes / data, precision="fp32").targets[0]

    first = run("few")
    record, other = Record(Bundle(tmp_path / "out")), Record(Bundle(tmp_path / "out"), "another-device")
    other.add(first)
    other.save()
    for choice in record.runnable(None):
        record.add(replace(record.result(choice), verdict="fail", drop=3.0, pictures=18, scenes=18, max_drop=1.0))
    record.save()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    again = run("few")
    assert (first.verdict, again.verdict) == ("pass", "fail") and "stands" in " ".join(again.reasons)
    with pytest.raises(BundleError, match="failed on this device"):
        Detector(tmp_path / "out")
    assert "overturns" in run("more").reasons[-1] and Detector(tmp_path / "out").verdict == "pass"
    assert [result.verdict for result in Record(Bundle(tmp_path / "out"), "another-device").results] == ["pass"]


def test_a_bundle_holds_no_picture(int8):
    for path in (path for path in int8.rglob("*") if path.is_file() and "engines" not in path.parts):
        assert path.suffix in (".json", ".onnx", ".program", ".npz", ".html") and b"base64" not in path.read_bytes()
    assert int8.with_name("int8-report.html").exists()


def spoil_graph(path, factor):
    model = onnx.load(path)
    tensor = [t for t in model.graph.initializer if t.data_type == onnx.TensorProto.INT8 and len(t.dims) == 4][2]
    tensor.CopyFrom(numpy_helper.from_array((numpy_helper.to_array(tensor) * factor).astype(np.int8), tensor.name))
    onnx.save(model, path)


def spoil_program(path, factor):
    program = files.from_bytes(path.read_bytes())
    stages = list(program.stages)
    index = [i for i, x in enumerate(stages) if isinstance(x.operation, Conv) and x.operation.weights.dtype == "int8"][
        2
    ]
    conv = stages[index].operation
    stages[index] = replace(stages[index], operation=replace(conv, weights=(conv.weights * factor).astype(np.int8)))
    path.write_bytes(files.to_bytes(replace(program, stages=tuple(stages))))


def spoil(folder, factor):
    """Scale one INT8 layer's weights for every engine, as a faulty kernel might, and keep the hashes right."""
    manifest = json.loads((folder / "bundle.json").read_text())
    for pattern, edit in (("cpu/int8*.onnx", spoil_graph), ("cpu/int8*.program", spoil_program)):
        for path in folder.glob(pattern):
            edit(path, factor)
            manifest["files"][f"cpu/{path.name}"] = hashlib.sha256(path.read_bytes()).hexdigest()
    (folder / "bundle.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(("factor", "precision"), [(1, "int8"), (0.7, "fp32"), (0, "fp32")])
def test_an_engine_that_does_not_match_the_self_test_gives_way_to_float(elsewhere, caplog, factor, precision):
    spoil(elsewhere, factor)
    detector = Detector(elsewhere)
    assert (detector.result.precision, detector.verdict) == (precision, "unverified")
    assert ("self-test" in caplog.text) == (precision == "fp32")
    frame, parts = conveyor.render(0)
    assert len(detector(frame)) == len(parts)
    assert build(elsewhere).targets[0].precision == precision


def test_an_engine_that_does_not_build_gives_way_to_float(elsewhere, monkeypatch):
    refused = {"int8"}

    def load(name, graph, settings, cache=None, real=engines.load):
        return real(name, b"refused" if settings.precision in refused else graph, settings)

    monkeypatch.setattr(engines, "load", load)
    assert Detector(elsewhere).result.precision == build(elsewhere).targets[0].precision == "fp32"
    refused.add("fp32")
    with pytest.raises(EngineError, match="no engine works on this device"):
        Detector(elsewhere)
