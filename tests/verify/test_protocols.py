import json
from dataclasses import replace

import numpy as np
import pytest
from toys import random_boxes

from edgewright.runtime import Detections
from edgewright.verify import evaluate
from edgewright.verify.datasets.result_files import read_results
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.scores import measure
from edgewright.verify.metrics.truth import Truth

A, B, C = [0, 0, 10, 10], [100, 0, 110, 10], [200, 0, 210, 10]
NAMES = ("animal", "cat", "dog")


@pytest.fixture(scope="module")
def padilla(shared):
    folder = shared / "data/formats/padilla"
    return folder, json.loads((folder / "EXPECTED.json").read_text())


def test_published_coco_figures(padilla):
    folder, expected = padilla[0] / "test_coco_eval", dict(padilla[1]["test_coco_eval"])
    del expected["stated_in"]
    scores = evaluate(folder / "dets/sampled_bbox_results.json", folder / "gts/sampled_gts_bbox_area.json")
    assert {name: value / 100 for name, value in scores.coco.items()} == pytest.approx(expected, abs=1e-6)


def assert_published_voc(expected, results, labels, tolerance):
    for threshold in expected["eleven_point"]:
        scores = evaluate(results, labels, match_iou=float(threshold))
        assert scores.voc_11_point.map / 100 == pytest.approx(expected["eleven_point"][threshold], abs=tolerance)
        assert scores.voc_all_point.map / 100 == pytest.approx(expected["every_point"][threshold], abs=tolerance)


def test_published_voc_figures(padilla):
    folder, expected = padilla
    assert_published_voc(expected["test_case_1"], folder / "test_case_1/dets", folder / "test_case_1/gts", 1e-9)


@pytest.mark.parametrize("labels", ["gts_vocpascal_format", "gts_coco_format/toy_example_coco.JSON"])
@pytest.mark.parametrize("results", ["classname_abs_xywh", "classname_abs_xyx2y2", "coco_format/coco_dets.json"])
def test_published_toy_example_in_each_format(padilla, results, labels):
    folder = padilla[0] / "toyexample"
    assert_published_voc(padilla[1]["toyexample"], folder / f"dets_{results}", folder / labels, 5e-5)


def test_published_toy_example_from_fractions(padilla):
    # The published figures come from boxes rounded to pixels, which takes one IoU from 0.7514 to 0.7489.
    folder, expected = padilla[0] / "toyexample", padilla[1]["toyexample"]
    dataset = open_dataset(folder / "gts_vocpascal_format", pictures=False)
    boxes = [replace(f, xyxy=f.xyxy.round()) for f in read_results(folder / "dets_classname_rel_xcycwh", dataset)]
    for threshold, value in expected["every_point"].items():
        scores = measure(boxes, [item.truth for item in dataset.items], dataset.names, match_iou=float(threshold))
        assert scores.voc_all_point.map / 100 == pytest.approx(value, abs=5e-5)


def found(*rows):
    """From (box, score, label), best first."""
    return Detections(*(np.array(column) for column in zip(*rows))) if rows else Detections.empty()


def truth(*rows, **flags):
    boxes, labels = zip(*rows)
    flags = {"crowd": [False] * len(rows), **flags}
    return Truth(np.array(boxes, float), np.array(labels), **{name: np.array(flag) for name, flag in flags.items()})


def test_voc_neither_wants_nor_punishes_a_difficult_object():
    labels = truth((A, 0), (B, 0), (C, 0), difficult=[True, False, True])
    scores = measure([found((A, 0.9, 0), (A, 0.8, 0), (B, 0.7, 0))], [labels], NAMES)
    assert scores.voc_all_point.map == scores.voc_11_point.map == 100
    assert scores.map50 < 60
    assert measure([found()], [truth((A, 0), difficult=[True])], NAMES).voc_all_point.map is None


def test_voc_gives_a_box_no_second_try_and_coco_does():
    scores = measure([found((A, 0.9, 0), (A, 0.8, 0))], [truth((A, 0), ([1, 0, 11, 10], 0))], NAMES)
    assert (scores.voc_all_point.map, scores.open_images.map, scores.map50) == (50, 50, 100)


