import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from toys import random_boxes

from edgewright.runtime import Detections, Detector
from edgewright.verify import evaluate
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import RECALLS, Evaluation
from edgewright.verify.metrics.truth import Truth


def assert_equals_pycocotools(annotations, results):
    truth = COCO(annotations)
    scorer = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    ours = evaluate(results, annotations)
    twelve = [-100 if value is None else value for value in ours.coco.values()]
    np.testing.assert_allclose(twelve, scorer.stats * 100, atol=1e-6, rtol=0)
    np.testing.assert_allclose([ours.map, ours.map50, ours.map75], scorer.stats[:3] * 100, atol=1e-6, rtol=0)
    return ours


@pytest.mark.parametrize("seed", range(12))
def test_equals_pycocotools_with_ties_crowds_and_long_lists(seed, tmp_path):
    random = np.random.default_rng(seed)

    def box(image, **more):
        # On a coarse grid, so that equal IoUs and scores are common.
        bbox = (random.integers((0, 0, 2, 2), (3, 3, 6, 6)) * (8, 16, 24)[seed % 3]).tolist()
        return {"image_id": image, "category_id": int(random.choice([2, 5, 90])), "bbox": bbox, **more}

    images = random.permutation(40)[:12].tolist()
    labels = [box(i, iscrowd=int(random.random() < 0.15)) for i in images for _ in range(random.integers(7))]
    for label in labels:
        label["area"] = label["bbox"][2] * label["bbox"][3] * random.choice([0.5, 1])
    counts = [400, *random.integers(12, size=len(images))]
    found = [box(i, score=round(random.random(), 1)) for i, count in zip(images, counts) for _ in range(count)]
    data = {
        "info": {},
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in images],
        "annotations": [{**label, "id": index + 1} for index, label in enumerate(labels)],
        "categories": [{"id": key, "name": f"c{key}"} for key in (90, 2, 5, 7)],
    }
    (tmp_path / "labels.json").write_text(json.dumps(data))
    (tmp_path / "found.json").write_text(json.dumps(found))
    assert_equals_pycocotools(tmp_path / "labels.json", tmp_path / "found.json")


def test_equals_pycocotools_on_a_real_engine(converted, shared, tmp_path):
    val = shared / "data/coco/val"
    dataset, detector = open_dataset(val), Detector(converted.bundle, score=0.01)
    results = [
        {"image_id": item.id, "category_id": dataset.category_ids[label], "bbox": [x, y, r - x, b - y], "score": score}
        for item, found in zip(dataset.items, detector.map(item.path for item in dataset.items))
        for (x, y, r, b), score, label in zip(found.xyxy[:100].tolist(), found.scores.tolist(), found.labels)
    ]
    (tmp_path / "found.json").write_text(json.dumps(results))
    scores = assert_equals_pycocotools(val / "instances.json", tmp_path / "found.json")
    assert scores.map == pytest.approx(converted.targets[0].map, abs=1e-3)


@pytest.mark.parametrize("draws", [4, 300])
def test_weighing_a_picture_equals_repeating_it(draws):
    random = np.random.default_rng(0)
    found = [random_boxes(random, 20) for _ in range(15)]
    truths = [Truth(f.xyxy[::3] + random.normal(0, 3, (7, 4)), f.labels[::3], random.random(7) < 0.2) for f in found]
    weights = random.integers(3, size=(draws, 15))
    for row, value in zip(weights[:20], Evaluation(found, truths).resampled_map(weights)):
        repeated = np.repeat(np.arange(15), row)
        plain = Evaluation([found[i] for i in repeated], [truths[i] for i in repeated]).precision().mean()
        assert value == pytest.approx(plain)


def test_weighed_recalls_round_as_plain_ones():
    # Counts such as 20 and 100 land on COCO's recalls, where 7 / 100 is less than the 0.07 that it uses.
    box = np.array([[0.0, 0, 10, 10]])
    found = [Detections(box, np.ones(1), np.zeros(1, int)), Detections.empty()]
    truths = [Truth(box, np.zeros(1, int), np.zeros(1, bool))] * 2
    weights = np.array([(hits, size - hits) for size in (1, 20, 25, 50, 100, 300) for hits in range(size + 1)])
    expected = [100 * (hits / (hits + rest) >= RECALLS).mean() * (hits > 0) for hits, rest in weights]
    np.testing.assert_allclose(Evaluation(found, truths).resampled_map(weights), expected)
