"""How many objects selective search proposes, and how fast, beside OpenCV's own fast preset.

python benchmarks/proposals.py [DATA]... [--pictures 40]
python benchmarks/proposals.py DATA --bundle BUNDLE    where a frame's time goes
"""

from __future__ import annotations

import argparse
import collections
import time
from pathlib import Path

import cv2
import numpy as np
from common import DATA, VAL

from edgewright.runtime import Detector
from edgewright.runtime.hosts import base, pooling, rcnn, selective
from edgewright.runtime.inference.nms import areas, intersections
from edgewright.verify.datasets.sources import open_dataset


def ours(frame: np.ndarray, side: int, count: int) -> np.ndarray:
    xyxy = selective.regions(frame, side)
    return xyxy[selective.likeliest(xyxy, count)]


def preset(frame: np.ndarray, side: int, count: int) -> np.ndarray:
    scale, search = side / max(frame.shape), selective.segmentation().createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    search.switchToSelectiveSearchFast()
    return search.process()[:count].reshape(-1, 2, 2).cumsum(1).reshape(-1, 4) / scale


SEARCHES = {"default": (ours, 192, 300), "OpenCV's fast": (preset, 256, 300), "published forms": (ours, 500, 2000)}


def split(bundle: Path, frames: list[np.ndarray]) -> None:
    spent: dict[str, float] = collections.defaultdict(float)

    def timed(work):
        def call(*given):
            started, result = time.process_time(), work(*given)
            name = f"graph {given[0].input.shape}" if isinstance(given[0], base.Stage) else work.__name__
            spent[name] += time.process_time() - started
            return result

        return call

    detect = Detector(bundle, threads=1)
    detect(frames[0])
    for owner, name in ((selective, "regions"), (selective, "likeliest"), (pooling, "max_pool"), (rcnn, "warp")):
        setattr(owner, name, timed(getattr(owner, name)))
    base.Stage.run, rcnn.Rcnn.find = timed(base.Stage.run), timed(rcnn.Rcnn.find)
    for frame in frames:
        detect(frame)
    print(", ".join(f"{name} {seconds / len(frames) * 1e3:.0f} ms" for name, seconds in spent.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="*", type=Path, default=[DATA / "data/bccd", VAL])
    parser.add_argument("--pictures", type=int, default=40)
    parser.add_argument("--bundle", type=Path)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    for path in options.data:
        dataset = open_dataset(path)
        pictures = list(dataset.subset(np.random.default_rng(0).permutation(len(dataset))[: options.pictures]))
        if options.bundle:
            split(options.bundle, [picture.frame for picture in pictures])
            continue
        for name, (search, side, count) in SEARCHES.items():
            started = time.process_time()
            found = [search(picture.frame, side, count) for picture in pictures]
            seconds, best = (time.process_time() - started) / len(pictures), []
            for picture, xyxy in zip(pictures, found, strict=True):
                for box in picture.truth.xyxy[~picture.truth.crowd]:
                    shared = intersections(box, xyxy)
                    best.append((shared / (areas(box) + areas(xyxy) - shared)).max())
            half, close = (100 * np.mean(np.array(best) >= iou) for iou in (0.5, 0.7))
            print(
                f"{path}, {name}: {np.mean([len(x) for x in found]):.0f} proposals in {seconds * 1e3:.0f} ms of CPU; "
                f"of {len(best)} objects, {half:.0f}% at IoU 0.5 and {close:.0f}% at 0.7",
                flush=True,
            )


if __name__ == "__main__":
    main()
