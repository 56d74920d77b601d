"""Cascades and HOG, against OpenCV's own."""

import json
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgewright.calib_data import conveyor
from edgewright.cli import command
from edgewright.models.loading import load_checkpoint
from edgewright.models.training import train
from edgewright.models.training.validation import pipeline
from edgewright.runtime import Detector
from edgewright.runtime.errors import EngineError, InputError, MissingExtraError
from edgewright.runtime.hosts.pipeline import HostPipeline

CASCADES = sorted(Path(cv2.data.haarcascades).glob("*.xml"))
HAAR = Path(cv2.data.haarcascades, "haarcascade_russian_plate_number.xml")


def ours(model):
    saved, network = load_checkpoint(Path(model))
    return pipeline(network, saved.spec)


def corners(xywh):
    return sorted([x, y, x + w, y + h] for x, y, w, h in np.reshape(xywh, (-1, 4)).tolist())


@pytest.fixture(scope="module")
def people(shared):
    return cv2.imread(str(shared / "data/faces/2008_002470.jpg"))


@pytest.mark.parametrize("path", CASCADES, ids=lambda path: path.stem)
def test_each_cascade_gives_opencvs_boxes(path, people):
    detect, theirs = ours(f"opencv:{path.stem}"), cv2.CascadeClassifier(str(path))
    for frame in (people[60:220, 130:350], cv2.resize(people[60:160, 140:230], None, fx=1.7, fy=1.7)):
        assert sorted(detect(frame, 0.25).xyxy.tolist()) == corners(theirs.detectMultiScale(frame))
    assert sorted(detect(frame, 0.01).xyxy.tolist()) == corners(theirs.detectMultiScale(frame, 1.1, 1))


def random_cascade(random, lbp, depth, stages=5):
    def tree():
        splits = random.integers(-(2**31), 2**31, (depth, 8)) if lbp else random.normal(0, 0.02, (depth, 1))
        children = [(-node, node + 1 if node + 1 < depth else -depth) for node in range(depth)]
        nodes = [x for pair, split in zip(children, splits.tolist()) for x in (*pair, random.integers(20), *split)]
        leaves = random.permutation(np.linspace(-1, 1, depth + 1))
        return f"<_><internalNodes>{words(nodes)}</internalNodes><leafValues>{words(leaves)}</leafValues></_>"

    def feature():
        (x, y), (w, h) = random.integers(6, 9, 2), random.integers(1, 4, 2)
        rects = f"<_>{x} {y} {2 * w} {h} -1.</_><_>{x} {y} {w} {h} 2.</_>"
        haar = f"<rects>{rects}</rects><tilted>{random.integers(2)}</tilted>"
        return f"<_><rect>{x} {y} {w} {h}</rect></_>" if lbp else f"<_>{haar}</_>"

    def words(values):
        return " ".join(map(str, values))

    forests = ("".join(tree() for _ in range(3)) for _ in range(stages))
    body = "".join(
        f"<_><stageThreshold>0.1</stageThreshold><weakClassifiers>{x}</weakClassifiers></_>" for x in forests
    )
    return (
        '<?xml version="1.0"?><opencv_storage><cascade><stageType>BOOST</stageType><height>20</height><width>22</width>'
        f"<featureType>{'LBP' if lbp else 'HAAR'}</featureType><featureParams><maxCatCount>{256 * lbp}</maxCatCount>"
        f"</featureParams><stages>{body}</stages><features>{''.join(feature() for _ in range(20))}</features>"
        "</cascade></opencv_storage>"
    ).replace("><", ">\n<")


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("lbp", [False, True])
def test_stumps_and_trees_of_any_features_give_opencvs_boxes(lbp, depth, people, tmp_path):
    path, random, seen = tmp_path / "cascade.xml", np.random.default_rng(depth), 0
    for _ in range(4):
        path.write_text(random_cascade(random, lbp, depth))
        frame = people[100 : random.integers(170, 220), 150 : random.integers(220, 300)]
        expected = corners(cv2.CascadeClassifier(str(path)).detectMultiScale(frame))
        assert sorted(ours(path)(frame, 0.25).xyxy.tolist()) == expected
        seen += len(expected)
    assert seen > 4


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (r"0 -1 \d+ ", "0 -1 9999 ", "node 0 has a feature that does not exist"),
        (r"0 -1 (\d+) ", r"1 -1 \1 ", "node 0 has a wrong child"),
        (r"0 -1 (\d+) ", r"0 -2 \1 ", "node 0 has a wrong child"),
        (r"0 -1 (\d+) ", r"0 -1 1e12 ", "not a whole number"),
        (r"(<rects>\s*<_>\s*)\d+", r"\g<1>2000000000", "feature 0 has a rectangle outside the window"),
        (r"(<rects>\s*<_>\s*)\d+", r"\g<1>-1", "feature 0 has a rectangle outside the window"),
        (r"<rects>", "<rects>" + "<_>0 0 1 1 1.</_>" * 2, "may have up to 3"),
        (r"<leafValues>", "<leafValues>1. ", "has 3 numbers, and should have 2"),
        (r"<stageThreshold>[^<]*", "<stageThreshold>1e99", "not finite"),
        (r"<width>\d+", "<width>100000", "sides must be from 3 to 512"),
        (r"<featureType>HAAR", "<featureType>HOG", "cascade of HOG features"),
        (r"(?s)<stages>.*</stages>", "<stages/>", "no trees"),
        (r"(?s)<stages>.*</stages>", "", "holds no cascade"),
        (r"<opencv_storage>", '<!DOCTYPE opencv_storage [<!ENTITY a "b">]><opencv_storage>', "XML declarations"),
        (r"(?s)</features>.*", "", "not valid XML"),
    ],
)
def test_a_damaged_cascade_is_refused(old, new, cause, tmp_path):
    path = tmp_path / "cascade.xml"
    path.write_text(re.sub(old, new, HAAR.read_text(), count=1))
    with pytest.raises(InputError, match=cause) as caught:
        load_checkpoint(path)
    assert str(caught.value).count(str(path)) == 1


