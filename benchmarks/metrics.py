"""Scoring 500,000 detections on 5,000 pictures, against pycocotools: `python benchmarks/metrics.py [ROUNDS]`.

The boxes are simulated. Times are the process's CPU seconds, the median of rounds that are taken in turns.
"""

from __future__ import annotations

import contextlib
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import row
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgewright.verify import evaluate
from edgewright.verify.datasets.result_files import read_results
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import Evaluation
from edgewright.verify.verdict import parity

PICTURES, BOXES = 5000, 100
# Classes, and mean objects a picture.
SETS = {"80 classes, 7 objects a picture": (80, 7), "1 class, 7 objects": (1, 7), "3 classes, 40 objects": (3, 40)}


def simulate(folder: Path, classes: int, objects: int) -> tuple[Path, Path]:
    """Classes are skewed as COCO's are. Each object draws about three boxes of mixed quality, among clutter."""
    random = np.random.default_rng(0)
    shares = 1 / np.arange(1, classes + 1)

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        boxes = np.hstack([random.uniform(0, 450, (count, 2)), np.exp(random.uniform(2.3, 5.5, (count, 2)))])
        return boxes, 1 + random.choice(classes, count, p=shares / shares.sum())

    labels, found = [], []
    for image in range(PICTURES):
        boxes, kinds = draw(1 + random.poisson(objects - 1))
        for box, kind in zip(boxes.round(2).tolist(), kinds.tolist(), strict=True):
            facts = {"id": len(labels) + 1, "area": box[2] * box[3], "iscrowd": int(random.random() < 0.01)}
            labels.append({"image_id": image, "category_id": kind, "bbox": box, **facts})
        near = random.integers(len(boxes), size=min(3 * len(boxes), BOXES))
        error = random.uniform(0.01, 0.25, (len(near), 1))
        moved = np.abs(boxes[near] + random.normal(size=(len(near), 4)) * error * np.tile(boxes[near, 2:], 2))
        clutter, clutter_kinds = draw(BOXES - len(near))
        scores = np.r_[random.beta(1, 20 * error[:, 0]), random.beta(1, 15, len(clutter))]
        columns = np.vstack([moved, clutter]).round(2), np.r_[kinds[near], clutter_kinds], scores.round(5)
        for box, kind, score in zip(*(column.tolist() for column in columns), strict=True):
            found.append({"image_id": image, "category_id": kind, "bbox": box, "score": score})
    images = [{"id": image, "file_name": f"{image}.jpg", "width": 720, "height": 720} for image in range(PICTURES)]
    categories = [{"id": kind + 1, "name": f"c{kind}"} for kind in range(classes)]
    paths = folder / "labels.json", folder / "found.json"
    paths[0].write_text(json.dumps({"info": {}, "images": images, "annotations": labels, "categories": categories}))
    paths[1].write_text(json.dumps(found))
    return paths


def timed(work: Callable[..., object], *arguments: object) -> tuple[float, object]:
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def peer(labels: Path, results: Path, kind: str = "bbox") -> tuple[float, np.ndarray]:
    """The time without reading the files, and the twelve figures."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(labels)
        scorer = COCOeval(truth, truth.loadRes(str(results)), kind)
        seconds = sum(timed(step)[0] for step in (scorer.evaluate, scorer.accumulate, scorer.summarize))
    return seconds, scorer.stats * 100


def one_round(labels: Path, results: Path) -> list[float]:
    theirs, (their_scoring, twelve) = timed(peer, labels, results)
    ours, scores = timed(evaluate, results, labels)
    np.testing.assert_allclose(list(scores.coco.values()), twelve, atol=1e-3, rtol=0)
    dataset = open_dataset(labels, pictures=False)
    found, truths = read_results(results, dataset), [item.truth for item in dataset.items]
    scoring = timed(lambda: Evaluation(found, truths).summary())[0]
    engine = [replace(boxes, xyxy=boxes.xyxy + 0.5) for boxes in found]
    verdict = timed(parity.judge, found, engine, truths, range(PICTURES), dataset.names, 1.0)[0]
    return [their_scoring, scoring, theirs, ours, verdict]


def main() -> None:
    row("Set", "pycocotools, scoring", "edgewright", "pycocotools, from files", "edgewright eval", "The verdict")
    row(*["---"] * 6)
    for name, shape in SETS.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = simulate(Path(folder), *shape)
            a, b, c, d, e = np.median([one_round(*paths) for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3)], 0)
        row(name, f"{a:.1f}", f"{b:.2f} ({a / b:.0f}×)", f"{c:.1f}", f"{d:.2f} ({c / d:.0f}×)", f"{e:.1f}")


if __name__ == "__main__":
    main()
