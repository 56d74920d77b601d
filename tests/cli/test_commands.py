import json
import os
import shutil
import signal
import subprocess
import sys
import time

import cv2
import pytest
import toys
from click.testing import CliRunner

from edgewright.cli import command, options
from edgewright.runtime import Detector

EDGEWRIGHT = [sys.executable, "-m", "edgewright.cli"]


def run(*arguments):
    return CliRunner().invoke(command, [str(argument) for argument in arguments], catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(result, *words):
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert all(str(word) in line for word in words), line


def test_convert_prints_the_documented_json_and_opens_no_connection(shared, val, tmp_path):
    watch = "import sys; sys.addaudithook(lambda e, _: e in ('socket.connect', 'socket.getaddrinfo') and print(e))\n"
    script = watch + "from edgewright.cli import main; main()"
    env = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key and key != "CI"}
    arguments = [
        "convert",
        shared / "models/fastestdet.onnx",
        "--data",
        val,
        "--precision",
        "FP32",
        "--json",
        "-o",
        "out",
    ]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, cwd=tmp_path, env=env)
    (target,) = json.loads(done.stdout)["targets"]
    assert (done.returncode, done.stderr) == (0, b"")
    assert (target["name"], target["precision"], target["verdict"], target["int8_share"]) == ("cpu", "fp32", "pass", 0)
    assert target["drop_interval"][0] <= target["drop"] == target["reference_map"] - target["map"]
    assert target["fps"] > 0
    assert all((tmp_path / "out" / path).is_file() for path in target["graphs"])
    assert not any(os.fsencode(tmp_path) in data for data in contents(tmp_path / "out").values())


