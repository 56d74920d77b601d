import cv2
import numpy as np
import pytest
from pycocotools import mask
from toys import random_boxes

from edgewright.runtime import Detections
from edgewright.runtime.inference.nms import _rounds, nms
from edgewright.runtime.inference.preprocess import Canvas, InputShape, choose, preprocessed, to_frame
from edgewright.runtime.spec import FITS, Head, Input, Spec

WINDOWS = [InputShape(320, 192), InputShape(320, 256), InputShape(224, 320), InputShape(320, 320)]


def spec(fit):
    return Spec(Input(320, 320, fit=fit, fill=7), Head("yolox", (8, 16, 32)), ("a",), 0.5)


@pytest.mark.parametrize("fit", FITS)
def test_a_painted_box_maps_back_to_the_frame(fit):
    random = np.random.default_rng(0)
    for width, height in random.integers(150, 1400, (40, 2)).tolist():
        box = np.array([width // 5, height // 3, width // 2, height * 9 // 10])
        frame = np.zeros((height, width, 3), np.uint8)
        frame[box[1] : box[3], box[0] : box[2]] = 255
        rows, columns = np.nonzero(preprocessed(spec(fit), WINDOWS, frame)[0, ..., 0] > 127)
        seen = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], np.float32)
        back = to_frame(seen, choose(spec(fit), WINDOWS, width, height)[1], width, height)
        np.testing.assert_allclose(back[0], box, atol=max(width, height) / 320 + 1)


@pytest.mark.parametrize("fit", ["letterbox", "letterbox-top-left"])
def test_a_small_window_is_the_full_input_less_whole_cells(fit):
    random = np.random.default_rng(1)
    for width, height in [(1, 900), (900, 1), *random.integers(20, 900, (40, 2)).tolist()]:
        frame = random.integers(8, 256, (height, width, 3), np.uint8)
        small, full = preprocessed(spec(fit), WINDOWS, frame)[0], preprocessed(spec(fit), WINDOWS[-1:], frame)[0]
        (y, x), (full_y, full_x) = (np.argwhere(canvas[..., 0] != 7)[0] for canvas in (small, full))
        assert (full_y - y) % 32 == (full_x - x) % 32 == 0
        assert np.array_equal(small[small != 7], full[full != 7])
        if fit == "letterbox":
            assert (full_y, full_x) == tuple((320 - np.ptp(np.argwhere(full[..., 0] != 7), axis=0) - 1) // 2)


def test_strides_that_are_not_whole_take_a_letterbox():
    ssd = Spec(Input(320, 240), Head("ssd", (8.0, 320 / 3), ((9, 9), (99, 99))), ("a",), 0.5)
    canvas = preprocessed(ssd, [InputShape(320, 240)], np.zeros((90, 160, 3), np.uint8))
    assert np.flatnonzero(canvas[0, :, 0, 0] == 0)[[0, -1]].tolist() == [30, 209]


def test_a_reused_canvas_keeps_nothing_of_the_last_frame():
    buffer = np.zeros((1, 320, 320, 3), np.uint8)
    canvas = Canvas(spec("letterbox"), buffer)
    for shape in [(100, 100, 3), (40, 100, 3), (100, 30, 3)]:
        frame = np.full(shape, 200, np.uint8)
        canvas.draw(frame, choose(spec("letterbox"), WINDOWS[-1:], shape[1], shape[0])[1])
        assert np.array_equal(buffer, preprocessed(spec("letterbox"), WINDOWS[-1:], frame))


@pytest.mark.parametrize("count", [0, 1, 2, 50, 900])
def test_nms_equals_the_plain_algorithm(count):
    random = np.random.default_rng(count)
    found = random_boxes(random, count)[random.permutation(count)]
    xywh = np.hstack([found.xyxy[:, :2], found.xyxy[:, 2:] - found.xyxy[:, :2]]).astype(float)
    overlap = mask.iou(xywh, xywh, [0] * count)
    kept = []
    for index in np.argsort(-found.scores):
        if all(found.labels[other] != found.labels[index] or overlap[index, other] <= 0.45 for other in kept):
            kept.append(index)
    assert nms(found, 0.45).tolist() == kept


@pytest.mark.parametrize("rounds", [False, True])
def test_nms_sees_fractions_of_a_pixel_in_an_opencv_that_rounds(rounds, monkeypatch):
    if rounds:
        real = cv2.dnn.NMSBoxes
        monkeypatch.setattr(cv2.dnn, "NMSBoxes", lambda boxes, *rest: real(np.rint(boxes).tolist(), *rest))
        monkeypatch.setattr("edgewright.runtime.inference.nms._rounds", _rounds.__wrapped__)
    xyxy = np.float32([[0, 0, 10.4, 10], [0, 0, 5, 10], [900, 0, 909.6, 10], [900, 0, 904.8, 10], [0, 0, 10.4, 10]])
    found = Detections(xyxy, np.float32([0.9, 0.8, 0.7, 0.6, 0.5]), np.array([0, 0, 79, 79, 1]))
    assert nms(found, 0.49).tolist() == [0, 1, 2, 4]