def test_comments_that_xml_forbids_are_read_as_opencv_reads_them(tmp_path):
    text = HAAR.read_bytes().replace(b"<opencv_storage>", b"<!------ Castrill\xf3n -- 2008 ------>\n<opencv_storage>")
    (tmp_path / "nose.xml").write_bytes(text)
    (saved, _), (clean, _) = map(load_checkpoint, (tmp_path / "nose.xml", HAAR))
    assert all(saved.weights[name].equal(table) for name, table in clean.weights.items())
    assert (saved.spec.names, saved.spec.guessed, clean.spec.names) == (("class0",), ("names",), ("plate",))


@pytest.mark.parametrize("model", [HAAR, "opencv:people"])
def test_a_bundles_tables_are_checked_again(model, people):
    saved, network = load_checkpoint(Path(model))
    for name, table in network.tables().items():
        wrong = [table[:0], table.astype(np.float64), np.full_like(table, -7 if table.dtype == np.int32 else np.nan)]
        for value in wrong[: 2 if name == "tilted" else 3]:
            with pytest.raises(EngineError, match="do not fit"):
                HostPipeline(saved.spec, [], None, network.tables() | {name: value})(people, 0.25)


def test_a_cascade_that_accepts_everything_does_not_hang(people, tmp_path):
    text = random_cascade(np.random.default_rng(0), True, 1, stages=1).replace(">0.1<", ">-9<")
    (tmp_path / "cascade.xml").write_text(text)
    with pytest.raises(EngineError, match="needs more stages"):
        ours(tmp_path / "cascade.xml")(people, 0.25)


