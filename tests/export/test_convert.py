import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgewright.export import convert
from edgewright.export.candidates import one_graph
from edgewright.runtime import BundleError, Detector, InputError, engines
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.device import Device, this_device
from edgewright.verify import verify
from edgewright.verify.metrics.coco import iou

HAS_BFLOAT16 = this_device().bfloat16


@pytest.fixture
def model(shared, monkeypatch):
    """With less of the work that `converted` does in full: no check of the input, no timing, and one more shape."""
    monkeypatch.setattr("edgewright.export.importers.preprocessing.search.guess_spec", lambda _, spec, *__: spec)
    monkeypatch.setattr("edgewright.export.calibration.pictures.MAX_CALIBRATION", 8)
    monkeypatch.setattr("edgewright.export.candidates.shapes._MAX_SHAPES", 1)
    monkeypatch.setattr("edgewright.verify.benchmark.timing._FRAMES", 2)
    monkeypatch.setattr(
        "edgewright.verify.benchmark.engines.Benchmark.fps", lambda _, pipeline: 25_600 / pipeline.spec.input.width
    )
    # The boldest variant wins, so that no test depends on timing.
    monkeypatch.setattr("edgewright.verify.benchmark.engines.Benchmark.ranked", lambda _, choices: choices)
    monkeypatch.setattr(Device, "bfloat16", False)
    return shared / "models/nanodet_m_320.onnx"


def test_int8_keeps_its_accuracy_on_64_pictures(converted):
    (result,) = converted.targets
    assert (result.verdict, result.precision, result.pictures) == ("pass", "int8", 824)
    assert Bundle(converted.bundle).manifest.variants[0].engines == ("native", "openvino")
    assert result.reference_map == pytest.approx(19.02, abs=0.05)
    assert result.drop < 0.7
    assert result.int8_share >= 0.9


def test_without_pictures_an_unverified_float_bundle_runs_on_either_engine(model, picture, tmp_path, monkeypatch):
    (result,) = convert(model, tmp_path / "out").targets
    assert (result.precision, result.verdict) == ("fp32", "unverified")
    boxes = []
    for engine in engines.REFERENCE_ENGINES:
        monkeypatch.setattr(engines, "installed", engine.__eq__)
        detector = Detector(tmp_path / "out")
        assert detector.result.engine == engine
        boxes.append(detector(picture).xyxy)
    np.testing.assert_allclose(*boxes, atol=0.05)


@pytest.fixture
def broken_int8(monkeypatch):
    """A quantiser that spoils the first layer, and is quick about it."""

    def spoil(model, *_):
        graph = model.graph.copy()
        conv = next(filter(graph.is_conv, graph.nodes))
        graph.set_weights(conv, graph.weights(conv)[0] * 0.05, graph.weights(conv)[1])
        return replace(model, graph=graph), []

    monkeypatch.setattr(one_graph, "quantise", spoil)


def test_auto_ships_float_when_int8_fails_and_says_why(broken_int8, model, calib, val, tmp_path, monkeypatch):
    def without_bfloat16(name, graph, settings, cache=None, load=engines.load):
        return load(name, b"refused" if settings.precision == "bf16" else graph, settings, cache)

    monkeypatch.setattr(Device, "bfloat16", True)
    monkeypatch.setattr(engines, "load", without_bfloat16)
    report = convert(model, tmp_path / "out", calib=calib, data=val, max_drop=3)
    assert [(r.precision, r.verdict) for r in (*report.rejected, *report.targets)] == [
        ("bf16", "unverified"),
        ("int8", "fail"),
        ("int8", "fail"),
        ("fp32", "pass"),
    ]
    assert "calibrate on more pictures from the real site, try --tune" in report.rejected[1].reasons[-1]
    assert any("float is shipped" in note for note in report.notes)
    assert not list((tmp_path / "out").glob("cpu/int8*"))
    assert Detector(tmp_path / "out").result.precision == "fp32"


def test_bfloat16_has_a_verdict_of_its_own_and_only_on_a_cpu_that_has_it(
    broken_int8, model, calib, val, picture, tmp_path, monkeypatch
):
    monkeypatch.setattr(Device, "bfloat16", True)
    if not HAS_BFLOAT16:
        monkeypatch.setattr("edgewright.runtime.engines.openvino.BF16", "f32")
    (result,) = convert(model, tmp_path / "out", calib=calib, data=val, max_drop=3).targets
    rounded = Detector(tmp_path / "out")
    assert (result.precision, result.verdict, rounded.result.precision) == ("bf16", "pass", "bf16")
    monkeypatch.setattr(Device, "bfloat16", False)
    exact = Detector(tmp_path / "out")
    assert (exact.result.precision, exact.verdict, exact.result.graphs) == ("fp32", "unverified", result.graphs)
    # On the full input, they share a graph and a cache folder.
    square = cv2.resize(cv2.imread(str(picture)), (320, 320))
    moved = abs(rounded(square).scores[0] - exact(square).scores[0])
    assert moved < 0.03 and (moved > 1e-5) == HAS_BFLOAT16


def test_an_int8_bundle_that_failed_is_never_run(broken_int8, model, calib, val, tmp_path):
    assert convert(model, tmp_path / "out", calib=calib, data=val, precision="int8").targets[0].verdict == "fail"
    assert verify(tmp_path / "out").targets[0].verdict == "fail"
    with pytest.raises(BundleError, match="failed on this device"):
        Detector(tmp_path / "out")


