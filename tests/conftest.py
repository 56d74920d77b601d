import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from edgewright.runtime.io.files import output_folder
from edgewright.verify import verify
from edgewright.verify.benchmark import engines

HANDED_DOWN = Path(__file__).resolve().parents[1] / "build/test-bundle"
# Left alone, Ultralytics reports its use, installs packages, and writes to the home folder.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=tempfile.gettempdir())
os.environ.update(XDG_STATE_HOME=tempfile.mkdtemp(), XDG_CACHE_HOME=tempfile.mkdtemp())
# Tests share the cores, so most races are upsets, and none depends on who wins.
engines._ROUNDS = 5, 6


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In parallel, tests that share a costly fixture stay in one process, as do those of one file."""
    for item in items:
        costly = sorted({"converted", "trained"} & set(item.fixturenames))
        item.add_marker(pytest.mark.xdist_group(costly[0] if costly else item.path.stem))


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """A fail is remembered for every copy of a bundle, and must not reach another test's."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def shared():
    path = Path(os.environ.get("EDGEWRIGHT_TEST_DATA", Path(__file__).resolve().parents[2] / "shared"))
    if not (path / "models").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no test data at {path}; set EDGEWRIGHT_TEST_DATA")
    return path


@pytest.fixture(scope="session")
def coco_part(shared, tmp_path_factory):
    """Makes a labelled folder of the first pictures of a shared COCO set."""

    def make(split, count):
        source, folder = shared / "data/coco" / split, tmp_path_factory.mktemp(split)
        data = json.loads((source / "instances.json").read_text())
        data["images"] = data["images"][:count]
        kept = {image["id"] for image in data["images"]}
        data["annotations"] = [box for box in data["annotations"] if box["image_id"] in kept]
        (folder / "images").mkdir()
        for image in data["images"]:
            shutil.copyfile(source / "images" / image["file_name"], folder / "images" / image["file_name"])
        (folder / "instances.json").write_text(json.dumps(data))
        return folder

    return make


@pytest.fixture(scope="session")
def calib(coco_part):
    return coco_part("calib", 64)


@pytest.fixture(scope="session")
def val(coco_part):
    return coco_part("val", 40)


def every_file(folder, _):
    return [path.relative_to(folder).as_posix() for path in (*folder.glob("*.*"), *folder.glob("[!.]*/**/*"))]


@pytest.fixture(scope="session")
def converted(shared, calib, tmp_path_factory):
    """The report on a real detector in INT8, judged on the whole validation set."""
    folder = tmp_path_factory.mktemp("bundle") / "nanodet"
    model, data = shared / "models/nanodet_m_320.onnx", shared / "data/coco/val"
    if sys.version_info < (3, 10):
        # As on a Jetson, the bundle comes from a newer Python.
        if not HANDED_DOWN.exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("run the tests on Python 3.10 or newer first")
        shutil.copytree(HANDED_DOWN, folder, ignore=shutil.ignore_patterns("engines", "verdicts"))
        return verify(folder, data)
    from edgewright.export import convert

    report = convert(model, folder, calib=calib, data=data, precision="int8")
    with output_folder(HANDED_DOWN, every_file) as draft:
        shutil.copytree(folder, draft, dirs_exist_ok=True)
    return report


@pytest.fixture
def bundle(converted, tmp_path):
    """A copy that a test may change."""
    return Path(shutil.copytree(converted.bundle, tmp_path / "copy é"))


@pytest.fixture(scope="session")
def picture(shared):
    """A bear that fills the frame."""
    return shared / "data/coco/val/images/000000000285.jpg"
