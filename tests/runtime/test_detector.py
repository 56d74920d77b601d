import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import gestures
import numpy as np
import pytest

from edgewright.runtime import BundleError, Detector, InputError
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import all_results
from edgewright.runtime.io.files import output_folder
from edgewright.runtime.io.media import PICTURES, list_media, read_picture
from edgewright.verify.metrics.coco import iou
from edgewright.verify.reference.detections import Reference

BEAR = np.array([[1.4, 68.8, 586.0, 632.4]])


def test_finds_the_labelled_bear(bundle, picture):
    detector = Detector(bundle)
    found = detector(cv2.imread(str(picture)))
    assert detector.verdict == "pass"
    assert detector.names[found.labels[0]] == "bear"
    assert iou(found.xyxy[:1], BEAR) > 0.85
    assert found.xyxy.dtype == np.float32
    assert np.array_equal(detector(picture).xyxy, found.xyxy)


def test_runs_without_torch_onnx_or_a_network(bundle, picture):
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "onnxsim", "onnxruntime"]))
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print(event))
from edgewright.runtime import Detector
import edgewright.verify
detector = Detector(sys.argv[1])
print(detector.names[detector(sys.argv[2]).labels[0]])
"""
    env = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key and key != "CI"}
    done = subprocess.run([sys.executable, "-c", script, bundle, picture], capture_output=True, text=True, env=env)
    assert (done.stdout, done.stderr) == ("bear\n", "")


def test_threads_and_map_give_each_frame_its_own_boxes(bundle, val):
    detector = Detector(bundle)
    frames = [read_picture(path) for path in list_media(val, PICTURES)]
    expected = [detector(frame) for frame in frames]
    with ThreadPoolExecutor(4) as pool:
        for results in (pool.map(detector, frames), detector.map(iter(frames))):
            for found, alone in itertools.zip_longest(results, expected):
                np.testing.assert_allclose(found.xyxy, alone.xyxy, atol=0.01)


def test_first_frames_from_many_threads_at_once_do_not_deadlock(bundle):
    script = """
import sys, threading, numpy
from edgewright.runtime import Detector
sys.setswitchinterval(1e-6)
detector, gate = Detector(sys.argv[1]), threading.Barrier(8)
def work():
    gate.wait()
    sys.stdout.write(str(len(detector(numpy.zeros((9, 9, 3), "uint8")))))
for _ in range(8):
    threading.Thread(target=work).start()