def test_bad_input_gets_one_line_and_loses_nothing(shared, bundle, val, tmp_path):
    model = shared / "models/fastestdet.onnx"
    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:100_000])
    toy = toys.Toy()
    toys.save(toy.done(toy.conv(toy.op("GlobalAveragePool", toy.features()[1]), 10)), tmp_path / "classifier.onnx")
    (tmp_path / "empty").mkdir()
    spoilt = shutil.copytree(val / "images", tmp_path / "spoilt")
    (spoilt / "bad.jpg").write_text("not a picture")
    other = shutil.copytree(val, tmp_path / "other")
    (other / "instances.json").write_text(
        (val / "instances.json").read_text().replace('"name": "person"', '"name": "yeti"')
    )
    before = contents(tmp_path)
    for arguments, words in [
        ([tmp_path / "cut.onnx"], ["cut.onnx", "ONNX"]),
        ([tmp_path / "classifier.onnx"], ["classifier.onnx", "not a detector"]),
        ([tmp_path / "missing.onnx"], ["missing.onnx", "no such file"]),
        ([model, "--calib", tmp_path / "empty"], ["empty", "no pictures"]),
        ([model, "--calib", spoilt], ["bad.jpg", "not a readable picture"]),
        ([shared / "models/yolov5n_fp16.onnx", "--data", other], ["instances.json", "yeti"]),
        ([model, "--names", "a,b"], ["80 classes"]),
        ([model, "--classes", "persn"], ["did you mean 'person'"]),
        ([model, "--precision", "int8"], ["--calib"]),
        ([model, "--target", "toaster"], ["toaster"]),
        ([model, "--std", "0"], ["std"]),
    ]:
        assert_refused(run("convert", *arguments, "-o", bundle), *words)
    assert_refused(run("convert", model, "-o", spoilt), spoilt, "not a bundle")
    assert_refused(run("convert", model, "-o", spoilt / "bad.jpg"), "bad.jpg", "left alone")
    assert_refused(run("verify", spoilt), "not a bundle")
    assert contents(tmp_path) == before
    (bundle / "verdicts/notes.txt").write_text("mine")
    assert run("convert", model, "-o", bundle).exit_code == 0
    assert (bundle / "verdicts/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_the_earlier_bundle_whole(shared, bundle, calib, val, number):
    before = contents(bundle.parent)
    arguments = ["convert", shared / "models/fastestdet.onnx", "--calib", calib, "--data", val, "-o", bundle]
    with subprocess.Popen(
        [*EDGEWRIGHT, *arguments], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and not list(bundle.parent.glob("**/.edgewright-draft-*/new/reference/*")):
            time.sleep(0.05)
        process.send_signal(number)
    assert process.returncode == 128 + number
    assert contents(bundle.parent) == before


def test_convert_replaces_its_own_bundle(shared, bundle):
    assert run("convert", shared / "models/fastestdet.onnx", "-o", bundle).exit_code == 0
    assert Detector(bundle).result.input == "352x352"


def test_verify_exits_0_only_on_a_pass(bundle, val):
    assert run("verify", bundle).exit_code == 0
    shutil.rmtree(bundle / "verdicts")
    assert run("verify", bundle).exit_code == 3
    assert run("build", bundle).exit_code == 0
    assert run("verify", bundle, "--data", val, "--max-drop", "0.25").exit_code == 3
    assert run("verify", bundle, "--data", val / "images", "--max-drop", "0.01").exit_code == 1
    assert_refused(run("bench", bundle), "failed on this device")
    assert run("verify", bundle, "--data", val, "--max-drop", "5").exit_code == 0
    assert Detector(bundle).verdict == "pass"


def test_bench_and_eval(bundle, val):
    timing = json.loads(run("bench", bundle, "--data", val, "--seconds", "0.3", "--json").stdout)
    assert 0 < timing["stages_ms"]["engine"] <= timing["median_ms"] <= timing["p99_ms"]
    assert timing["peak_memory_mb"] > 0
    scores = json.loads(run("eval", bundle, "--data", val, "--json").stdout)
    assert 10 < scores["map"] < scores["map50"] < 100


def test_detect_writes_each_kind_of_output_and_overwrites_nothing(shared, bundle, picture, tmp_path):
    assert run("detect", bundle, picture).stdout.startswith(f"{picture.name}: bear 0.")
    assert run("detect", bundle, picture, "-o", tmp_path / "seen.png").exit_code == 0
    assert cv2.imread(str(tmp_path / "seen.png")).shape == (640, 586, 3)
    assert_refused(run("detect", bundle, picture, "-o", tmp_path / "seen.png"), "exists")
    video = shared / "data/videos/car-detection.mp4"
    for name in ("seen.jsonl", "seen.mp4"):
        assert run("detect", bundle, video, "-o", tmp_path / name).exit_code == 0
    lines = [json.loads(line) for line in (tmp_path / "seen.jsonl").read_text().splitlines()]
    assert [line["frame"] for line in lines] == list(range(377))
    assert any(box["name"] == "car" for line in lines for box in line["detections"])
    assert cv2.VideoCapture(str(tmp_path / "seen.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 377


def test_one_bad_file_does_not_stop_a_folder(bundle, val, tmp_path):
    folder = shutil.copytree(val / "images", tmp_path / "in")
    (folder / "0.jpg").touch()
    result = run("detect", bundle, folder, "-o", tmp_path / "out")
    assert (result.exit_code, len(list((tmp_path / "out").iterdir()))) == (2, 40)
    assert "0.jpg" in result.stderr


@pytest.mark.parametrize("text", ["cat\nhot dog\n", "\ufeffcat\r\n\r\n hot dog \r\n", "cat, hot dog", "cat;hot dog;\n"])
def test_names_files_as_people_save_them(text, tmp_path):
    (tmp_path / "classes.TXT").write_bytes(text.encode())
    assert options.names(str(tmp_path / "classes.TXT")) == ["cat", "hot dog"]


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['onnx'] = None; from edgewright.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "convert", "a.onnx", "-o", "b"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (
        2,
        "Error: onnx is not installed: install edgewright with the [export] extra\n",
    )
