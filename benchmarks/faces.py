"""MTCNN against facenet-pytorch, from a decoded frame to faces and landmarks. They take turns on the same cores.

python benchmarks/faces.py [BUNDLE]... [--cpu-time]    by default it converts the shared weights in FP32
"""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from common import DATA, VAL, WORK, row
from facenet_pytorch import MTCNN

from edgewright.export import convert
from edgewright.runtime import Detector
from edgewright.runtime.device import cores
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import iou

FACES = DATA / "data/faces"


def scenes(portraits: list[np.ndarray]) -> dict[str, list[np.ndarray]]:
    labels = json.loads((VAL / "instances.json").read_text())
    people = {box["image_id"] for box in labels["annotations"] if box["category_id"] == 1}
    coco = [
        cv2.imread(str(VAL / "images" / x["file_name"]))
        for x in labels["images"]
        if x["id"] in people and x["id"] % 16 == 0
    ]
    video = list(open_dataset(DATA / "data/videos/one-by-one-person-detection.mp4").frames(6))
    crowd = np.vstack(
        [np.hstack([cv2.resize(x, (480, 360)) for x in (portraits * 2)[at : at + 4]]) for at in (0, 4, 8)]
    )
    return {
        "dlib's 9 pictures": portraits,
        "COCO, with people": coco[:10],
        "video, {1}x{0}".format(*video[0].shape): video,
        "that video at 1080p": [cv2.resize(video[1], (1920, 1080))],
        "a crowd at 1080p": [crowd],
        "one face in 64x64": [portraits[0][y : y + 64, x : x + 64] for x, y in ((180, 76), (144, 100), (280, 72))] * 4,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundles", nargs="*", type=Path, metavar="BUNDLE")
    parser.add_argument("--cpu-time", action="store_true", help="one thread each, for a machine that is not idle")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    threads, clock = (1, time.process_time) if options.cpu_time else (cores(), time.perf_counter)
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    if not options.bundles and not (WORK / "mtcnn").exists():
        convert(DATA / "models/mtcnn_pnet.pt", WORK / "mtcnn")
    detectors = [Detector(bundle, threads=int(options.cpu_time)) for bundle in options.bundles or [WORK / "mtcnn"]]
    peer = MTCNN()

    def theirs(frame: np.ndarray) -> np.ndarray:
        boxes = peer.detect(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), landmarks=True)[0]
        return np.zeros((0, 4)) if boxes is None else np.clip(boxes.astype(float), 0, frame.shape[1::-1] * 2)

    rivals = [theirs, *(lambda frame, detector=detector: detector(frame).xyxy for detector in detectors)]
    names = ["facenet-pytorch", *(f"{x.result.engine} {x.result.precision}" for x in detectors)]
    labelled = [picture for name in ("training.xml", "testing.xml") for picture in open_dataset(FACES / name)]
    for name, detect in zip(names, rivals, strict=True):
        found = np.concatenate([iou(truth.xyxy, detect(frame)).max(1, initial=0) for _, frame, truth in labelled])
        print(f"{name} finds {(found >= 0.4).sum()} of {len(found)} faces at IoU 0.4")
    print(f"\nMilliseconds a frame on {threads} threads; times facenet-pytorch's speed; its faces matched at IoU 0.9\n")
    row("Frames", *names)
    row(*["---"] * (len(names) + 1))
    for title, frames in scenes([picture.frame for picture in labelled]).items():
        seconds, boxes = np.zeros((options.rounds, len(rivals))), [[] for _ in rivals]
        for turn, index in np.ndindex(seconds.shape):
            # The last rival's threads may still be spinning.
            time.sleep(0.05)
            start = clock()
            boxes[index] = [rivals[index](frame) for frame in frames]
            seconds[turn, index] = (clock() - start) / len(frames)
        first, *others = np.median(seconds, 0) * 1000
        same = [
            sum((iou(*pair).max(1, initial=0) >= 0.9).sum() for pair in zip(boxes[0], own, strict=True))
            for own in boxes[1:]
        ]
        cells = (f"{ms:.1f}; {first / ms:.1f}x; {count}" for ms, count in zip(others, same, strict=True))
        row(title, f"{first:.1f}; {sum(map(len, boxes[0]))} faces", *cells)


if __name__ == "__main__":
    main()
