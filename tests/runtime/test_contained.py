"""A bundle that is damaged, or that points out of its folder."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgewright.runtime import BundleError, Detector, EdgewrightError
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.engines import cache
from edgewright.runtime.io.containment import names_other_files
from edgewright.verify import verify
from edgewright.verify.contents import describe_bundle

FRAME = np.full((64, 96, 3), 99, np.uint8)
GRAPH, ARRAYS = "cpu/fp32-96x64.onnx", "cpu/fp32-96x64-classes.npz"


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Path(shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "toy"))


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    return tmp_path / "outside"


def edit(path, keys, value):
    data = inner = json.loads(path.read_bytes())
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = value
    path.write_text(json.dumps(data))


def rewrite(toy, name, data):
    (toy / name).write_bytes(data)
    edit(toy / "bundle.json", ("files", name), hashlib.sha256(data).hexdigest())


def recorded(toy):
    record = Record(Bundle(toy))
    record.add(record.result(record.allowed(None)[0]))
    record.save()
    return next(toy.glob("verdicts/*.json"))


@pytest.mark.parametrize("path", ["../x", "/x", "reference/pictures/../../../x", "..\\x", "C:x", "a\0b", "a" * 300])
def test_a_manifest_names_only_its_own_files(toy, path):
    edit(toy / "bundle.json", ("files", path), "0" * 64)
    with pytest.raises(BundleError, match="not a file of this bundle"):
        Bundle(toy)


@pytest.mark.parametrize("name", ["bundle.json", GRAPH, "cpu", "verdicts", "verdicts/*.json"])
@pytest.mark.parametrize("use", [Detector, describe_bundle])
def test_a_link_out_of_the_folder_is_refused(toy, outside, name, use):
    recorded(toy)
    path = next(toy.glob(name))
    path.rename(outside / "moved")
    path.symlink_to(outside / "moved")
    with pytest.raises(BundleError, match="bundle"):
        use(toy)


def test_nothing_is_written_through_a_link(toy, outside):
    (toy / "engines").symlink_to(outside)
    (toy / "report.html").symlink_to(outside / "report.html")
    assert any("no report is written" in note for note in verify(toy).notes)
    bundle = Bundle(toy)
    variant = bundle.manifest.variants[0]
    assert toy.with_name("cache") in bundle.cache(variant.graphs[0], Record(bundle).allowed(None)[0].engine).parents
    assert not any(outside.iterdir())


def test_a_cached_engine_is_not_read_through_a_link(tmp_path):
    cache.store(tmp_path / "plan", b"engine")
    (tmp_path / "plan").rename(tmp_path / "elsewhere")
    (tmp_path / "plan").symlink_to(tmp_path / "elsewhere")
    assert cache.fetch(tmp_path / "plan") is None


def test_a_pipe_is_not_waited_on(toy):
    (toy / GRAPH).unlink()
    os.mkfifo(toy / GRAPH)
    with pytest.raises(BundleError, match="not a plain file"):
        Bundle(toy)


@pytest.mark.parametrize("place", ["initializer", "constant", "branch", "function", "sparse"])
def test_external_data_is_found_wherever_a_tensor_can_be(toy, place):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(toy / GRAPH)
    model.graph.node[0].doc_string = model.graph.node[0].name = "location"
    assert not names_other_files(model.SerializeToString())
    tensor = {
        "initializer": lambda: model.graph.initializer[0],
        "constant": lambda: model.graph.node.add().attribute.add().t,
        "branch": lambda: model.graph.node.add().attribute.add().g.initializer.add(),
        "function": lambda: model.functions.add().node.add().attribute.add().tensors.add(),
        "sparse": lambda: model.graph.sparse_initializer.add().indices,
    }[place]()
    tensor.external_data.add(key="location", value="weights.bin")
    rewrite(toy, GRAPH, model.SerializeToString())
    with pytest.raises(BundleError, match="other files"):
        Detector(toy)


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("spec", "iou"), "x"),
        (("spec", "iou"), -1),
        (("spec", "head", "strides"), [0, 16]),
        (("spec", "head", "strides"), [8, 16, 32]),
        (("spec", "head", "anchors"), [[], []]),
        (("spec", "head", "offset"), None),
        (("spec", "names"), []),
        (("variants", 0, "graphs"), []),
        (("variants", 0, "engines"), [{}]),
        (("variants", 0, "input", "width"), 0.5),
        (("variants", 0, "input", "width"), 4096),
    ],
)
def test_a_wrong_value_in_the_manifest_gives_a_message(toy, keys, value):
    edit(toy / "bundle.json", keys, value)
    with pytest.raises(EdgewrightError, match=r"damaged|not what its spec describes"):
        Detector(toy)(FRAME)


@pytest.mark.parametrize(("key", "value"), [("facts", 1), ("identity", []), ("threads", 10**400)], ids=list("abc"))
def test_a_wrong_value_in_a_verdict_gives_a_message(toy, key, value):
    edit(recorded(toy), ("results", 0, key), value)
    with pytest.raises(BundleError, match=rf"damaged \({key} is not"):
        Detector(toy)


def test_damaged_arrays_give_a_message(toy):
    data = (toy / ARRAYS).read_bytes()
    rewrite(toy, ARRAYS, data[:200] + bytes(50) + data[250:])
    with pytest.raises(BundleError, match=r"npz: damaged"):
        Detector(toy)
