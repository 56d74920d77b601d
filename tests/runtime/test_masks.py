import json
from dataclasses import astuple, replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from browser import browser, page  # noqa: F401

from edgewright.runtime import Detections, annotate
from edgewright.runtime.inference.filtering import BoxFilter, FilterOptions
from edgewright.runtime.inference.tiles import tiled


def blobs(count, size=(160, 120), seed=0):
    random = np.random.default_rng(seed)
    xyxy = np.sort(random.uniform(-0.1, 1.1, (count, 2, 2)).clip(0, 1), 1).reshape(-1, 4) * (size * 2)
    patches = random.random((count, 28, 28), np.float32)
    scores = np.linspace(0.9, 0.3, count, dtype=np.float32)
    landmarks = random.uniform(0, 100, (count, 5, 2)).astype(np.float32)
    return Detections(xyxy.astype(np.float32), scores, np.arange(count) % 2, ("a", "b"), landmarks, patches, size)


def test_masks_are_pasted_as_torchvision_pastes_them():
    torch = pytest.importorskip("torch")
    from torchvision.models.detection.roi_heads import paste_masks_in_image

    found = blobs(200)
    expected = paste_masks_in_image(torch.tensor(found.patches[:, None]), torch.tensor(found.xyxy), (120, 160))
    expected = expected[:, 0].numpy()
    assert found.masks.dtype == bool and found.masks.shape == expected.shape
    assert not ((found.masks != (expected > 0.5)) & (np.abs(expected - 0.5) > 1e-5)).any()
    assert found[:0].masks.shape == (0, 120, 160) and Detections.empty().masks is None


def test_joining_and_selecting_keep_masks_and_landmarks_with_their_boxes():
    found = blobs(6)
    joined = Detections.join([Detections.empty(found.names), found["b"], found["a"]])
    assert np.array_equal(joined.masks, found.masks) and np.array_equal(joined.landmarks, found.landmarks)
    none = Detections.join([found[:0], found[:0]])
    assert none.masks.shape == (0, 120, 160) and none.landmarks.shape == (0, 5, 2)
    assert Detections.join([found, blobs(2, (80, 60))]).masks is None
    soft = BoxFilter(FilterOptions({"a": 0.5, "b": 0.1}, soft=True), found.names).select(found, 0.5)
    rows = [found.xyxy.tolist().index(box) for box in soft.xyxy.tolist()]
    assert 0 < len(rows) < 6 and np.array_equal(soft.masks, found.masks[rows])


def test_exports_hold_masks_that_pycocotools_reads():
    decode = pytest.importorskip("pycocotools.mask").decode
    found = blobs(5)
    for record, entry, mask, points in zip(json.loads(found.to_json()), found.to_coco(1), found.masks, found.landmarks):
        assert record["mask"] == entry["segmentation"] and (decode(record["mask"]) == mask).all()
        np.testing.assert_allclose(record["landmarks"], points, atol=0.006)
        assert entry["keypoints"] == [value for point in record["landmarks"] for value in (*point, 2)]
    assert found.to_coco(1, [None, 1]) == found["b"].to_coco(1)
    assert list(Detections(found.xyxy, found.scores, found.labels).to_records()[0]) == [
        "name",
        "label",
        "score",
        "xyxy",
    ]


def test_supervision_gets_masks():
    pytest.importorskip("supervision")
    found = blobs(3)
    assert np.array_equal(found.to_supervision().mask, found.masks) and not len(found[:0].to_supervision())


def test_drawing_tints_just_the_masks_and_marks_landmarks():
    found, frame = blobs(4), np.zeros((120, 160, 3), np.uint8)
    boxes = replace(found, landmarks=None, patches=None, size=None).draw(frame).any(2)
    tinted = replace(found, landmarks=None).draw(frame).any(2)
    # Captions' black letters cover a little of the masks.
    assert not (tinted & ~boxes & ~found.masks.any(0)).any() and tinted[found.masks.any(0)].mean() > 0.9
    x, y = found.landmarks.reshape(-1, 2).round().astype(int).T
    assert found.draw(frame)[y, x].any(1).all() and found.draw(frame[:50, :50, 0]).shape == (50, 50, 3)


def test_tiles_give_one_mask_for_an_object_that_they_cut():
    frame = np.zeros((200, 400), np.uint8)
    cv2.ellipse(frame, (200, 100), (150, 40), 0, 0, 360, 1, cv2.FILLED)
    cv2.circle(frame, (360, 175), 15, 2, cv2.FILLED)

    def detect(view):
        parts = [Detections(*astuple(Detections.empty())[:4], size=view.shape[::-1])]
        for label in np.unique(view)[1:] if view.shape != frame.shape else ():
            x, y, width, height = cv2.boundingRect(np.uint8(view == label))
            patch = cv2.resize(np.float32(view == label)[y : y + height, x : x + width], (28, 28))
            box, centre = np.float32([[x, y, x + width, y + height]]), np.float32([[[x + width / 2, y + height / 2]]])
            parts.append(
                Detections(box, np.float32([1 / label]), np.int64([label]), (), centre, patch[None], parts[0].size)
            )
        return Detections.join(parts)

    found = tiled(frame, (200, 200), lambda views: map(detect, views), lambda found: found)
    assert found.labels.tolist() == [1, 2] and found.landmarks[1].tolist() == [[360.5, 175.5]]
    for label, mask in zip(found.labels, found.masks):
        assert (mask & (frame == label)).sum() > 0.9 * (mask | (frame == label)).sum()
    assert tiled(frame * 0, (200, 200), lambda views: map(detect, views), lambda found: found).masks.shape == (
        0,
        200,
        400,
    )


def test_the_servers_page_fills_the_masks_pixels(page):  # noqa: F811
    found = blobs(1, seed=3)
    page.route("**/*", lambda route: route.abort())
    page.set_content(Path(annotate.__file__).with_name("serve").joinpath("page.html").read_text())
    script = """mask => {
        const pen = Object.assign(document.createElement("canvas"), { width: 160, height: 120 }).getContext("2d");
        fillMask(pen, mask);
        return [...pen.getImageData(0, 0, 160, 120).data.filter((_, index) => index % 4 === 3)];
    }"""
    filled = np.reshape(page.evaluate(script, found.to_records()[0]["mask"]), (120, 160)) > 0
    assert filled.any() and np.array_equal(filled, found.masks[0])
