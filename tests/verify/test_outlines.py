import numpy as np
import pytest
from pycocotools import mask as reference

from edgewright.runtime.masks import Piece, compress
from edgewright.verify.metrics.outlines import Masks, Runs, read_outlines


def encoded(pixels):
    return reference.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()


def test_polygons_cover_the_pixels_that_pycocotools_gives_them():
    random = np.random.default_rng(0)
    for case in range(1500):
        width, height = random.integers(1, 90, 2).tolist()
        # Whole and half pixels make the ties.
        grain = (1, 2, 10, 1000)[case % 4]
        polygons = [
            (random.uniform(-25, 110, 2 * random.integers(3, 9)) * grain).round() / grain for _ in range(1 + case % 3)
        ]
        polygons = [points.tolist() for points in polygons]
        expected = reference.merge(reference.frPyObjects(polygons, height, width))["counts"].decode()
        edges = Masks.of([read_outlines([polygons])[0]]).edges(0, (width, height))
        assert compress(edges, (width, height)) == expected, polygons


def test_runs_are_written_and_read_as_pycocotools_does():
    random = np.random.default_rng(1)
    for share in (0, 1, 1e-5, 0.001, 0.5, 0.999) * 5:
        width, height = random.integers(1, 400, 2).tolist()
        pixels = random.random((height, width)) < share
        text = compress(Piece(0, 0, pixels).edges(height), (width, height))
        assert text == encoded(pixels)
        assert (Masks.of([Runs(text, (width, height))]).pixels((width, height))[0] == pixels).all()


@pytest.mark.parametrize("as_runs", [False, True])
def test_masks_follow_a_crop_a_flip_and_a_box(as_runs):
    masks = Masks.of([None, read_outlines([[[10, 10, 50, 10, 50, 20, 30, 20, 30, 50, 10, 50]]])[0]])
    pixels = masks.pixels((80, 60))
    if as_runs:
        masks = Masks.of([None, read_outlines([{"size": [60, 80], "counts": encoded(pixels[1])}])[0]])
    assert masks.known.tolist() == [False, True] and pixels.sum((1, 2)).tolist() == [0, 1000]
    assert (masks.moved((1, 1), (-15, -12)).pixels((20, 30)) == pixels[:, 12:42, 15:35]).all()
    assert (masks.moved((-1, 1), (80, 0)).pixels((80, 60)) == pixels[..., ::-1]).all()
    assert (masks.moved((2, 1)).moved((1, 3)).pixels((160, 180)) == pixels.repeat(3, 1).repeat(2, 2)).all()
    assert masks[1].within(np.array([[10, 10, 50, 50]]), 2).tolist() == [[[1, 0.5], [1, 0]]]