@pytest.mark.parametrize(
    ("name", "window", "weights"),
    [
        ("people", (64, 128), cv2.HOGDescriptor_getDefaultPeopleDetector),
        ("people_daimler", (48, 96), cv2.HOGDescriptor_getDaimlerPeopleDetector),
    ],
)
def test_the_people_detectors_give_opencvs_boxes_with_any_threads(name, window, weights, shared):
    detect, seen, threads = ours(f"opencv:{name}"), 0, cv2.getNumThreads()
    theirs = cv2.HOGDescriptor(window, (16, 16), (8, 8), (8, 8), 9, 1, -1, 0, 0.2, True)
    theirs.setSVMDetector(weights())
    labels = json.loads((shared / "data/coco/val/instances.json").read_text())
    upright = {
        b["image_id"] for b in labels["annotations"] if b["category_id"] == 1 and b["bbox"][3] > 3 * b["bbox"][2] > 120
    }
    try:
        for image in [image for image in labels["images"] if image["id"] in upright][:5]:
            frame = cv2.imread(str(shared / "data/coco/val/images" / image["file_name"]))
            cv2.setNumThreads(1)
            xywh, margins = theirs.detectMultiScale(frame)
            found = detect(frame, 0.25)
            assert sorted(found.xyxy.tolist()) == corners(xywh)
            assert found.scores == pytest.approx(1 / (1 + 3 * 33 ** -np.sort(np.ravel(margins))[::-1]), abs=1e-5)
            cv2.setNumThreads(4)
            more = detect(frame, 0.01)
            assert more[more.scores >= 0.25].to_json() == found.to_json() and len(more) > len(found)
            seen += len(found)
    finally:
        cv2.setNumThreads(threads)
    assert seen >= 2


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hog")
    conveyor.write(folder / "data/train", range(10))
    conveyor.write(folder / "data/val", range(10, 13))
    return train("hog", folder / "data", folder / "run", size=320, epochs=1), folder


def test_hog_learns_a_template_for_each_class(learnt):
    assert learnt[0].map50 > 50


def test_small_and_odd_frames_give_no_boxes(learnt):
    for model in (HAAR, "opencv:people", learnt[0].runs[0].checkpoint):
        detect = ours(model)
        for height, width in ((1, 1), (1, 5000), (5000, 1), (7, 300), (127, 63), (128, 64), (16, 16)):
            assert not len(detect(np.zeros((height, width, 6), np.uint8)[..., ::2], 0.25))


def run(*arguments, status=0):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_a_bundle_without_graphs_goes_through_the_commands(learnt, tmp_path):
    model, bundle, data = learnt[0].runs[0].checkpoint, tmp_path / "bundle", learnt[1] / "data/val"
    assert "no INT8" in run("convert", model, "-o", bundle, "--data", data, "--precision", "int8", status=2).stderr
    assert "no INT8" in run("convert", "opencv:people", "-o", bundle, "--precision", "int8", status=2).stderr
    assert "one graph" in run("convert", model, "-o", bundle, "--target", "standalone", status=2).stderr
    options = "--classes", "gear", "--carry", "--target", "cpu", "--target", "jetson-orin", "--json"
    made = json.loads(run("convert", model, "-o", bundle, "--data", data, *options, status=3).stdout)
    here, jetson = made["targets"]
    assert (here["drop"], here["graphs"], jetson["verdict"]) == (0, [], "unverified")
    assert any("no INT8" in note for note in made["notes"])
    assert json.loads(run("eval", bundle, "--data", data, "--json").stdout)["map"] == pytest.approx(
        here["map"], abs=0.01
    )
    assert json.loads(run("bench", bundle, "--seconds", 0.01, "--json").stdout)["engine"] == "opencv"
    assert json.loads(run("inspect", bundle, "--json").stdout)["head"] == "hog"
    assert "gear" in run("detect", bundle, data).stdout and "viola_jones" in run("list").stdout
    frame = cv2.imread(str(data / "00010.jpg"))
    found, expected = Detector(bundle)(frame), ours(model)(frame, 0.25)["gear"]
    assert len(found) and found.to_json() == replace(expected, labels=found.labels, names=found.names).to_json()


def test_a_plain_opencv_is_named(monkeypatch, tmp_path):
    run("convert", HAAR, "-o", tmp_path / "bundle")
    monkeypatch.delattr(cv2, "CascadeClassifier")
    with pytest.raises(MissingExtraError, match=r"pip uninstall.*\[classical\]"):
        Detector(tmp_path / "bundle")
    with pytest.raises(MissingExtraError, match=r"\[classical\]"):
        ours("opencv:people")


@pytest.mark.parametrize("model", ["viola_jones", HAAR, "opencv:people"])
def test_opencvs_own_are_refused_before_a_picture_is_read(model, shared, tmp_path):
    with pytest.raises(InputError, match="`train hog`"):
        train(model, shared / "data/faces", tmp_path, progress=None)
