"""The figures of docs/parts.md. Models that the benchmark's folder already holds are not trained again.

python benchmarks/parts.py dpm TRAIN TEST [--size N]      DPM against its root filter alone
python benchmarks/parts.py hands TRAIN TEST [--size N]    each source of proposals against all three
python benchmarks/parts.py speed MODEL PICTURE            time and memory by the frame's area
"""

from __future__ import annotations

import argparse
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from common import WORK

from edgewright.models.loading import load_checkpoint
from edgewright.models.training import train
from edgewright.models.training.validation import pipeline
from edgewright.runtime.detections import Detections
from edgewright.runtime.hosts.classical.hands import SOURCES, Hands
from edgewright.runtime.hosts.margins import as_scores
from edgewright.runtime.inference.nms import nms
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import Evaluation, iou
from edgewright.verify.reference.detections import scored
from edgewright.verify.verdict.bounds import Bootstrap, Estimate


def trained(arch: str, data: Path, size: int | None) -> tuple:
    path = WORK / "parts" / f"{arch}-{data.name}-{size or 'default'}" / "best.safetensors"
    if not path.exists():
        started = time.process_time()
        train(arch, data, path.parent, size=size, log=print)
        print(f"{arch}: trained in {time.process_time() - started:.0f} s of CPU")
    return load_checkpoint(path)


def bounds(estimate: Estimate) -> str:
    return f"{estimate.value:+.1f} (one-sided 95% bounds {estimate.low:+.1f} and {estimate.high:+.1f})"


def evaluated(name: str, found: list[Detections], truths: list) -> Evaluation:
    evaluation = Evaluation(found, truths)
    precision, hits = evaluation.precision(), evaluation.hits(0.25).sum()
    boxes = sum((each.scores >= 0.25).sum() for each in found)
    print(f"{name}: mAP {precision.mean():.1f}, mAP50 {precision[:, 0].mean():.1f}; at 0.25, {hits} of {boxes} right")
    few = Evaluation([each[:5] for each in found], truths)
    print(f"  recall of a picture's 5 best boxes: {100 * few.hits(0).sum() / few.objects.sum():.1f}")
    return evaluation


def dpm(data: Path, test: Path, size: int | None) -> None:
    pictures, sides = open_dataset(test), []
    for arch in ("dpm", "dpm-root"):
        saved, network = trained(arch, data, size)
        detect = pipeline(network, saved.spec)
        sides.append(
            evaluated(arch, *zip(*((scored(detect, frame), truth) for _, frame, truth in pictures), strict=True))
        )
    gain = Bootstrap([item.group for item in pictures.items]).map_drop(*sides)[2]
    print(f"{len(pictures)} pictures, {sides[0].objects.sum()} objects; parts add {bounds(gain)} points of mAP")


def hands(data: Path, test: Path, size: int | None) -> None:
    (saved, network), pictures = trained("hands", data, size), open_dataset(test)
    program, names = Hands(saved.spec, {}, network.tables()), (*SOURCES, "all")
    weights = program.tables["combination"]
    overlaps, counts, found, truths = [], [], [], []
    for _, frame, truth in pictures:
        boxes, sources, evidence = program.propose(frame)
        chosen = [*(sources == source for source in range(len(SOURCES))), sources >= 0]
        # Alone, a source ranks its boxes by its own evidence.
        margins = *evidence.T[:2], evidence[:, 2] - evidence[:, 3], evidence @ weights[:-1] + weights[-1]
        own = [
            Detections(boxes, as_scores(x), np.zeros_like(sources))[rows]
            for x, rows in zip(margins, chosen, strict=True)
        ]
        found.append([each[nms(each, saved.spec.iou)] for each in own])
        overlaps.append(np.array([iou(each.xyxy, truth.xyxy[~truth.crowd]).max(0, initial=0) for each in own]))
        counts.append(list(map(len, own)))
        truths.append(truth)
    draws, objects = Bootstrap([item.group for item in pictures.items]), np.array([x.shape[1] for x in overlaps])
    print(f"{len(pictures)} pictures, {objects.sum()} hands; boxes a picture of {names}: {np.mean(counts, 0).round(1)}")
    for least in (0.5, 0.7):
        hits = np.array([(x >= least).sum(1) for x in overlaps])
        gain = draws.estimate(draws.percent(hits[:, -1] - hits[:, hits[:, :-1].sum(0).argmax()], objects))
        print(
            f"recall at IoU {least}: {(100 * hits.sum(0) / objects.sum()).round(1)}; all, less the best: {bounds(gain)}"
        )
    *alone, together = (
        evaluated(name, each, truths) for name, each in zip(names, zip(*found, strict=True), strict=True)
    )
    best = max(alone, key=lambda evaluation: evaluation.precision().mean())
    print(f"mAP of all, less the best: {bounds(draws.map_drop(together, best)[2])}")


def speed(model: Path, picture: Path, _: int | None) -> None:
    saved, network = load_checkpoint(model)
    cv2.setNumThreads(1)
    detect = pipeline(network, replace(saved.spec, input=replace(saved.spec.input, width=4096, height=4096)))
    for size in ((256, 192), (512, 384), (1024, 768), (2048, 1536)):
        frame = cv2.resize(cv2.imread(str(picture)), size)
        tracemalloc.start()
        detect(frame, 0.25)
        peak, seconds = tracemalloc.get_traced_memory()[1], []
        tracemalloc.stop()
        for score in (0.25, 0.01):
            started = time.process_time()
            detect(frame, score)
            seconds.append(time.process_time() - started)
        print(f"{size}: {1e3 * seconds[0]:.0f} ms of CPU, {1e3 * seconds[1]:.0f} at score 0.01; {peak / 2**20:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    jobs = {job.__name__: job for job in (dpm, hands, speed)}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("paths", type=Path, nargs=2)
    parser.add_argument("--size", type=int)
    options = parser.parse_args()
    jobs[options.job](*options.paths, options.size)


if __name__ == "__main__":
    main()
