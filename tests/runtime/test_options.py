import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import toys
from PIL import Image

from edgewright.runtime import ClosedError, Detections, Detector, InputError
from edgewright.runtime.inference.nms import soft_nms
from edgewright.runtime.inference.tiles import layout, tiled
from edgewright.runtime.io.media import read_picture
from edgewright.verify.metrics.coco import iou


def facts(found):
    return found.xyxy.tolist(), found.scores.tolist(), found.labels.tolist()


def test_every_form_of_one_picture_gives_the_same_boxes(toy, frames, tmp_path):
    detector, frame, path = Detector(toy), frames[1], tmp_path / "é.png"
    path.write_bytes(cv2.imencode(".png", frame)[1])
    expected = facts(detector(frame))
    assert expected[0] and expected != facts(detector(frame[..., ::-1]))
    image = Image.open(path)
    for form in (path, str(path), path.read_bytes(), image, image.convert("RGBA"), np.asfortranarray(frame)):
        assert facts(detector(form)) == expected
    rgb = Detector(toy, color="rgb")
    for form in (frame[..., ::-1], np.asarray(image.convert("RGBA")), path, image):
        assert facts(rgb(form)) == expected
    assert facts(next(rgb.stream(path)).found) == expected
    grey = frame[..., 0]
    for form in (Image.fromarray(grey), Image.fromarray(grey.astype(np.uint16) * 257), grey[..., None]):
        assert facts(detector(form)) == facts(detector(grey))


def test_a_pil_image_is_turned_upright_as_its_file_is(toy, shared):
    path, detector = next(shared.glob("data/photos/**/Landscape_6.jpg")), Detector(toy)
    np.testing.assert_allclose(detector(Image.open(path)).xyxy, detector(path).xyxy, atol=1)


def test_a_batch_gives_a_list(toy, frames):
    detector = Detector(toy)
    for batch in (frames, tuple(frames[:1]), np.stack(frames[::4]), []):
        assert len(detector(batch)) == len(batch)
        for found, frame in zip(detector(batch), batch):
            np.testing.assert_allclose(found.xyxy, detector(frame).xyxy, atol=0.01)


def test_scores_by_class_and_the_class_filter(real, shared):
    frame = read_picture(shared / "data/coco/val/images/000000000139.jpg")
    everything = Detector(real, score=0.1)(frame)
    names = np.array(everything.class_names)
    wanted = everything.scores >= np.where(names == "chair", 0.1, 0.4)
    assert 0 < (wanted & (names != "chair")).sum() < (names != "chair").sum()
    detector = Detector(real, score={"chair": 0.1, "*": 0.4})
    assert facts(detector(frame)) == facts(everything[wanted])
    assert facts(detector(frame, classes="chair")) == facts(everything["chair"])
    assert facts(detector(frame, score=0.1, classes=[0, "tv"])) == facts(everything[np.isin(names, ["person", "tv"])])
    detector.score = 0.1
    assert facts(detector(frame)) == facts(everything)


def test_agnostic_nms_matches_opencv_and_a_filtered_class_suppresses_nothing(real, shared):
    frame = read_picture(shared / "data/coco/val/images/000000000139.jpg")
    # Without boxes at the frame's edge, which are clipped after NMS.
    frame = cv2.copyMakeBorder(frame, 60, 60, 60, 60, cv2.BORDER_CONSTANT)
    raw = Detector(real, score=0.15, iou=1)(frame)
    keep = cv2.dnn.NMSBoxes([box["bbox"] for box in raw.to_coco(0)], raw.scores.tolist(), 0, 0.3)
    detector, plain = Detector(real, score=0.15, iou=0.3, agnostic=True), Detector(real, score=0.15, iou=0.3)(frame)
    assert facts(detector(frame)) == facts(raw[keep]) and len(keep) < len(plain)
    for name in set(plain.class_names):
        assert facts(detector(frame, classes=name)) == facts(plain[name])


