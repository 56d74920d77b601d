from dataclasses import replace

import numpy as np
import pytest

from edgewright.runtime import Detections, Detector
from edgewright.runtime.bundle import Bundle
from edgewright.verify import agreement, parity
from edgewright.verify.metrics import Evaluation, Truth
from edgewright.verify.progress import silent
from edgewright.verify.reference import Reference
from edgewright.verify.sources import open_dataset


@pytest.fixture(scope="module")
def real(converted, shared):
    """The dataset, the reference's boxes and a sound INT8 engine's."""
    dataset = open_dataset(shared / "data/coco/val")
    engine = [found[:100] for found in Detector(converted.bundle, score=0.01).map(dataset.frames())]
    return dataset, Reference(Bundle(converted.bundle)).detect(dataset, silent), engine


def judge(dataset, reference, candidate, labelled, count=None, max_drop=1.0):
    truths = [item.truth for item in dataset.items[:count]] if labelled else None
    units = range(len(reference[:count]))
    return parity.judge(reference[:count], candidate[:count], truths, units, dataset.names, max_drop)


def shifted(found, pixels):
    return [replace(f, xyxy=f.xyxy + pixels) for f in found]


@pytest.mark.parametrize("labelled", [True, False])
class TestVerdicts:
    def test_a_sound_engine_passes(self, real, labelled):
        assert judge(*real, labelled).verdict == "pass"

    def test_swapped_channels_fail(self, real, converted, labelled):
        frames = (frame[..., ::-1] for frame in real[0].frames())
        swapped = [found[:100] for found in Detector(converted.bundle, score=0.01).map(frames)]
        assert judge(*real[:2], swapped, labelled).verdict == "fail"

    def test_shifted_boxes_fail(self, real, labelled):
        assert judge(*real[:2], shifted(real[2], 6), labelled).verdict == "fail"

    def test_halved_scores_fail(self, real, labelled):
        halved = [replace(f, scores=f.scores / 2) for f in real[2]]
        assert judge(*real[:2], halved, labelled).verdict == "fail"

    def test_inflated_scores_fail(self, real, labelled):
        assert judge(*real[:2], [replace(f, scores=f.scores**0.7) for f in real[2]], labelled).verdict == "fail"

    @pytest.mark.parametrize("name", ["person", "dog", "clock"])
    def test_one_lost_class_fails(self, real, labelled, name):
        label = real[0].names.index(name)
        outcome = judge(*real[:2], [f[f.labels != label] for f in real[2]], labelled)
        assert outcome.verdict == "fail"
        assert name in outcome.reasons[-1]

    def test_a_blind_reference_never_passes(self, real, labelled):
        for blind in ([f[f.scores < 0.05] for f in real[1]], [Detections.empty()] * len(real[1])):
            assert judge(real[0], blind, blind, labelled).verdict == "inconclusive"

    def test_twenty_pictures_and_a_borderline_engine_are_inconclusive(self, real, labelled):
        # Borderline: the limit is just what this engine truly loses, over the whole set.
        borderline = shifted(real[2], 3.3 if labelled else 1.4)
        whole = judge(*real[:2], borderline, labelled)
        limit = whole.drop if labelled else whole.disagreement / parity.DISAGREEMENT_A_POINT
        assert 0.5 < limit < 2
        # Each bound errs one time in twenty, so any one sample may be unlucky.
        undecided = []
        for rows in (slice(start, start + 20) for start in range(0, 800, 20)):
            part = replace(real[0], items=real[0].items[rows])
            outcome = judge(part, real[1][rows], borderline[rows], labelled, max_drop=limit)
            undecided.append(outcome.verdict == "inconclusive" and "decide" in outcome.reasons[0])
        assert np.mean(undecided) >= 0.75

    def test_a_handful_of_pictures_never_passes(self, real, labelled):
        assert judge(real[0], real[1], real[1], labelled, count=5).verdict == "inconclusive"


def test_a_reference_with_the_wrong_classes_never_passes(real):
    muddled = [replace(f, labels=(f.labels + 1) % 80) for f in real[1]]
    assert judge(real[0], muddled, muddled, True).verdict == "inconclusive"


def simulated_picture(random):
    """Labels, a float detector's boxes, and a noisier copy of them."""
    count = random.integers(2, 8)
    corner = random.uniform(0, 500, (count + 3, 2))
    boxes, labels = np.hstack([corner, corner + 60]), random.integers(4, size=count + 3)
    scores = np.r_[random.beta(4, 2, count), random.beta(2, 4, 3)]
    first = Detections(boxes + random.normal(0, 3, boxes.shape), scores, labels)
    second = Detections(
        first.xyxy + random.normal(0, 1, boxes.shape), scores + random.normal(0, 0.03, count + 3), labels
    )
    truth = Truth(boxes[:count], labels[:count], np.zeros(count, bool))
    return first[np.argsort(-first.scores)], second[np.argsort(-second.scores)], truth


def test_each_bound_holds_about_95_percent_of_the_time():
    random = np.random.default_rng(0)
    reference, candidate, truths = zip(*(simulated_picture(random) for _ in range(20_000)))
    true_drop = Evaluation(reference, truths).precision().mean() - Evaluation(candidate, truths).precision().mean()
    bounds = []
    for _ in range(500):
        sample = [
            [side[i] for i in picks]
            for picks in [random.integers(20_000, size=60)]
            for side in (reference, candidate, truths)
        ]
        bounds.append(parity.judge(*sample, range(60), "abcd", 1.0).drop_interval)
    low, high = np.transpose(bounds)
    assert 0.92 <= (low <= true_drop).mean() <= 0.98
    assert 0.92 <= (high >= true_drop).mean() <= 0.98


def test_repeated_frames_in_one_block_add_no_certainty():
    sides = list(zip(*(simulated_picture(np.random.default_rng(seed)) for seed in range(40))))
    once = parity.judge(*sides, range(40), "abcd", 1.0)
    five = parity.judge(*(side * 5 for side in sides), [*range(40)] * 5, "abcd", 1.0)
    assert np.ptp(five.drop_interval) == pytest.approx(np.ptp(once.drop_interval), rel=0.1)


def test_a_box_clipped_to_nothing_agrees_with_itself():
    flat = Detections(np.array([[5, 40, 30, 40]], "f"), np.array([0.9], "f"), np.array([0]))
    assert agreement.best_overlap(flat, flat) == 1
