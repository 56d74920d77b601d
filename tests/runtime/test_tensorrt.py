"""The code that drives a GPU, against stand-ins. `format2` is a toy for two TensorRT releases, with pictures."""

import gc
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import nvidia
import pytest
from click.testing import CliRunner

from edgewright.cli import command
from edgewright.runtime import Detector, EngineError, InputError, MissingExtraError, engines, jetson
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.engines import Settings, cuda
from edgewright.runtime.io.media import read_picture
from edgewright.verify import bench, build, verdicts, verify


@pytest.fixture
def toy(tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name("format2"), tmp_path / "toy"))


@pytest.fixture
def frames(toy):
    return [read_picture(path) for path in sorted(toy.glob("reference/pictures/*"))]


@pytest.fixture
def install(monkeypatch):
    """Makes this machine one with a GPU, TensorRT and no other engine."""

    def make(*version, **rest):
        monkeypatch.setattr(engines, "installed", lambda name: name == "tensorrt" and not engines.missing(name))
        return nvidia.install(monkeypatch, *version, **rest)

    yield make
    nvidia.forget()


def assert_reference_scores(toy, frames):
    bundle = Bundle(toy)
    reference, detector = (
        bundle.pipeline(bundle.manifest.reference, "onnxruntime", Settings()),
        Detector(toy, score=0.1),
    )
    for frame in frames:
        assert detector(frame).scores[:5] == pytest.approx(reference(frame, 0.1).scores[:5], abs=0.02)


@pytest.mark.parametrize(
    ("version", "target"), [("8.5.2.2", "tensorrt:8.5"), ("10.3.0", "tensorrt"), ("11.1.0", "tensorrt")]
)
def test_each_release_is_verified_on_the_pictures_that_the_bundle_carries(install, toy, frames, version, target):
    trt, driver = install(version)
    report = verify(toy)
    (result,) = report.targets
    assert (result.name, result.engine, result.verdict, result.pictures) == (target, "tensorrt", "pass", len(frames))
    assert trt.loads == len(trt.built) == 3
    assert any("made for TensorRT 10" in note for note in report.notes) == (target != "tensorrt")
    assert result.facts == {"gpu": "Orin", "compute capability": "8.7", "CUDA": "12.6", "TensorRT": version}
    flags = sorted(sorted(config.flags - {"PREFER_PRECISION_CONSTRAINTS"}) for config in trt.built)
    assert flags == ([[], ["FP16"], ["FP16", "INT8"]] if target != "tensorrt" else [[], [], []])
    assert all(config.pinned == ["fp32.mul~2"] * bool(config.flags) for config in trt.built)
    assert [config.timings.data for config in trt.built] == [b"", b".", b".."]
    detector = Detector(toy)
    assert (detector.verdict, bench(toy, seconds=0.01).engine) == ("pass", "tensorrt")
    assert_reference_scores(toy, frames)
    assert (len(trt.built), driver.depth) == (3, 0) and driver.launches > len(frames)


def test_int8_that_is_broken_on_the_device_loses_to_fp16(install, toy, monkeypatch):
    def spoil(outputs, graph):
        for rows in outputs.values():
            rows[..., 4] *= 0.5 if b"QuantizeLinear" in graph else 1

    install(spoil=spoil)
    monkeypatch.setattr("edgewright.verify.benchmark.engines.Benchmark.ranked", lambda _, choices: choices)
    report = verify(toy)
    assert [(r.precision, r.verdict) for r in report.rejected + report.targets] == [("int8", "fail"), ("fp16", "pass")]
    assert Detector(toy).result.precision == "fp16"


@pytest.mark.parametrize("other", [{"version": "10.4.0"}, {"name": "Thor"}])
def test_a_plan_of_another_version_or_gpu_is_never_loaded(install, toy, frames, other):
    install()
    verify(toy)
    trt, _ = install(**other)
    detector = Detector(toy, score=0.1)
    assert len(detector(frames[0])) and (len(trt.built), detector.verdict) == (1, "unverified")


def test_a_damaged_plan_is_built_again(install, toy, frames):
    trt, _ = install()
    before = Detector(toy, score=0.1)(frames[0])
    (path,) = toy.glob("engines/*/*/model.plan")
    path.write_bytes(path.read_bytes()[:-9] + b"damaged!!")
    assert np.array_equal(Detector(toy, score=0.1)(frames[0]).xyxy, before.xyxy) and len(trt.built) == 2


@pytest.mark.parametrize("capturable", [True, False])
def test_threads_get_their_own_boxes_and_all_memory_goes_back(install, toy, frames, capturable):
    _, driver = install(capturable=capturable)
    detector = Detector(toy)
    expected = [detector(frame).xyxy for frame in frames]
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(a.xyxy, b) for a, b in zip(pool.map(detector, frames * 3), expected * 3))
    assert bool(driver.launches) == capturable
    del detector
    gc.collect()
    assert not (driver.pinned or driver.device or driver.queues or driver.graphs)


def test_only_the_top_rows_are_copied_unless_a_frame_overflows_them(install, toy, frames):
    _, driver = install()
    bundle = Bundle(toy)
    variant = next(v for v in bundle.manifest.variants if (v.target, v.precision) == ("tensorrt", "fp32"))
    pipeline = bundle.pipeline(variant, "tensorrt", Settings())
    reference = bundle.pipeline(bundle.manifest.reference, "onnxruntime", Settings())
    assert len(pipeline(frames[0], 0.0, 1.0)) == len(reference(frames[0], 0.0, 1.0)) > 1000
    driver.downloaded, score = 0, float(reference(frames[0], 0.0, 1.0).scores[50:52].mean())
    assert len(pipeline(frames[0], score, 1.0)) == 51
    assert driver.downloaded == 24_000


