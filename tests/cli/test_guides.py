"""The guides, followed on the demo's model."""

import json
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import cv2
import pytest
from click.testing import CliRunner

from edgewright import calib_data
from edgewright.calib_data import conveyor
from edgewright.cli import command
from edgewright.export.quantise import quantise

GUIDES = Path(__file__).resolve().parents[2] / "docs/guides"


def blocks(guide, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (GUIDES / guide).read_text(encoding="utf-8"), re.DOTALL))


def test_gating_and_embedding(tmp_path, monkeypatch, capsys):
    pytest.importorskip("onnx")
    ov = pytest.importorskip("edgewright.runtime.engines.openvino").ov
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "edgewright.verify.benchmark.timing.time_in_turns", lambda rivals, *_: dict.fromkeys(rivals, 0.01)
    )
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    conveyor.write(tmp_path / "labelled", range(12))
    conveyor.write(tmp_path / "photos", range(12, 14))
    shutil.copyfile(calib_data.MODEL, "model.onnx")
    # Float in both cases: a dozen pictures cannot pass INT8.
    ov.save_model(ov.convert_model("model.onnx"), "int8.xml")
    lines = (blocks("validate.md", "sh") + blocks("embed.md", "sh")).splitlines()
    for _, name, *words in map(shlex.split, lines):
        done = CliRunner().invoke(command, [name, *words, *["--precision", "fp32"] * (name == "convert")])
        assert done.exit_code == 0, done.output
    assert len(lines) == 5 and 'failures="0"' in Path("results.xml").read_text() and Path("report.html").exists()

    scored = CliRunner().invoke(command, ["eval", "model.onnx", "--data", "labelled", "--classes", "gear", "--json"])
    assert [row["name"] for row in json.loads(scored.stdout)["by_class"]] == ["gear"]

    frame, parts = conveyor.render(0)
    film = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 5, frame.shape[1::-1])
    for present in (0, 1, 1):
        film.write(frame * present)
    film.release()
    monkeypatch.setattr("sys.argv", ["app.py", "clip.avi"])
    program, label = blocks("embed.md", "python"), parts[0][0]
    exec(program.replace("person", conveyor.NAMES[label]), {})
    count = [other for other, _ in parts].count(label)
    assert capsys.readouterr().out == f"frame 1: {count} in view\n" and Path("latest.jpg").exists()
    assert len(program.splitlines()) <= 15


def test_converting_for_a_jetson(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    conveyor.write(tmp_path / "labelled", range(12))
    conveyor.write(tmp_path / "photos", range(12, 16))
    # A file is known by its content.
    shutil.copyfile(calib_data.MODEL, "yolov5n.pt")
    ((_, *words),) = map(shlex.split, blocks("jetson.md", "sh").splitlines())
    with mock.patch("edgewright.export.candidates.one_graph.quantise", wraps=quantise) as counted:
        done = CliRunner().invoke(command, [*words, "--precision", "int8", "--json"])
    assert counted.call_count == 1
    verdicts = {target["name"]: target["verdict"] for target in json.loads(done.stdout)["targets"]}
    assert done.exit_code == 0 and verdicts == {"jetson-orin:5.1": "unverified", "jetson-orin:6.2": "unverified"}
