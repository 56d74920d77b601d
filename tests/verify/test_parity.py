import re
from dataclasses import replace

import numpy as np
import pytest

from edgewright.runtime import Detections, Detector
from edgewright.runtime.bundle.folder import Bundle
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import Evaluation
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.progress import silent
from edgewright.verify.reference.detections import Reference
from edgewright.verify.verdict import agreement, parity
from edgewright.verify.verdict.bounds import Bootstrap


@pytest.fixture(scope="module")
def real(converted, shared):
    """The dataset, the reference's boxes and a sound INT8 engine's."""
    dataset = open_dataset(shared / "data/coco/val")
    engine = [found[:100] for found in Detector(converted.bundle, score=0.01).map(dataset.frames())]
    return dataset, Reference(Bundle(converted.bundle)).detect(dataset, silent), engine


def judge(dataset, reference, candidate, labelled, count=None, max_drop=1.0):
    truths = [item.truth for item in dataset.items[:count]] if labelled else None
    groups = range(len(reference[:count]))
    sizes = [item.size for item in dataset.items[:count]]
    return parity.judge(reference[:count], candidate[:count], truths, groups, dataset.names, max_drop, sizes=sizes)


def hundreds(dataset, reference, candidate):
    for rows in (slice(start, start + 100) for start in range(0, 800, 100)):
        yield replace(dataset, items=dataset.items[rows]), reference[rows], candidate[rows]


def shrunk(found, share):
    inwards = share * np.array([0.5, 0.5, -0.5, -0.5])
    return [replace(f, xyxy=f.xyxy + inwards * np.tile(f.xyxy[:, 2:] - f.xyxy[:, :2], 2)) for f in found]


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
        limit = whole.drop if labelled else whole.loss
        assert 0.5 < limit < 2
        # Each bound errs one time in twenty, so any one sample may be unlucky.
        undecided = []
        for rows in (slice(start, start + 20) for start in range(0, 400, 20)):
            part = replace(real[0], items=real[0].items[rows])
            outcome = judge(part, real[1][rows], borderline[rows], labelled, max_drop=limit)
            undecided.append(outcome.verdict == "inconclusive" and "decide" in outcome.reasons[0])
        assert np.mean(undecided) >= 0.75

    def test_a_handful_of_pictures_never_passes(self, real, labelled):
        assert judge(real[0], real[1], real[1], labelled, count=5).verdict == "inconclusive"

    def test_a_sound_engine_passes_on_a_hundred_pictures(self, real, labelled):
        verdicts = [judge(*part, labelled).verdict for part in hundreds(*real)]
        assert verdicts.count("pass") >= (7 if labelled else 5) and "fail" not in verdicts

    def test_a_loss_of_one_and_a_half_points_does_not(self, real, labelled):
        spoiled, truths = shrunk(real[2], 0.05), [item.truth for item in real[0].items]
        before, after = (Evaluation(side, truths).precision().mean() for side in (real[1], spoiled))
        assert 1.2 < before - after < 2
        assert "pass" not in [judge(*part, labelled).verdict for part in hundreds(*real[:2], spoiled)]

    def test_a_blind_strip_fails_and_is_named(self, real, labelled):
        blind = [f[f.xyxy[:, 0] + f.xyxy[:, 2] < 1.7 * item.size[0]] for f, item in zip(real[2], real[0].items)]
        outcome = judge(*real[:2], blind, labelled, count=200, max_drop=10)
        assert outcome.verdict == "fail" and "lost in a region at the right" in " ".join(outcome.reasons)


def with_phantoms(truth, _):
    """With nine objects that are not there for each that is."""
    copies = truth.select(np.tile(np.arange(len(truth.labels)), 10))
    return copies._replace(xyxy=copies.xyxy + 1000 * (np.arange(len(copies.labels)) >= len(truth.labels))[:, None])


POOR_LABELS = {
    "other ids": lambda truth, _: truth._replace(labels=np.where(truth.labels < 11, truth.labels, truth.labels - 1)),
    "half missing": lambda truth, random: truth.select(random.random(len(truth.labels)) < 0.5),
    "moved": lambda truth, _: truth._replace(
        xyxy=truth.xyxy + 0.12 * np.tile(truth.xyxy[:, 2:] - truth.xyxy[:, :2], 2)
    ),
    "phantoms": with_phantoms,
}


@pytest.mark.parametrize("kind", POOR_LABELS)
def test_poor_labels_make_no_pass_easier_and_are_named(real, kind):
    dataset, reference, engine = real
    random = np.random.default_rng(0)
    poor = replace(dataset, items=[x._replace(truth=POOR_LABELS[kind](x.truth, random)) for x in dataset.items[:300]])
    outcome = judge(poor, reference, shrunk(engine, 0.1), True, count=300)
    assert outcome.verdict == "fail" and "the labels fit the reference poorly" in outcome.reasons[-1]


def test_labels_that_show_a_loss_take_a_pass_away(real):
    # The reference is sure of nothing in these pictures, and only labels can tell that its boxes there are right.
    dataset, reference, _ = real
    reference = [replace(f, scores=f.scores / 50) if index % 3 else f for index, f in enumerate(reference[:200])]
    candidate = [found[:0] if index % 3 else found for index, found in enumerate(reference)]
    verdicts = [judge(dataset, reference, candidate, labelled, count=200).verdict for labelled in (False, True)]
    assert verdicts == ["pass", "fail"]


def test_no_advice_is_absurd(real):
    for limit in (0, 0.1, 0.25, 0.4):
        reasons = " ".join(judge(*real, True, count=80, max_drop=limit).reasons)
        assert "by -" not in reasons and not re.search(r"\d\d,\d+ pictures", reasons)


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
    bounds, draws = [], Bootstrap(range(60))
    for _ in range(500):
        sample = [
            [side[i] for i in picks]
            for picks in [random.integers(20_000, size=60)]
            for side in (reference, candidate, truths)
        ]
        bounds.append(draws.map_drop(*(Evaluation(side, sample[2]) for side in sample[:2]))[2][1:])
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
