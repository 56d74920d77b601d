"""A loss in one size or region fails and is named, however little it costs on average."""

from dataclasses import replace

import numpy as np
import pytest

from edgewright.runtime import Detections
from edgewright.verify.verdict import parity, slices

FRAME = np.array([640, 480])


def picture(random, count=6):
    centre, half = random.uniform(0, FRAME, (count, 2)), np.exp(random.uniform(1.8, 5, (count, 1)))
    scores = np.sort(random.uniform(0.3, 1, count))[::-1]
    return Detections(np.hstack([centre - half, centre + half]), scores, random.integers(5, size=count))


@pytest.fixture(scope="module")
def reference():
    random = np.random.default_rng(0)
    return [picture(random) for _ in range(100)]


def faults(reference, candidate, groups=None):
    groups = np.arange(len(reference)) if groups is None else groups
    return slices.local_faults(reference, candidate, groups, [FRAME] * len(reference))


def where(found):
    """Each box's x and y in shares of the frame, and its side."""
    return (*((found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2 / FRAME).T, found.xyxy[:, 2] - found.xyxy[:, 0])


PLACES = {
    "at the right of": lambda x, y, side: x > 6 / 7,
    "at the left of": lambda x, y, side: x < 0.05,
    "at the top of": lambda x, y, side: y < 0.1,
    "at the bottom left of": lambda x, y, side: (x < 0.2) & (y > 0.8),
    "at the centre of": lambda x, y, side: (abs(x - 0.5) < 0.12) & (abs(y - 0.5) < 0.12),
    "small objects": lambda x, y, side: side < 20,
    "medium-sized objects": lambda x, y, side: (side > 50) & (side < 70),
    "large objects": lambda x, y, side: side > 220,
}


def moved(found, rows):
    return replace(found, xyxy=found.xyxy + np.outer(rows * np.maximum(where(found)[2] / 5, 3.9), [1, 0, 1, 0]))


SYMPTOMS = [
    ("lost", lambda found, rows: found[~rows]),
    ("lost", lambda found, rows: replace(found, scores=np.where(rows, found.scores / 2, found.scores))),
    ("misplaced", moved),
]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("symptom", "spoil"), SYMPTOMS)
def test_the_place_and_the_symptom_are_named(reference, place, symptom, spoil):
    (told,) = faults(reference, [spoil(found, PLACES[place](*where(found))) for found in reference])
    assert place in told and symptom in told


def test_boxes_that_only_the_candidate_has_are_named(reference):
    (told,) = faults([found[where(found)[0] > 0.1] for found in reference], reference)
    assert "invented in a region at the left" in told


def test_it_fails_at_any_limit_even_without_the_pictures_sizes(reference):
    outcome = parity.judge(reference, [f[where(f)[1] < 0.92] for f in reference], None, range(100), "abcde", 100)
    assert outcome.verdict == "fail" and parity.lost(outcome) and "bottom" in outcome.reasons[0]


@pytest.mark.parametrize("share", [0.03, 0.1, 0.4])
def test_a_loss_that_is_spread_evenly_names_no_place(reference, share):
    random = np.random.default_rng(1)
    for _ in range(10):
        assert not faults(reference, [found[random.random(len(found)) > share] for found in reference])


def test_one_still_object_in_a_video_raises_no_alarm(reference):
    random = np.random.default_rng(2)
    still = (Detections(random.normal([[2, 2, 30, 30]], 0.5), np.array([0.4]), np.array([0])) for _ in reference)
    assert not faults([Detections.join(pair) for pair in zip(reference, still)], reference)


def test_frames_of_one_block_count_once(reference):
    blind = [found[where(found)[0] < 0.9] for found in reference]
    assert faults(reference, blind) and not faults(reference, blind, np.arange(100) // 40)


def test_the_chance_of_a_run_of_faults_is_binomial():
    assert np.exp(slices._log_chance(2, 3, 0.2)) == pytest.approx(3 * 0.2**2 * 0.8 + 0.2**3)


@pytest.mark.parametrize(("before", "after"), [(0.26, 0.24), (0.24, 0.26)])
def test_one_still_object_at_the_working_score_fails_no_count(before, after):
    random = np.random.default_rng(1)
    moving = [picture(random, 2) for _ in range(100)]

    def video(score):
        still = Detections(np.array([[2.0, 2, 60, 60]]), np.array([score]), np.array([0]))
        return [Detections.join([found, still]) for found in moving]

    assert parity.judge(video(before), video(after), None, range(100), "abcde", 1.0).verdict == "pass"
