"""The whole call: resizing, the cells that are skipped, decoding and NMS."""

import os

import cv2
import numpy as np
import pytest
from programs import Maker, fenced

from edgewright.compiler import interpreter
from edgewright.compiler import program as p
from edgewright.compiler.expressions import BEST

SEEDS = range(int(os.environ.get("EDGEWRIGHT_TEST_SEEDS", "3")))
OPENCV = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "nearest": cv2.INTER_NEAREST}


def assert_same_boxes(actual, expected):
    for name in ("rows", "labels", "xyxy", "extra"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)
    np.testing.assert_allclose(actual.scores, expected.scores, 1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_skipping_cells_loses_no_box(compiled, cpu, seed):
    m = Maker(seed, 9 + seed % 9, 21 + seed % 13)
    program = m.program(decoder=m.detector(objectness=seed % 2))
    engine = compiled(program, cpu, m.between(1, 3))
    assert any(call.is_sparse for task in engine.build.tasks for call in task)
    session, gates = engine.session(), interpreter.read(program, program.decoder.levels[0].gate, m.values).max(2)
    for share, iou in ((0.99, 0.5), (0, 1), (1, 0.5), (0.5, 0.3), (0.9, 0.7), (0, 0.45)):
        # Another picture comes first, so that a cell which is wrongly skipped holds wrong values.
        session.input[:] = m.bytes(*m.image.shape)
        session.detect(None, None, 0, -np.inf, 1)
        session.input[:] = m.image
        floor = np.floor(np.quantile(gates, share)) - 0.5
        score = 1 / (1 + np.exp(-floor / 32))
        expected = interpreter.decode(program, m.values, score, floor, iou)
        assert len(expected.rows)
        assert_same_boxes(session.detect(None, None, score, floor, iou), expected)
    assert session.detect(None, None, 0.5, np.inf, 0.5).xyxy.shape == (0, 4)


@pytest.mark.parametrize("interpolation", OPENCV)
def test_resizing_matches_opencv(compiled, cpu, interpolation):
    m = Maker(0, 45, 67)
    session = compiled(m.program(decoder=m.detector(True)), cpu).session()
    for trial in range(60):
        rows, columns = m.choose(1, 3, m.between(1, 200), 90), m.choose(1, 15, 16, m.between(1, 300), 134)
        width, height = m.choose(67, m.between(1, 67)), m.choose(45, m.between(1, 45))
        if trial % 6 == 0:
            rows, columns = height, width
        x, y = m.between(0, 67 - width), m.between(0, 45 - height)
        frame = fenced(rows * columns * 3, at_end=trial % 2).reshape(rows, columns, 3)
        frame[:] = m.bytes(*frame.shape)
        frame = m.choose(frame, frame, frame[::-1], frame[:, columns // 2 :], frame[..., ::-1])
        expected = np.full((45, 67, 3), trial)
        resized = cv2.resize(np.ascontiguousarray(frame), (width, height), interpolation=OPENCV[interpolation])
        expected[y : y + height, x : x + width] = resized.reshape(height, width, 3)
        session.detect(frame, (x, y, width, height), 1, np.inf, 1, trial, interpolation)
        assert np.abs(session.input - expected).max() <= (interpolation != "nearest")


def test_boxes_are_mapped_into_the_frame_and_clipped(compiled):
    m = Maker(1, 40, 48)
    session = compiled(m.program(decoder=m.detector(False))).session()
    frame = m.bytes(90, 80, 3)
    inside, mapped = (session.detect(frame, (4, 6, 40, 30), 0, -np.inf, 0.5, in_frame=x) for x in (False, True))
    assert inside.xyxy.min() < 0
    np.testing.assert_allclose(mapped.xyxy, ((inside.xyxy - (4, 6, 4, 6)) * (2, 3, 2, 3)).clip(0, (80, 90, 80, 90)))


def test_outputs_are_whole_even_where_the_decoder_needs_few_cells(compiled):
    m = Maker(2, 12, 20)
    decoder = m.detector(True)
    program = m.program([decoder.levels[0].classes], decoder)
    session = compiled(program).session()
    session.detect(m.image, (0, 0, 20, 12), 1, np.inf, 1)
    np.testing.assert_array_equal(session.outputs()["output0"], interpreter.outputs(program, m.values)["output0"])


@pytest.mark.parametrize(
    ("frame", "placement", "cause"),
    [
        (np.zeros((9, 9, 3), np.float32), (0, 0, 8, 8), "uint8"),
        (np.zeros((9, 9), np.uint8), (0, 0, 8, 8), "height, width, 3"),
        (np.zeros((0, 9, 3), np.uint8), (0, 0, 8, 8), "sides"),
        (np.zeros((1, 40000, 3), np.uint8), (0, 0, 8, 8), "sides"),
        (np.zeros((9, 9, 3), np.uint8), (1, 0, 8, 8), "placement"),
        (np.zeros((9, 9, 3), np.uint8), (0, -1, 8, 8), "placement"),
        (np.zeros((9, 9, 3), np.uint8), (0, 0, 0, 8), "placement"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(compiled, frame, placement, cause):
    m = Maker(0, 8, 8)
    maps = m.noise(4, floats=True)
    level = p.Level(maps, maps, maps, np.zeros((64, 1), np.float32))
    decoder = p.Decoder((level,), 1, BEST, (BEST,) * 4)
    with pytest.raises(ValueError, match=cause):
        compiled(m.program(decoder=decoder)).session().detect(frame, placement, 0, 0, 1)