def test_the_engines_own_account_of_int8(install, toy):
    trt, _ = install()
    bundle = Bundle(toy)
    trt.layers = [
        {"Name": "w + dq + a + PWN(relu) || b", "Inputs": [{"Format/Datatype": "Thirty-two wide channel Int8 format"}]},
        {"Name": "__myl_0", "Metadata": "[ONNX Layer: c]\x1f[ONNX Layer: d]", "Inputs": [{"Datatype": "Int8"}]},
        {"Name": "e", "Inputs": [{"Name": "int8", "Format/Datatype": "Half"}], "Outputs": [{"Datatype": "Int8"}]},
    ]
    engine = bundle.pipeline(bundle.manifest.variants[0], "tensorrt", Settings()).engine(0)
    assert engine.int8_layers() & set("abcde") == set("abcd")


def test_a_refused_build_gives_tensorrts_reason(install, toy, frames):
    install()[0].refuse = b"Conv"
    with pytest.raises(EngineError, match="no tactic"):
        Detector(toy, score=0.1)(frames[0])


def test_a_precision_that_does_not_build_gives_way_to_the_next(install, toy):
    install()[0].refuse = b"QuantizeLinear"
    report = verify(toy)
    assert report.targets[0].verdict == "pass" and "no tactic" in report.rejected[0].reasons[0]
    assert Detector(toy).result.precision != "int8"


def test_tensorrt_8_refuses_graphs_for_10(install, toy):
    install("8.6.2")
    with pytest.raises(MissingExtraError, match="made for TensorRT 10"):
        Detector(toy, target="tensorrt")


def test_merging_keeps_the_choice_that_passed(install, toy, tmp_path):
    install()
    chosen = verify(toy).targets[0]
    record = Record(Bundle(shutil.copytree(toy, tmp_path / "copy")))
    record.results.insert(0, replace(chosen, identity="another", verdict="inconclusive"))
    record.save()
    assert [(r.identity, r.verdict) for r in verdicts(toy, tmp_path / "copy")] == [(chosen.identity, "pass")]


def test_new_pictures_name_the_engine_that_the_reference_needs(install, toy, tmp_path):
    install()
    with pytest.raises(MissingExtraError, match="pip install onnxruntime"):
        verify(toy, shutil.copytree(toy / "reference/pictures", tmp_path / "new"))


@pytest.mark.parametrize("words", [["build"], ["verify"], ["bench"], ["detect", "x.jpg"]])
@pytest.mark.parametrize("lack", ["system-site-packages", "NVIDIA's driver", "older than 8.5"])
def test_each_command_says_what_is_missing(install, toy, monkeypatch, words, lack):
    install("8.2.1")
    if lack == "system-site-packages":
        monkeypatch.setitem(engines.KINDS, "tensorrt", engines.KINDS["tensorrt"]._replace(packages=("no_such",)))
    elif lack == "NVIDIA's driver":
        monkeypatch.setattr(cuda, "_driver", lambda: cuda.ctypes.CDLL("libnothing.so"))
    result = CliRunner().invoke(command, [words[0], str(toy), *words[1:]])
    assert result.exit_code == 2 and lack in result.output


def test_a_jetson_tells_its_power_and_verdicts_merge(install, toy, tmp_path, monkeypatch):
    rail = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1"
    files = {
        "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1",
        "etc/nvpmodel.conf": "# < POWER_MODEL ID=id_num NAME=mode_name >\n< POWER_MODEL ID=1 NAME=7W >",
        "var/lib/nvpmodel/status": "pmode:0001",
        "sys/class/thermal/thermal_zone0/temp": "51250\n",
        "sys/class/thermal/thermal_zone1/temp": "-256000\n",
        **{f"{rail}/{name}": text for name, text in (("in1_label", "VDD_IN"), ("in1_input", "5000"))},
        **{f"{rail}/{name}": text for name, text in (("in2_label", "VDD_SOC"), ("curr1_input", "1240"))},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    install(name="RTX A2000")
    build(toy)
    copy = shutil.copytree(toy, tmp_path / "from the jetson")
    monkeypatch.setattr(jetson, "ROOT", tmp_path)
    install()
    facts = verify(copy).targets[0].facts
    assert [facts[key] for key in ("Jetson Linux", "power mode", "watts", "temperature")] == [
        "36.4.3",
        "7W",
        "6.2",
        "51 C",
    ]
    merged = verdicts(toy, copy)
    assert sorted((r.facts["gpu"], r.verdict) for r in merged) == [("Orin", "pass"), ("RTX A2000", "unverified")]
    assert "Jetson Orin Nano" in CliRunner().invoke(command, ["verdicts", str(toy)]).output
    assert len(json.loads(CliRunner().invoke(command, ["verdicts", str(toy), "--json"]).output)["results"]) == 2
    with pytest.raises(InputError, match="not a copy"):
        verdicts(toy, Path(__file__).with_name("format1"))


@pytest.mark.gpu
def test_on_a_real_gpu(toy, frames):
    if reason := engines.missing("tensorrt"):
        pytest.skip(reason)
    (result,) = verify(toy).targets
    assert (result.engine, result.verdict) == ("tensorrt", "pass")
    assert_reference_scores(toy, frames)
    bundle = Bundle(toy)
    int8 = next(v for v in bundle.manifest.variants if (v.target, v.precision) == (result.name, "int8"))
    assert bundle.pipeline(int8, "tensorrt", Settings()).engine(0).int8_layers() & int8.work.keys()
