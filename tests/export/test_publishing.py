"""Putting a bundle in the place of another."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from edgewright.export.writing.publishing import new_bundle
from edgewright.runtime import Detector, InputError
from edgewright.runtime.bundle.folder import Bundle

RELEASED = Path(__file__).parents[1] / "runtime"


def publish(name, output):
    with new_bundle(output) as draft:
        shutil.copytree(RELEASED / name, draft, dirs_exist_ok=True, ignore=shutil.ignore_patterns("engines"))


def names(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_only_the_old_bundles_own_files_and_stale_engines_go(tmp_path):
    publish("format3", tmp_path)
    (record,) = (name for name in names(tmp_path) if name.startswith("verdicts/"))
    theirs = {"notes.txt", "cpu/notes.txt", "engines/notes.txt", "report.html"}
    for name in (*theirs, f"engines/kind/{'0' * 16}/stale.blob"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    publish("format1", tmp_path)
    assert names(tmp_path) == {"bundle.json", record, *Bundle(tmp_path).manifest.files, *theirs}


def test_a_folder_that_is_no_bundle_is_refused_before_the_work(tmp_path):
    (tmp_path / "bundle.json").write_text("{}")
    with pytest.raises(InputError, match="not a bundle"), new_bundle(tmp_path):
        pytest.fail("the work began")
    assert [path.name for path in tmp_path.iterdir()] == ["bundle.json"]


def test_a_detector_opened_during_a_replacement_is_the_old_one_or_the_new(tmp_path):
    frame, done = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8), threading.Event()

    def answer():
        with Detector(tmp_path, score=0.01) as detector:
            return detector(frame).to_json()

    def replace_again_and_again():
        while not done.wait(0.15):
            publish("format1", tmp_path)
            publish("format3", tmp_path)

    expected = set()
    for name in ("format1", "format3"):
        publish(name, tmp_path)
        expected.add(answer())
    with ThreadPoolExecutor(1) as pool:
        replacing = pool.submit(replace_again_and_again)
        try:
            assert len(expected) == 2 and {answer() for _ in range(30)} <= expected
        finally:
            done.set()
        replacing.result()
