"""The commands as a bare device runs them: with no export packages, and in the C locale."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import label_writers as write
import pytest
from click.testing import CliRunner

from edgewright.cli import command, detecting

BUNDLES = Path(__file__).parents[1] / "runtime"
C_LOCALE = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": ""}


@pytest.fixture
def toy(tmp_path):
    return Path(shutil.copytree(BUNDLES / "format1", tmp_path / "toy"))


def test_list_needs_no_export_packages(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("edgewright.export")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    text, as_json = (CliRunner().invoke(command, ["list", *form]) for form in ([], ["--json"]))
    assert (text.exit_code, as_json.exit_code) == (0, 0)
    assert "viola_jones" in text.stdout and "cannot convert" in text.output
    assert json.loads(as_json.stdout[as_json.stdout.index("{") :])["targets"] == []


def test_inspect_prints_an_accent_in_the_c_locale(toy, tmp_path):
    write.written(tmp_path / "data", write.labelme, {"a": (50, 50, [("café", 0, 0, 10, 10)])})
    manifest = json.loads((toy / "bundle.json").read_bytes())
    manifest["spec"]["names"][0] = "café"
    (toy / "bundle.json").write_text(json.dumps(manifest, ensure_ascii=False), encoding="utf-8")
    for subject in (tmp_path / "data", toy):
        line = [sys.executable, "-m", "edgewright.cli", "inspect", subject]
        done = subprocess.run(line, env={**os.environ, **C_LOCALE}, capture_output=True)
        assert done.returncode == 0, done.stderr
        assert b"caf\\xe9" in done.stdout or "café".encode() in done.stdout


def test_a_command_limits_the_threads_of_opencv_while_it_runs(toy):
    before = cv2.getNumThreads()
    with detecting.opened(bundle=toy, threads=1):
        assert cv2.getNumThreads() == 1
    assert cv2.getNumThreads() == before
