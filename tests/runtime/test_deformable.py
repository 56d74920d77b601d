"""Felzenszwalb's features and the part model's score, against their definitions written out as loops."""

import itertools
import math

import cv2
import numpy as np
import pytest

from edgewright.runtime.hosts.classical import deformable, dpm, fhog
from edgewright.runtime.hosts.classical.deformable import PART, REACH, Template


def picture(seed, height, width):
    noise = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    return cv2.GaussianBlur(noise, (0, 0), 0.5 + seed % 3)


def template(seed, parts=3, surround=1.0):
    random = np.random.default_rng(seed)
    sides = random.integers(3, 8, 2)
    root, filters = (random.normal(0, 0.1, shape).astype(np.float32) for shape in ((32, *sides), (parts, 32, 6, 6)))
    costs = random.uniform((0.02, -0.2), (0.2, 0.2), (parts, 2, 2)).astype(np.float32)
    return Template(root, filters, random.integers(0, 2 * sides - PART + 1, (parts, 2)), costs, 0.3, surround)


def slow_features(pixels, cell):
    height, width = pixels.shape[:2]
    rows, columns = height // cell, width // cell
    padded, votes = np.pad(pixels.astype(int), ((1, 1), (1, 1), (0, 0)), "edge"), np.zeros((rows, columns, 18))
    for y, x in np.ndindex(height, width):
        changes = zip(padded[y + 1, x + 2] - padded[y + 1, x], padded[y + 2, x + 1] - padded[y, x + 1])
        dx, dy = max(changes, key=lambda change: change[0] ** 2 + change[1] ** 2)
        way = max(range(18), key=lambda k: round(dx * math.cos(k * math.pi / 9) + dy * math.sin(k * math.pi / 9), 9))
        down, across = (
            np.maximum(1 - abs((p + 0.5) / cell - np.arange(n) - 0.5), 0) for p, n in ((y, rows), (x, columns))
        )
        votes[..., way] += math.hypot(dx, dy) * np.outer(down, across)
    unsigned = votes[..., :9] + votes[..., 9:]
    energy, features = np.pad((unsigned**2).sum(2), 1, "edge"), np.zeros((32, rows, columns))
    for y, x, block in np.ndindex(rows, columns, 4):
        norm = math.sqrt(energy[y + block // 2 :, x + block % 2 :][:2, :2].sum() + 1e-4)
        features[:18, y, x] += np.minimum(votes[y, x] / norm, 0.2) / 2
        features[18:27, y, x] += np.minimum(unsigned[y, x] / norm, 0.2) / 2
        features[27 + block, y, x] = np.minimum(votes[y, x] / norm, 0.2).sum() / math.sqrt(18)
    return features


@pytest.mark.parametrize("seed", range(3))
def test_features_follow_their_definition(seed, monkeypatch):
    # Several bands, of which the last is short.
    monkeypatch.setattr(fhog, "_BAND", 16 * 24)
    pixels = picture(seed, 40, 24)
    level = fhog.Level(pixels)
    assert np.allclose(level.coarse, slow_features(pixels, 8), atol=1e-5)
    assert np.allclose(level.fine, slow_features(pixels, 4), atol=1e-5)


def test_mirroring_features_is_mirroring_the_picture():
    # Rising to the right, so that no gradient lies between two directions.
    ramp = (np.arange(24) * 10)[:, None] + np.random.default_rng(0).integers(0, 9, (32, 24, 3))
    ours, mirrored = (fhog.Level(x.astype(np.uint8)).fine for x in (ramp, ramp[:, ::-1]))
    assert np.allclose(ours[fhog.MIRROR, :, ::-1], mirrored, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_the_distance_transform_finds_the_best_shift(seed):
    random = np.random.default_rng(seed)
    answers, costs = random.normal(size=(3, 13, 17)).astype(np.float32), template(seed).costs
    found, shifts = deformable.spread(answers, costs), range(-REACH, REACH + 1)
    assert found.shape == (3, 3, 5)
    for part, y, x in np.ndindex(found.shape):
        (a, b), (c, d) = costs[part] / REACH
        best = max(
            answers[part, 2 * y + REACH + dy, 2 * x + REACH + dx] - a * dy**2 - b * dy - c * dx**2 - d * dx
            for dy, dx in itertools.product(shifts, shifts)
        )
        assert found[part, y, x] == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("width", [3, 6, 7])
def test_correlation_is_a_dot_product_at_each_place(width):
    random = np.random.default_rng(0)
    features, filters = (random.normal(size=shape).astype(np.float32) for shape in ((32, 41, 53), (3, 32, 4, width)))
    windows = np.lib.stride_tricks.sliding_window_view(features, (4, width), (1, 2))
    expected = [np.einsum("fyxij,nfij->nyx", windows, x) for x in (filters, filters[:, fhog.MIRROR, :, ::-1])]
    assert np.allclose(deformable.Filters(filters).correlate(features), expected, atol=1e-3)


@pytest.mark.parametrize(("seed", "parts", "surround"), [(0, 3, 1), (1, 0, 1), (2, 8, 1.6), (3, 1, 1)])
def test_a_margin_is_the_weights_times_the_features(seed, parts, surround):
    model, faced = template(seed, parts, surround), set()
    for _, scan in dpm.scans(picture(seed, 75, 90), [[model]]):
        for place in (*scan.peaks(-np.inf), 0, scan.margins.size - 1):
            assert scan.features(place) @ model.vector + model.bias == pytest.approx(scan.margins.flat[place], abs=1e-4)
            faced.add(scan.mirrored.flat[place])
    assert faced == {False, True}


@pytest.mark.parametrize("scale", [1, 2])
def test_a_template_cut_from_a_picture_finds_that_box(scale):
    pixels = picture(2, 96, 128)
    root = fhog.Level(pixels).coarse[:, 3:8, 6:10]
    model = Template(
        root - root.mean((1, 2), keepdims=True), *(getattr(template(0, 0), k) for k in ("parts", "anchors", "costs"))
    )
    frame = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    scan = max((scan for _, scan in dpm.scans(frame, [[model]])), key=lambda scan: scan.margins.max())
    assert np.allclose(scan.boxes(scan.margins.argmax()[None]), np.array([48, 24, 80, 64]) * scale)
