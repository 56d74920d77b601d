"""Race edgewright against the stock route, from frame to boxes. Run it with nothing else on the machine.

python benchmarks/speed.py [MODEL]...

Bundles and stock engines are made on the first run and kept under build/benchmarks.
"""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import stock
from common import CALIB, VAL, VIDEO, WORK, Published, chosen_models, row

from edgewright.runtime import Detector
from edgewright.runtime.device import this_device
from edgewright.verify import bench, verify
from edgewright.verify.benchmark.timing import time_in_turns

# A shared machine's speed changes within seconds, so short races are repeated, and the middle one counts.
FRAMES, ROUNDS, RACES = 48, 3, 11
FIRST_BOXES = """
import re, sys
from edgewright.runtime import Detector
Detector(sys.argv[1])(sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], flush=True)
"""


def bundle(model: Published, *options: str) -> Path:
    """Made as a user would, with default settings."""
    path = WORK / "-".join([model.path.stem, *options[1:]])
    if not path.exists():
        command = ["convert", model.path, "--calib", CALIB, "--data", VAL, "-o", path, *options]
        subprocess.run([sys.executable, "-m", "edgewright.cli", *command], stdout=sys.stderr, check=False)
    # Thread counts race again, in case the machine was busy or was another one.
    verify(path)
    return path


def video_frames() -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(str(VIDEO))
    while (frame := capture.read()[1]) is not None:
        yield frame


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def first_boxes(path: Path, picture: Path) -> tuple[float, int]:
    """Seconds from starting a process to its first boxes, and its peak resident megabytes."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", FIRST_BOXES, path, picture], stdout=subprocess.PIPE) as process:
        kilobytes = int(process.stdout.readline())
        return time.perf_counter() - start, kilobytes // 1024


def measure(name: str, model: Published, pictures: list[Path]) -> list[float]:
    networks = {"float": stock.float_model(model), "int8": stock.nncf_model(model)}
    paths = bundle(model), bundle(model, "--frame", "1280x720")
    rivals = {key: stock.on_openvino(model, network) for key, network in networks.items()}
    mixed = [cv2.imread(str(path)) for path in pictures]
    wide = [cv2.resize(frame, (1280, 720)) for frame in mixed]
    general, fixed = (Detector(path) for path in paths)
    cells, ratios = [], []
    for ours, frames in ((general, mixed), (fixed, wide)):
        heat = time_in_turns(rivals, frames)
        fastest = min(rivals, key=heat.__getitem__)
        races = [time_in_turns({"stock": rivals[fastest], "ours": ours}, frames, ROUNDS) for _ in range(RACES)]
        times = sorted(races, key=lambda times: times["stock"] / times["ours"])[RACES // 2]
        ratios.append(times["stock"] / times["ours"])
        cells += [times["stock"] * 1000, times["ours"] * 1000, f"{ratios[-1]:.2f}×"]
    loops = (lambda: list(map(rivals[fastest], video_frames())), lambda: list(fixed.map(video_frames())))
    theirs, ours = np.median([[seconds(loop) for loop in loops] for _ in range(3)], axis=0)
    ratios.append(theirs / ours)
    stages = bench(paths[0], VAL, seconds=2).stages_ms
    low = Detector(paths[0], score=0.01)
    crowded = max(mixed, key=lambda frame: len(low(frame)))
    empty = np.full_like(crowded, 128)
    load = time_in_turns({"crowded": low, "empty": lambda _: low(empty)}, [crowded] * 8)
    start, memory = sorted(first_boxes(paths[0], pictures[0]) for _ in range(3))[1]
    shipped = ", ".join(f"{detector.result.precision} {detector.verdict}" for detector in (general, fixed))
    host = f"{1 - stages['engine'] / sum(stages.values()):.0%}"
    row(name, *cells, f"{ratios[-1]:.2f}×", host, f"{load['crowded'] / load['empty']:.2f}×", start, memory, shipped)
    return ratios


def main() -> None:
    print(this_device())
    columns = [f"{frames}: {cell}" for frames in ("COCO", "720p") for cell in ("stock ms", "our ms", "gain")]
    row("model", *columns, "video", "host", "crowded", "start s", "MB", "shipped")
    pictures = sorted((VAL / "images").iterdir())
    pictures = pictures[:: len(pictures) // FRAMES][:FRAMES]
    ratios = [measure(name, model, pictures) for name, model in chosen_models(sys.argv[1:]).items()]
    mixed, wide, video = (f"{value:.2f}×" for value in np.exp(np.log(ratios).mean(0)))
    row("geometric mean", "", "", mixed, "", "", wide, video)


if __name__ == "__main__":
    main()