def test_a_camera_bundle_of_two_classes_is_right_on_other_frames(model, val, picture, tmp_path):
    options = {"frame": (1280, 720), "classes": ["Bear", "person"], "precision": "fp32"}
    (result,) = convert(model, tmp_path / "out", data=val, max_drop=5, **options).targets
    assert result.verdict == "pass"
    assert result.graphs[0].endswith("at-320x192.onnx")
    detector = Detector(tmp_path / "out")
    found = detector(picture)
    assert (detector.names, found.labels[0]) == (["bear", "person"], 0)
    assert iou(found.xyxy[:1], np.array([[1.4, 68.8, 586.0, 632.4]])) > 0.85


def test_fp16_and_a_target_that_is_not_here(model, calib, val, tmp_path):
    report = convert(
        model, tmp_path / "out", calib=calib, data=val, precision="fp16", targets=["tensorrt", "cpu"], max_drop=3
    )
    assert [(r.name, r.verdict, r.fps is None) for r in report.targets] == [
        ("tensorrt", "unverified", True),
        ("cpu", "pass", False),
    ]
    assert abs(report.targets[0].drop) < 0.5
    assert Detector(tmp_path / "out").result.name == "cpu"


def test_a_disturbed_race_is_run_again(shared, tmp_path, monkeypatch):
    def race(rivals, frames, rounds):
        return {key: 0.01 * (1 + key) ** (1 if rounds > 5 else -1) for key in rivals}

    monkeypatch.setattr("edgewright.verify.benchmark.timing.time_in_turns", race)
    (result,) = convert(shared / "models/fastestdet.onnx", tmp_path / "out").targets
    assert (result.engine, result.threads) == ("openvino", 0)


def test_an_unreachable_rate_fails_and_shows_the_trade(model, val, tmp_path):
    report = convert(model, tmp_path / "out", data=val, precision="fp32", min_fps=1e6, max_drop=3)
    assert report.targets[0].verdict == "fail"
    assert "the nearest is" in report.targets[0].reasons[-1]
    assert [r.input for r in report.rejected][-2:] == ["192x192", "160x160"]
    assert report.rejected[-1].map < report.targets[0].map


def test_a_rate_within_reach_takes_the_largest_size_that_meets_it(model, val, tmp_path):
    (result,) = convert(model, tmp_path / "out", data=val, precision="fp32", min_fps=85, max_drop=20).targets
    assert (result.input, result.verdict) == ("288x288", "pass")
    assert Detector(tmp_path / "out").result.input == "288x288"


def test_verify_leaves_out_what_calibration_saw(bundle, calib, val, tmp_path):
    mixed = shutil.copytree(val / "images", tmp_path / "mixed")
    for index, path in enumerate(sorted((calib / "images").iterdir())[:7]):
        cv2.imwrite(str(mixed / f"renamed{index}.png"), cv2.imread(str(path)))
    report = verify(bundle, mixed)
    assert (report.targets[0].pictures, report.targets[0].map) == (40, None)
    assert "7 pictures are left out" in report.notes[0]
    with pytest.raises(InputError, match="calibration saw all"):
        verify(bundle, calib)


def test_copies_of_one_picture_are_no_evidence_and_overturn_nothing(bundle, picture, tmp_path):
    (tmp_path / "copies").mkdir()
    for index in range(20):
        cv2.imwrite(
            str(tmp_path / f"copies/{index}.jpg"), cv2.imread(str(picture)), [cv2.IMWRITE_JPEG_QUALITY, 70 + index]
        )
    assert verify(bundle, tmp_path / "copies").targets[0].verdict == "inconclusive"
    assert Detector(bundle).verdict == "pass"
    (record,) = (bundle / "verdicts").iterdir()
    record.write_text(record.read_text().replace('"verdict": "pass"', '"verdict": "fail"'))
    verify(bundle, tmp_path / "copies")
    with pytest.raises(BundleError, match="failed on this device"):
        Detector(bundle)
    with pytest.raises(InputError, match="needs --data"):
        verify(bundle, max_drop=0.1)


def test_int8_that_fails_in_simulation_is_not_handed_over(broken_int8, model, calib, val, tmp_path):
    report = convert(model, tmp_path / "out", calib=calib, data=val, targets=["tensorrt"])
    assert [(r.precision, r.verdict) for r in report.targets] == [("fp16", "unverified")]
    assert not list((tmp_path / "out").glob("tensorrt/int8*"))


def test_a_model_that_depends_on_its_padding_keeps_int8_at_the_full_input(model, calib, val, tmp_path, monkeypatch):
    def only_one_shape_passes(judge, result, max_drop):
        return replace(result, verdict="pass" if len(result.graphs) == 1 else "inconclusive", max_drop=max_drop)

    monkeypatch.setattr("edgewright.verify.verdict.judging.Judge.at_limit", only_one_shape_passes)
    monkeypatch.setattr("edgewright.export.quantise.search", lambda *_: [])
    report = convert(model, tmp_path / "out", calib=calib, data=val)
    assert [(r.precision, len(r.graphs)) for r in report.rejected + report.targets] == [("int8", 2), ("int8", 1)]
    assert len(Detector(tmp_path / "out", verified=True).result.graphs) == 1
