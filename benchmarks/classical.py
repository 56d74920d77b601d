"""Cascades and the HOG people detectors beside bare OpenCV: the same boxes, time in turns, and accuracy.

python benchmarks/classical.py [--pictures N] [--threads N]
"""

from __future__ import annotations

import argparse
import time

import cv2
import numpy as np
from common import DATA, VAL, WORK, row

from edgewright.export import convert
from edgewright.runtime import Detector
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import MAX_BOXES, SCORE_FLOOR, Evaluation

FACES = [DATA / "data/faces/training.xml", DATA / "data/faces/testing.xml"]


def bare(name: str):
    if name.startswith("frontal"):
        return cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_{name}.xml").detectMultiScale
    daimler = name.endswith("daimler")
    hog = cv2.HOGDescriptor((48, 96) if daimler else (64, 128), (16, 16), (8, 8), (8, 8), 9, 1, -1, 0, 0.2, True)
    weights = cv2.HOGDescriptor_getDaimlerPeopleDetector if daimler else cv2.HOGDescriptor_getDefaultPeopleDetector
    hog.setSVMDetector(weights())
    # OpenCV crashes on a frame that is smaller than the window.
    return lambda frame: hog.detectMultiScale(frame)[0] if np.all(np.array(frame.shape[1::-1]) >= hog.winSize) else ()


def race(name: str, label: str, pictures, clock) -> None:
    """`pictures` are frames with their labels, if any. Ours also looks down to the verdict's score."""
    ours, theirs = Detector(WORK / name, score=SCORE_FLOOR), bare(name)
    ours.warm()
    seconds, same, found, truths = np.zeros(2), 0, [], []
    for frame, truth in pictures:
        ticks = clock(), (boxes := ours(frame)), clock(), (xywh := theirs(frame)), clock()
        seconds += np.diff(ticks[::2])
        expected = sorted([x, y, x + w, y + h] for x, y, w, h in np.reshape(xywh, (-1, 4)).tolist())
        same += sorted(boxes[boxes.scores >= 0.25].xyxy.tolist()) == expected
        found.append(boxes[:MAX_BOXES])
        truths.append(truth)
    ap50 = "-" if truths[0] is None else float(Evaluation(found, truths).precision()[:, 0].mean())
    row(name, label, f"{same} of {len(found)}", *(seconds * 1000 / len(found)).tolist(), ap50)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pictures", type=int, default=300, help="of COCO")
    parser.add_argument("--threads", type=int, default=1, help="with one, CPU time is measured")
    options = parser.parse_args()
    cv2.setNumThreads(options.threads)
    clock = time.process_time if options.threads == 1 else time.perf_counter
    coco = open_dataset(VAL)
    person = np.where(np.array(coco.names) == "person", 0, -1)
    faces = [(picture.frame, picture.truth) for path in FACES for picture in open_dataset(path)]
    row("Model", "Pictures", "Same boxes", "Ours, ms", "OpenCV, ms", "AP50")
    for name in ("frontalface_default", "frontalface_alt2", "people", "people_daimler"):
        convert(f"opencv:{name}", WORK / name)
        if name.startswith("frontal"):
            race(name, "faces", faces, clock)
        else:
            some = coco.subset(range(min(options.pictures, len(coco))))
            race(name, "COCO", ((picture.frame, picture.truth.relabel(person)) for picture in some), clock)
        for size, count in (((160, 128), 9), ((1920, 1080), 2)) if name in ("frontalface_default", "people") else ():
            race(name, "{}x{}".format(*size), [(cv2.resize(x, size), None) for x, _ in faces[:count]], clock)


if __name__ == "__main__":
    main()