def test_only_coco_stops_at_a_hundred_boxes():
    scores = measure([found(*[(B, 0.9, 0)] * 199, (A, 0.1, 0))], [truth((A, 0))], NAMES)
    assert (scores.map, scores.voc_all_point.map) == (0, pytest.approx(0.5))


def test_a_group_counts_once_however_many_boxes_lie_in_it():
    labels = truth(([0, 0, 150, 50], 0), (C, 0), crowd=[True, False], group=[True, False])
    wrong = [500, 0, 510, 10]
    # A hit, an ignored box, a miss, and a hit at a precision of 2/3.
    boxes = found((A, 0.9, 0), (B, 0.8, 0), (wrong, 0.7, 0), (C, 0.6, 0))
    assert measure([boxes], [labels], NAMES).open_images.map == pytest.approx(100 * (1 + 2 / 3) / 2)
    assert measure([found((C, 0.6, 0))], [labels], NAMES).open_images.map == 50


@pytest.mark.parametrize(("verified", "cat"), [([2], 100), ([1, 2], 50), (None, 50)])
def test_open_images_punishes_only_classes_that_were_checked(verified, cat):
    labels = [truth((A, 1)), truth((A, 2))._replace(verified=verified and np.array(verified))]
    scores = measure([found((A, 0.5, 1)), found((B, 0.9, 1))], labels, NAMES)
    assert scores.open_images.classes["cat"] == cat


@pytest.mark.parametrize("listed", [[], [(A, 0.9, 0)]])
def test_a_dog_taken_for_a_cat_is_still_an_animal(listed):
    boxes = found((A, 0.9, 1), *listed, (B, 0.8, 1))
    scores = measure([boxes], [truth((A, 1), (B, 2))], NAMES, ancestors=((), (0,), (0,)))
    assert scores.open_images.classes == {"animal": 100, "cat": 100, "dog": 0}


def test_where_there_is_no_animal_a_cat_is_wrong():
    labels = [truth((A, 1)), truth((A, 2))._replace(verified=np.array([0]))]
    scores = measure([found((A, 0.5, 1)), found((B, 0.9, 1))], labels, ("animal", "cat", "car"), ((), (0,), ()))
    assert scores.open_images.classes["cat"] == 50


def test_curves_and_confusion_of_a_small_case():
    boxes = found((A, 0.9, 1), (A, 0.6, 1), (B, 0.6, 1), (C, 0.2, 2))
    scores = measure([boxes], [truth((A, 1), (B, 2), (C, 2))], NAMES)
    assert (scores.working.precision, scores.working.recall) == pytest.approx((100 / 3, 100 / 3))
    assert (scores.best.score, scores.best.f1, scores.best.false_per_picture) == pytest.approx((0.2, 400 / 7, 2))
    assert scores.confusion.names == ["cat", "dog", "(background)"]
    assert scores.confusion.counts == [[1, 0, 0], [1, 0, 1], [1, 0, 0]]
    assert [(row.name, row.objects, row.best.score) for row in scores.by_class] == [("cat", 1, 0.9), ("dog", 2, 0.2)]


@pytest.mark.parametrize("seed", range(8))
def test_the_measures_agree_with_each_other(seed):
    random = np.random.default_rng(seed)
    boxes = [random_boxes(random, 30, side=80) for _ in range(10)]
    boxes = [Detections(b.xyxy, b.scores.astype(float).round(1), b.labels) for b in boxes]
    truths = [Truth(b.xyxy[::4] + random.normal(0, 2, (8, 4)), b.labels[::4], random.random(8) < 0.1) for b in boxes]
    scores = measure(boxes, truths, NAMES)
    counts, objects = np.array(scores.confusion.counts), sum(row.objects for row in scores.by_class)
    assert counts[:-1].sum(1).tolist() == [row.objects for row in scores.by_class]
    assert 100 * counts.trace() / objects == pytest.approx(scores.working.recall)
    assert 100 * counts.trace() / counts[:, :-1].sum() == pytest.approx(scores.working.precision)
    assert scores.best.f1 == pytest.approx(max(point.f1 for point in scores.by_score))
    assert np.mean(scores.precision_by_recall) == pytest.approx(scores.map50)
    assert (np.diff([point.recall for point in scores.by_score]) <= 0).all()
