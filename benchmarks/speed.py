"""Race edgewright against the stock route, from frame to boxes. Run it with nothing else on the machine.

python benchmarks/speed.py [--races N] [--gains-only] [MODEL]...

Bundles and stock engines are made on the first run and kept under build/benchmarks. To race as a CPU with only AVX2,
set EDGEWRIGHT_CPU=avx2 and ONEDNN_MAX_CPU_ISA=AVX2. To race on one core, start it with `taskset -c 0`.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import stock
from common import CALIB, VAL, VIDEO, WORK, Published, chosen_models, row

from edgewright.runtime import Detector
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.device import this_device
from edgewright.runtime.engines import Settings
from edgewright.verify import verify
from edgewright.verify.benchmark.timing import at_work, time_in_turns

FRAMES, ROUNDS = 48, 3
FIRST_BOXES = """
import re, sys
from edgewright.runtime import Detector
Detector(sys.argv[1])(sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], flush=True)
"""

Rival = Callable[[np.ndarray], object]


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


def middle_race(theirs: Rival, ours: Rival, frames: Sequence[np.ndarray], races: int) -> tuple[float, float]:
    """Seconds a frame for each. A shared machine's speed changes within seconds, so the middle gain counts."""
    results = [tuple(time_in_turns({"theirs": theirs, "ours": ours}, frames, ROUNDS).values()) for _ in range(races)]
    return sorted(results, key=lambda times: times[0] / times[1])[races // 2]


def measure(name: str, model: Published, pictures: list[Path], races: int, gains_only: bool) -> list[float]:
    """Print a model's row, and return its gains."""
    paths = bundle(model), bundle(model, "--frame", "1280x720")
    general, fixed = (Detector(path) for path in paths)
    mixed = [cv2.imread(str(path)) for path in pictures]
    wide = [cv2.resize(frame, (1280, 720)) for frame in mixed]
    rivals = [stock.on_openvino(model, network) for network in (stock.float_model(model), stock.fair_int8(model))]
    heat = time_in_turns(dict(enumerate(rivals)), mixed[::4])
    fastest = rivals[min(heat, key=heat.__getitem__)]
    cells: list[object] = [", ".join(f"{x.result.engine} {x.result.precision} {x.verdict}" for x in (general, fixed))]
    gains = []
    for detector, frames in ((general, mixed), (fixed, wide)):
        theirs, ours = middle_race(fastest, detector, frames, races)
        gains.append(theirs / ours)
        cells += [theirs * 1000, ours * 1000, f"{gains[-1]:.2f}×"]
    if not gains_only:
        opened = Bundle(paths[0])
        fallback = at_work(opened.pipeline(opened.manifest.variants[0], "openvino", Settings(), cached=False))
        loops = (lambda: list(map(fastest, video_frames())), lambda: list(fixed.map(video_frames())))
        for theirs, ours in (middle_race(fastest, fallback, mixed, 1), map(seconds, loops)):
            gains.append(theirs / ours)
            cells.append(f"{gains[-1]:.2f}×")
        cells += sorted(first_boxes(paths[0], pictures[0]) for _ in range(3))[1]
    row(name, *cells)
    return gains


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--races", type=int, default=5)
    parser.add_argument("--gains-only", action="store_true", help="leave out the fallback, the video and the start")
    arguments = parser.parse_args()
    print(this_device())
    columns = [f"{frames}: {cell}" for frames in ("COCO", "720p") for cell in ("stock ms", "our ms", "gain")]
    row("model", "shipped", *columns, *([] if arguments.gains_only else ["fallback", "video", "start s", "MB"]))
    pictures = sorted((VAL / "images").iterdir())
    pictures = pictures[:: len(pictures) // FRAMES][:FRAMES]
    models = chosen_models(arguments.models).items()
    gains = [measure(name, model, pictures, arguments.races, arguments.gains_only) for name, model in models]
    mixed, *others = (f"{value:.2f}×" for value in np.exp(np.log(gains).mean(0)))
    row("geometric mean", "", "", "", mixed, "", "", *others)


if __name__ == "__main__":
    main()