@pytest.mark.skipif(not hasattr(cv2.dnn, "softNMSBoxes"), reason="needs OpenCV 4.5.5")
@pytest.mark.parametrize("seed", range(3))
def test_soft_nms_matches_opencv(seed):
    found = toys.random_boxes(np.random.default_rng(seed), 60, classes=1)
    found.xyxy[:] = found.xyxy.round()
    rectangles = [[int(x) for x in box["bbox"]] for box in found.to_coco(0)]
    expected_scores, expected = cv2.dnn.softNMSBoxes(rectangles, found.scores.tolist(), 0.02, 0, sigma=0.5)
    keep, scores = soft_nms(found, np.full(60, 0.02))
    assert keep.tolist() == list(expected)
    np.testing.assert_allclose(scores, expected_scores, atol=1e-5)


def test_soft_nms_keeps_more_boxes_at_lower_scores(toy, frames):
    hard, soft = (Detector(toy, score=0.2, iou=0.05, soft=soft)(frames[0]) for soft in (False, True))
    assert len(soft) > len(hard) and soft.scores[0] == hard.scores[0]
    assert (np.diff(soft.scores) <= 0).all() and soft.scores[-1] >= 0.2


def test_tiles_cover_any_frame_and_overlap():
    assert layout(1, 1, (32, 32)) == [(0, 0, 1, 1)]
    for width, height, *tile in np.random.default_rng(0).integers((1, 1, 32, 32), 900, (60, 4)).tolist():
        tiles, covered = layout(width, height, tile), np.zeros((height, width), bool)
        for left, top, right, bottom in tiles:
            assert (right - left, bottom - top) == (min(tile[0], width), min(tile[1], height))
            covered[top:bottom, left:right] = True
        assert covered.all() and (np.diff(sorted({left for left, *_ in tiles})) <= 0.8 * tile[0]).all()


@pytest.mark.parametrize("sees_whole_frame", [True, False])
def test_an_object_that_tiles_cut_gets_one_box(sees_whole_frame):
    def blobs(view):
        if view.shape[1] > 200 and not sees_whole_frame:
            return Detections.empty()
        stats = cv2.connectedComponentsWithStats(view[..., 0].copy())[2][1:].astype("f")
        xyxy = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
        return Detections(xyxy, np.full(len(xyxy), 0.9, "f"), np.zeros(len(xyxy), int))

    for x, y, width, height in np.random.default_rng(0).integers((0, 0, 5, 5), (350, 250, 350, 250), (40, 4)):
        frame = np.zeros((500, 700, 3), np.uint8)
        frame[y : y + height, x : x + width] = 1
        found = tiled(frame, (200, 200), lambda views: map(blobs, views), lambda found: found)
        assert found.xyxy.tolist() == [[x, y, x + width, y + height]]


def test_tiling_finds_what_is_too_small_for_the_whole_frame(real, picture):
    frame = np.full((1080, 1920, 3), 90, np.uint8)
    frame[500:640, 1000:1140] = cv2.resize(read_picture(picture), (140, 140), interpolation=cv2.INTER_AREA)
    assert not len(Detector(real)(frame)["bear"])
    found = Detector(real, score=0.4, tile=320)(frame)["bear"]
    assert len(found) == 1 and iou(found.xyxy, np.array([[1000, 515, 1140, 638]])) > 0.7


@pytest.mark.parametrize(
    "options",
    [
        {"score": 25},
        {"score": float("nan")},
        {"score": {"unicorn": 0.5}},
        {"iou": -1},
        {"classes": ["unicorn"]},
        {"classes": []},
        {"classes": [12]},
        {"tile": 8},
        {"tile": True},
        {"color": "yuv"},
        {"threads": -1},
    ],
)
def test_bad_options_are_refused(toy, options):
    with pytest.raises(InputError):
        Detector(toy, **options)


def test_a_closed_detector_says_so(toy, frames):
    with Detector(toy) as detector:
        detector(frames[0])
    with pytest.raises(ClosedError):
        detector(frames[0])
    detector.close()


