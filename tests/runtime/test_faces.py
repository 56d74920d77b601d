"""Alignment, and the parts of MTCNN's program that need no network."""

import cv2
import numpy as np
import pytest

from edgewright.runtime import Detections, InputError
from edgewright.runtime.faces import ARCFACE, align, similarity
from edgewright.runtime.hosts import mosaic, mtcnn
from edgewright.runtime.inference.nms import nms
from edgewright.runtime.spec import Input


def moved(points, matrix):
    return np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]


def some_transform(random):
    matrix = cv2.getRotationMatrix2D((0, 0), random.uniform(-180, 180), np.exp(random.uniform(-3, 3)))
    return matrix + np.pad(random.uniform(-2000, 2000, (2, 1)), ((0, 0), (2, 0)))


def umeyama(source, target):
    """By singular values, as in his paper of 1991."""
    a, b = source - source.mean(0), target - target.mean(0)
    left, values, right = np.linalg.svd(b.T @ a)
    signs = np.array([1, np.sign(np.linalg.det(left @ right))])
    linear = (left * signs) @ right * (values @ signs) / (a**2).sum()
    return np.column_stack((linear, target.mean(0) - linear @ source.mean(0)))


@pytest.mark.parametrize("seed", range(20))
def test_a_known_transform_is_recovered_and_none_reflects(seed):
    random = np.random.default_rng(seed)
    known, template = some_transform(random), np.array(ARCFACE) if seed % 2 else random.uniform(0, 99, (2 + seed, 2))
    points = moved(template, cv2.invertAffineTransform(known))
    assert np.allclose(similarity(points, template), known)
    noisy = (points + random.normal(0, 0.1 * np.ptp(points), points.shape)) * [[[1, 1]], [[-1, 1]]]
    for each, matrix in zip(noisy, similarity(noisy, template)):
        assert np.allclose(matrix, umeyama(each, template)) and np.linalg.det(matrix[:, :2]) > 0


@pytest.mark.parametrize(("size", "scale", "shift"), [(112, 1, 0), (224, 2, 0), ((96, 112), 1, -8)])
def test_a_turned_face_comes_back_upright(size, scale, shift):
    face = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8), (112, 112))
    matrix = cv2.getRotationMatrix2D((56, 56), 40, 1.7) + np.array([[0, 0, 150], [0, 0, 90]])
    frame, points = cv2.warpAffine(face, matrix, (400, 300)), moved(ARCFACE, matrix)[None].astype(np.float32)
    found = Detections(np.zeros((1, 4)), np.ones(1), np.zeros(1, int), landmarks=points)
    (aligned,) = align(frame, found, size)
    expected = cv2.warpAffine(face, np.float32([[scale, 0, shift], [0, scale, 0]]), aligned.shape[1::-1])
    assert aligned.shape[1::-1] == tuple(np.resize(size, 2)) and cv2.absdiff(aligned, expected)[4:-4, 4:-4].max() <= 4
    assert np.array_equal(align(frame, points, 50, points[0] - 170)[0], frame[170:220, 170:220])


def test_what_cannot_be_aligned_is_refused():
    frame, boxes = np.zeros((9, 9, 3), np.uint8), Detections(np.zeros((1, 4)), np.ones(1), np.zeros(1, int))
    assert align(frame, Detections.empty(), (96, 112)).shape == (0, 112, 96, 3)
    for cause, arguments in {
        "no landmarks": [boxes],
        "do not fit": [np.ones((1, 68, 2))],
        "one place": [np.ones((1, 5, 2))],
        "finite": [np.full((1, 5, 2), np.nan)],
        "size is": [[ARCFACE], 0],
    }.items():
        with pytest.raises(InputError, match=cause):
            align(frame, *arguments)


@pytest.mark.parametrize("size", [(1, 1), (20, 20), (64, 64), (21, 3000), (500, 375), (641, 479), (1920, 1080)])
def test_tiles_hold_each_cell_once_and_waste_little(size):
    levels, tiles = mosaic.plan(size, 20, 0.709, (75, 67))
    counts = [np.zeros([mosaic.cells(x.shape[2] - 1) for x in (level.down, level.across)], int) for level in levels]
    for pieces in tiles:
        pixels = np.zeros((144, 160), int)
        for level, column, row, columns, rows, x, y in pieces:
            counts[level][row : row + rows, column : column + columns] += 1
            pixels[2 * y : 2 * (y + rows) + 10, 2 * x : 2 * (x + columns) + 10] += 1
            assert x + columns <= 75 and y + rows <= 67
        assert pixels.max() == 1
    assert all((count == 1).all() for count in counts)
    assert min(size) < 64 or len(tiles) <= 1 + 1.2 * sum(count.size for count in counts) / (75 * 67)


def test_means_survive_sums_that_wrap():
    sums, frame = mosaic.Sums(Input(1, 1, "rgb", (1, 2, 3), (2, 4, 8))), np.full((3000, 3000, 3), 255, np.uint8)
    frame[-2:, -2:] = [[(11, 6, 3)]]
    sums.read(frame)
    corner = mosaic.spans(np.array([[2996, 3000]]), 2)
    assert sums.means(corner, corner)[0, 1].tolist() == [[127, 63.25, 31.5], [1, 1, 1]]


def test_a_crowd_is_suppressed_in_parts_as_it_would_be_whole():
    random = np.random.default_rng(0)
    corners = random.uniform(0, 3000, (700, 2)).repeat(6, 0) + random.normal(0, 4, (4200, 2))
    found = Detections(np.hstack((corners, corners + 30)), random.random(4200), np.zeros(4200, int))
    assert sorted(mtcnn._crowd_nms(found, 0.5)) == sorted(nms(found, 0.5))


@pytest.mark.parametrize(
    "options", [{"smallest": 1}, {"factor": 0.999}, {"factor": "1"}, {"thresholds": (0, 0, 0)}, {"thresholds": (0.6,)}]
)
def test_options_are_bounded(options):
    with pytest.raises(ValueError):
        mtcnn.Options(**options)
