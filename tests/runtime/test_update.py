import gc
import hashlib
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgewright.runtime import BundleError, Detector, EngineError, InputError
from edgewright.runtime.bundle import watch


def edited(toy, name, edit):
    folder = shutil.copytree(toy, toy.with_name(name))
    data = json.loads((folder / "bundle.json").read_text())
    edit(folder, data)
    (folder / "bundle.json").write_text(json.dumps(data))
    return folder


@pytest.fixture
def newer(toy):
    """Other names, and other boxes."""
    return edited(toy, "newer", lambda _, data: data["spec"].update(names=list("abcdefghijkl"), iou=0.1))


def no_graph(folder, data):
    """Its hash is right, so only running it can tell."""
    path = data["variants"][0]["graphs"][0]["path"]
    (folder / path).write_bytes(b"no graph")
    data["files"][path] = hashlib.sha256(b"no graph").hexdigest()


def test_each_frame_gets_one_bundle_or_the_other(toy, newer, frames):
    expected = {Detector(folder)(frames[0]).to_json() for folder in (toy, newer)}
    detector, done = Detector(toy), threading.Event()

    def work():
        answers = set()
        while not done.is_set():
            answers.add(detector(frames[0]).to_json())
        return answers

    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(work) for _ in range(3)]
        try:
            for folder in (newer, toy) * 2:
                detector.reload(folder)
        finally:
            done.set()
    assert len(expected) == 2 and set.union(*(worker.result() for worker in workers)) == expected


def test_a_bad_update_leaves_the_old_bundle_in_use(toy, newer, frames):
    detector = Detector(toy, classes="class8")
    expected = detector(frames[0]).to_json()
    half = edited(toy, "half", lambda folder, _: shutil.rmtree(folder / "cpu"))
    for folder, error in [
        (half, BundleError),
        (toy / "absent", BundleError),
        (edited(toy, "broken", no_graph), EngineError),
        (newer, InputError),
    ]:
        with pytest.raises(error):
            detector.reload(folder)
        assert detector(frames[0]).to_json() == expected


def test_verified_refuses_a_bundle_with_no_pass(toy):
    with pytest.raises(BundleError, match="unverified on this device"):
        Detector(toy, verified=True)


def test_a_detector_outlives_its_folder(toy, frames, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    expected, detector = [len(found) for found in Detector(toy)(frames)], Detector(toy)
    shutil.rmtree(toy)
    assert [len(found) for found in detector(frames)] == [len(detector(frame)) for frame in frames] == expected
    assert not toy.exists()


def test_watching_follows_a_link_and_a_slow_copy(toy, newer, until, monkeypatch, caplog):
    monkeypatch.setattr(watch, "INTERVAL", 0.02)
    link = toy.with_name("current")
    link.symlink_to(toy)
    detector = Detector(link, watch=True)
    link.with_name("next").symlink_to(newer)
    os.replace(link.with_name("next"), link)
    until(lambda: detector.names[0] == "a")

    graph = "cpu/fp32-96x64.onnx"
    (newer / graph).write_bytes((toy / graph).read_bytes()[:999])
    shutil.copy(toy / "bundle.json", newer)
    until(lambda: "the old one stays in use" in caplog.text)
    assert detector.names[0] == "a"
    shutil.copy(toy / graph, newer / graph)
    until(lambda: detector.names[0] == "class0")


def test_a_forgotten_detector_stops_watching(toy, until):
    Detector(toy, watch=True)
    gc.collect()
    until(lambda: "edgewright-watch" not in [thread.name for thread in threading.enumerate()])
