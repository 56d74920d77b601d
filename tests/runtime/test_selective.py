"""Selective search, and the crops that R-CNN is shown."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from edgewright.runtime.hosts import rcnn, selective
from edgewright.runtime.inference.nms import areas, intersections
from edgewright.runtime.spec import Input

contrib = pytest.mark.skipif(not hasattr(cv2, "ximgproc"), reason="needs OpenCV's contrib build")
GIVEN = Input(512, 512, "rgb", (10.0, 20.0, 30.0))
BOXES = np.array([[40, 50, 160, 130], [300, 60, 380, 300], [450, 250, 600, 400]], np.float32)


def scene():
    noise = np.random.default_rng(0).integers(60, 140, (30, 40, 3), np.uint8)
    frame = cv2.resize(noise, (640, 480))
    for (left, top, right, bottom), color in zip(BOXES.astype(int), np.eye(3) * 255):
        frame[top:bottom, left:right] = color
    return frame


def proposals(frame, count=300):
    xyxy = selective.regions(frame, 192)
    return xyxy[selective.likeliest(xyxy, count)]


def overlaps(box, others):
    shared = intersections(box, others)
    return shared / (areas(box) + areas(others) - shared)


@contrib
def test_a_frame_gives_the_same_proposals_every_time_and_on_any_thread():
    frame = scene()
    first = proposals(frame, 100)
    assert len(first) == 100 and all(overlaps(box, first).max() > 0.7 for box in BOXES)
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(again, first) for again in pool.map(lambda _: proposals(frame, 100), range(6)))


@contrib
@pytest.mark.parametrize("shape", [(1, 1), (1, 512), (512, 2), (3, 3), (200, 300)])
@pytest.mark.parametrize("most", [1, 256])
def test_any_frame_has_proposals_with_an_area_inside_it(shape, most):
    xyxy = proposals(np.random.default_rng(0).integers(0, most, (*shape, 3), np.uint8))
    assert len(xyxy) and (xyxy[:, 2:] > xyxy[:, :2]).all() and (xyxy >= 0).all() and (xyxy <= shape[::-1] * 2).all()


def test_a_box_with_near_twins_comes_first_and_they_go():
    xyxy = np.array([[0, 0, 9, 9], [50, 50, 88, 88], [50, 50, 90, 90], [50, 50, 92, 92], [0, 0, 99, 99]], np.float32)
    best, *others = selective.likeliest(xyxy, 9).tolist()
    assert best == 2 and sorted(others) == [0, 4]


def test_a_crop_of_227_has_16_pixels_of_context_and_the_mean_beyond_the_frame():
    frame, crops = np.zeros((400, 600, 3), np.uint8), np.empty((2, 227, 227, 3), np.uint8)
    frame[100:295, 150:540] = 255
    rcnn.warp(frame, np.array([[150, 100, 540, 295], [0, 0, 195, 195]], np.float32), GIVEN, crops)
    assert np.array_equal(crops[0, :, :, 0], np.pad(np.full((195, 195), 255), 16))
    assert (crops[1, :16] == (30, 20, 10)).all() and np.array_equal(crops[1, 16:, 16:], frame[:211, :211])


@pytest.mark.parametrize(
    "change", [{"search": 10**5}, {"search": 0}, {"proposals": -1}, {"proposals": 1.5}, {"svm": 1}]
)
def test_options_are_bounded(change):
    with pytest.raises(ValueError):
        rcnn.Options(**{"search": 192, "proposals": 300, "svm": True, **change})
