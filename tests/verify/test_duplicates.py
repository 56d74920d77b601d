"""What counts as one picture, and what a bundle may know of its calibration pictures."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from edgewright.runtime import Detections
from edgewright.runtime.bundle.folder import Bundle
from edgewright.verify.datasets import scenes, thumbnails
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent
from edgewright.verify.verdict import duplicates

WIDTH, HEIGHT = 192, 112
STILL_OBJECTS = np.array([[0.4, 0.3, 0.6, 0.9], [0.05, 0.05, 0.2, 0.3], [0.7, 0.6, 0.95, 0.9]])


def scenery(random, width=WIDTH, height=HEIGHT):
    """Shapes at several scales, as in a photograph."""
    layers = [cv2.resize(random.normal(0, 26, (side, side, 3)), (width, height)) for side in (2, 4, 9, 20)]
    return np.clip(120 + sum(layers), 0, 255).astype(np.uint8)


def different(frames, boxes):
    return len(set(scenes.first_showing(thumbnails.thumbnails(frames), boxes).tolist()))


@pytest.mark.parametrize("seed", range(12))
def test_a_still_scene_is_one_picture_whatever_a_part_of_it_shows(seed):
    random = np.random.default_rng(seed)
    still, frames, boxes = scenery(random), [], []
    width, height = random.integers(10, WIDTH // 2), random.integers(8, HEIGHT // 2)
    left, top = random.integers(WIDTH - width), random.integers(HEIGHT - height)
    flicker, noise = random.choice([0, 0.12]), random.choice([1, 8])
    for number in range(40):
        frame = still * random.uniform(1 - flicker, 1 + flicker) + random.normal(0, noise, still.shape)
        frames.append(np.clip(frame, 0, 255).astype(np.uint8))
        frames[-1][top : top + height, left : left + width] = scenery(random, width, height)
        cv2.putText(frames[-1], f"12:{number:02}", (140, 108), 0, 0.35, (255, 255, 255))
        on_screen = np.divide([left, top, left + width, top + height], [WIDTH, HEIGHT] * 2)
        boxes.append(np.vstack([STILL_OBJECTS, on_screen]) if number % 3 else STILL_OBJECTS)
    assert different(frames, boxes) == 1


@pytest.mark.parametrize("layout", ["crossing", "belt"])
def test_a_fixed_camera_whose_objects_change_gives_different_pictures(layout):
    random = np.random.default_rng(0)
    still, frames, boxes = scenery(random), [], []
    for _ in range(40):
        left, top, side = (random.integers(160), random.integers(80), 28) if layout == "crossing" else (60, 28, 72)
        frames.append(still.copy())
        frames[-1][top : top + side, left : left + side] = scenery(random, side, side)
        box = np.divide([[left, top, left + side, top + side]], [WIDTH, HEIGHT] * 2)
        boxes.append(np.vstack([STILL_OBJECTS, box]) if layout == "crossing" else box)
    assert different(frames, boxes) == 40


@pytest.mark.parametrize(("name", "fewest"), [("videos/car-detection.mp4", 13), ("bccd", 80)])
def test_real_traffic_and_similar_smears_stay_different(shared, name, fewest):
    dataset = open_dataset(shared / "data" / name)
    # As if the detector also saw something that never moves, everywhere.
    tiles = np.array([[x, y, x + 150, y + 140] for x in range(0, 600, 150) for y in range(0, 420, 140)], float)
    found = Detections(tiles, np.ones(12), np.zeros(12, int))
    assert len(set(duplicates.resampling_groups(dataset, [found] * len(dataset), silent))) >= fewest


@pytest.mark.parametrize(("scale", "quality"), [(1, 30), (0.5, 60), (0.3, 75), (2, 50)])
def test_a_fingerprint_knows_copies_and_nothing_else(val, scale, quality):
    frames = list(open_dataset(val).frames())
    known = thumbnails.fingerprints(thumbnails.thumbnails(frames[:20]))
    copies = [cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for frame in frames]
    copies = [cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1) for frame in copies]
    assert thumbnails.fingerprinted(thumbnails.thumbnails(copies), known).tolist() == [True] * 20 + [False] * 20


def test_a_model_fitted_to_fingerprints_recovers_nothing_of_other_pictures():
    random = np.random.default_rng(0)
    small = thumbnails.thumbnails(scenery(random, 32, 32) for _ in range(2500))
    prints = thumbnails.fingerprints(small)
    cells, angles = small - small.mean(0), prints * (2 * np.pi / 32)

    def explained(features):
        features = features - features.mean(0)
        weights = np.linalg.lstsq(features[:2000], cells[:2000], rcond=None)[0]
        return 1 - (cells[2000:] - features[2000:] @ weights).var() / cells[2000:].var()

    assert explained(np.hstack([prints, np.cos(angles), np.sin(angles)])) < 0.01
    # The same attack succeeds on what a fingerprint must not be.
    assert explained(small > 120) > 0.5


def test_fingerprints_stay_as_bundles_hold_them():
    ramp = (np.arange(256) * 37 % 251).astype(np.uint8)
    assert thumbnails.fingerprints(ramp[None])[0, :8].tolist() == [6, 3, 12, 9, 25, 14, 9, 25]


def test_a_released_bundles_thumbnails_still_keep_pictures_out(tmp_path):
    bundle = Bundle(Path(__file__).parents[1] / "runtime/format2")
    seen = bundle.arrays("reference/calibration.npz")["thumbnails"][0].reshape(16, 16)
    for name, cells in (("a.png", seen), ("b.png", 255 - seen)):
        cv2.imwrite(str(tmp_path / name), np.kron(cells, np.ones((8, 8), np.uint8)))
    assert duplicates.calibration_saw(bundle, open_dataset(tmp_path), silent).tolist() == [True, False]