"""
    for _ in range(3):
        assert (
            subprocess.run([sys.executable, "-c", script, bundle], capture_output=True, timeout=60).stdout == b"0" * 8
        )


def test_other_kinds_of_array(bundle, picture):
    detector, frame = Detector(bundle), read_picture(picture)
    assert np.array_equal(detector(cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA)).xyxy, detector(frame).xyxy)
    assert np.array_equal(detector(frame[:, ::-1]).xyxy, detector(frame[:, ::-1].copy()).xyxy)
    assert len(detector(frame[..., 0])) and not len(detector(frame[:1, :1]))
    for bad in (None, frame.astype(np.float32), frame[:0], frame[0, 0, 0], frame.transpose(2, 0, 1)):
        with pytest.raises(InputError, match="a frame is"):
            detector(bad)


def test_every_kind_of_photo_is_read_upright_as_bgr(shared):
    frames = {path.name: read_picture(path) for path in list_media(shared / "data/photos", PICTURES)}
    assert {(frame.dtype.name, frame.shape[2]) for frame in frames.values()} == {("uint8", 3)}
    for turn in range(2, 9):
        assert cv2.absdiff(frames[f"Landscape_{turn}.jpg"], frames["Landscape_1.jpg"]).mean() < 5


def test_a_jpeg_cut_short_is_refused(picture, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(picture.read_bytes()[:20_000])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        read_picture(tmp_path / "cut.jpg")


def test_an_altered_graph_is_refused(bundle):
    graph = next((bundle / "cpu").glob("*.onnx"))
    data = bytearray(graph.read_bytes())
    data[len(data) // 2] ^= 1
    graph.write_bytes(data)
    with pytest.raises(BundleError, match="altered"):
        Detector(bundle)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data.update(format=99), "newer"),
        (lambda data: data.pop("spec"), "damaged"),
        (lambda data: data["files"].update({"../outside": "0"}), "not a file of this bundle"),
    ],
)
def test_a_bad_manifest_is_refused(bundle, edit, message):
    data = json.loads((bundle / "bundle.json").read_text())
    edit(data)
    (bundle / "bundle.json").write_text(json.dumps(data))
    with pytest.raises(BundleError, match=message):
        Detector(bundle)


def test_a_verdict_belongs_to_one_device_and_one_engine_version(bundle):
    (record,) = (bundle / "verdicts").iterdir()
    text = record.read_text()
    record.write_text(text.replace('"engine_version": "', '"engine_version": "0.'))
    assert Detector(bundle).verdict == "unverified"
    record.write_text(text.replace('"verdict": "pass"', '"verdict": "fail"'))
    with pytest.raises(BundleError, match="failed on this device"):
        Detector(bundle)
    record.rename(record.with_name("another-device.json"))
    assert Detector(bundle).verdict == "unverified"


def test_a_damaged_engine_cache_is_rebuilt(bundle, picture):
    expected = Detector(bundle)(picture)
    for blob in bundle.glob("engines/**/*.blob"):
        blob.write_bytes(blob.read_bytes()[:1000])
    assert np.array_equal(Detector(bundle)(picture).xyxy, expected.xyxy)


def test_a_bundle_of_format_1_still_opens(tmp_path):
    """The folder holds a toy network, and is never written again. The score is the one that its source file gave."""
    folder = shutil.copytree(Path(__file__).parent / "format1", tmp_path / "old")
    found = Detector(folder)(np.tile(np.arange(96, dtype=np.uint8)[None, :, None] * 2, (64, 1, 3)))
    assert (found.scores[0], found.labels[0]) == (pytest.approx(0.4028, abs=2e-4), 8)


def test_a_bundle_of_format_3_keeps_its_boxes_and_its_verdict(tmp_path):
    """A toy with `spreads`, and the record of the device that judged it. The box is what that release found."""
    folder = shutil.copytree(Path(__file__).parent / "format3", tmp_path / "old")
    found = Detector(folder)(np.tile(np.arange(96, dtype=np.uint8)[None, :, None] * 2, (64, 1, 3)))
    assert (found.xyxy[0, 0], found.scores[0]) == pytest.approx((84.387, 0.79996), rel=2e-4)
    bundle = Bundle(folder)
    (result,) = all_results(bundle)
    assert (result.verdict, result.identity) == ("pass", bundle.identity(bundle.manifest.variants[0]))
    assert len(Reference(bundle).pack()["keys"]) == result.pictures == 16


@pytest.mark.parametrize(
    ("kind", "left", "score"), [("dpm", 36.57, 0.918), ("hog", 36.97, 0.932), ("hands", 37.33, 0.996)]
)
def test_a_bundle_of_format_4_keeps_its_boxes(kind, left, score, tmp_path):
    """Host programs that learnt rendered hands. The figures are what that release found."""
    if kind == "hog" and not hasattr(cv2, "HOGDescriptor"):
        pytest.skip("this OpenCV has no HOG")
    folder = shutil.copytree(Path(__file__).parent / "format4" / kind, tmp_path / "old")
    found = Detector(folder)(gestures.render(100, odd=False)[0])
    assert (len(found), found.xyxy[0, 0], found.scores[0]) == pytest.approx((1, left, score), rel=0.01)


def test_an_interrupted_write_leaves_the_old_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/old").touch()
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path / "out", lambda *_: ["old"]) as draft:
        (draft / "new").touch()
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "old"]