def test_eight_threads_get_exactly_the_single_threaded_results(real, val):
    detector = Detector(real, score=0.1)
    frames = [read_picture(path) for path in sorted(val.glob("images/*"))[:16]]
    expected = [facts(detector(frame)) for frame in frames]
    with ThreadPoolExecutor(8) as pool:
        assert [facts(found) for found in pool.map(detector, frames * 4)] == expected * 4


def test_it_prints_nothing_and_leaves_the_applications_settings_alone(toy, clip, tmp_path):
    (tmp_path / "empty.jpg").touch()
    script = """
import logging, os, signal, sys, threading, warnings, cv2, numpy
def settings():
    root = logging.getLogger()
    threads = cv2.getNumThreads(), os.sched_getaffinity(0), sys.getswitchinterval(), threading.active_count()
    return root.level, list(root.handlers), threads, signal.getsignal(signal.SIGINT), numpy.geterr()
before = settings()
from edgewright.runtime import Detector
with Detector(sys.argv[1]) as detector:
    detector(numpy.zeros((9, 9, 3), "uint8"))
    assert "PIL" not in sys.modules
    stream = detector.stream(sys.argv[2:])
    assert (len(list(stream)), len(stream.errors)) == (40, 1)
    detector.reload()
assert settings() == before
assert not {"onnx", "torch", "starlette"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script, toy, clip, tmp_path / "empty.jpg"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.fixture
def found():
    xyxy = np.array([[10, 20, 50, 80], [0, 0, 100, 40]], np.float32)
    return Detections(xyxy, np.array([0.9, 0.5], np.float32), np.array([1, 0]), ("cat", "hot dog"))


def test_the_forms_of_detections(found):
    assert json.loads(found.to_json())[0] == {"name": "hot dog", "label": 1, "score": 0.9, "xyxy": [10, 20, 50, 80]}
    assert found.to_coco(7, [None, 3]) == [{"image_id": 7, "category_id": 3, "bbox": [10, 20, 40, 60], "score": 0.9}]
    assert found[0].to_yolo(100, 200) == "1 0.300000 0.250000 0.400000 0.300000\n"
    assert [one.class_names for one in found] == [["hot dog"], ["cat"]]
    assert Detections.join([found[1], found[0]]).to_records() == found.to_records()
    nothing = found[found.scores > 1]
    assert (nothing.to_json(), nothing.to_coco(1), nothing.to_yolo(9, 9, True), len(nothing["cat"])) == (
        "[]",
        [],
        "",
        0,
    )


def test_drawing_leaves_the_frame_alone(found):
    for shape in ((100, 120, 3), (100, 120), (100, 120, 4)):
        frame = np.zeros(shape, np.uint8)
        drawn = found.draw(frame)
        assert drawn[70, 10].any() and not drawn[70, 30].any() and not frame.any()


def test_supervision_counts_them_in_a_zone(found):
    supervision = pytest.importorskip("supervision")
    zone = supervision.PolygonZone(np.array([[0, 60], [100, 60], [100, 100], [0, 100]]))
    assert zone.trigger(found.to_supervision()).tolist() == [True, False]
    assert found.to_supervision()["class_name"].tolist() == ["hot dog", "cat"]
    assert len(found[:0].to_supervision()) == 0


def test_a_standalone_graph_takes_filters_and_refuses_another_nms(tmp_path, frames):
    graph = toys.yolov5(toys.Toy(), 3)
    from edgewright.export import convert

    convert(toys.save(graph, tmp_path / "toy.onnx"), tmp_path / "alone", targets=["standalone"], precision="fp32")
    detector = Detector(tmp_path / "alone", score=0.1)
    found = detector(frames[1])
    name = found.class_names[0]
    assert facts(detector(frames[1], classes=name)) == facts(found[name]) != facts(found)
    for options in ({"iou": 0.3}, {"soft": True}, {"agnostic": True}):
        with pytest.raises(InputError, match="NMS inside"):
            Detector(tmp_path / "alone", **options)
