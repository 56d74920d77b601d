"""Measure what an application that is left running depends on. Run it with nothing else on the machine.

python benchmarks/runtime.py [imports] [memory] [rtsp] [serve] [tiles]

`rtsp` needs mediamtx on PATH, and `serve` needs wrk. Bundles are made on the first run, as for speed.py.
"""

from __future__ import annotations

import itertools
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import CALIB, MODELS, VAL, WORK, row

from edgewright.runtime import Detections, Detector
from edgewright.runtime.device import this_device
from edgewright.runtime.io.media import read_picture

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.append(str(TESTS))
EDGEWRIGHT = [sys.executable, "-m", "edgewright.cli"]
PICTURES = sorted((VAL / "images").iterdir())[:48]
IMPORT = """
import time, numpy, cv2, openvino
start = time.perf_counter()
import edgewright.runtime, edgewright.runtime.engines.openvino
print(time.perf_counter() - start)
"""
POSTS = """
local posts, turn = {}, 0
function init(paths)
  for i, path in ipairs(paths) do posts[i] = wrk.format("POST", "/detect", {}, io.open(path, "rb"):read("*a")) end
end
function request()
  turn = turn % #posts + 1
  return posts[turn]
end
"""


def bundle(name: str) -> Path:
    model = MODELS[name].path
    path = WORK / model.stem
    if not path.exists():
        subprocess.run([*EDGEWRIGHT, "convert", model, "--calib", CALIB, "--data", VAL, "-o", path], stdout=sys.stderr)
    return path


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 2**20


def imports() -> None:
    """With bytecode, as pip leaves it. The first run writes that."""
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        times = [float(subprocess.check_output([sys.executable, "-c", IMPORT], env=env)) * 1000 for _ in range(10)][1:]
    row("import, after NumPy, OpenCV and OpenVINO: median ms", statistics.median(times))


def memory() -> None:
    """A tiny network, so that 100,000 frames are quick, at a score that gives every frame boxes."""
    random = np.random.default_rng(0)
    frames = [random.integers(256, size=(*size, 3), dtype=np.uint8) for size in random.integers(32, 300, (50, 2))]
    with tempfile.TemporaryDirectory() as folder:
        detector = Detector(shutil.copytree(TESTS / "runtime/format1", Path(folder, "toy")), score=0.39)
        for name, run in (("detector(frame)", lambda items: map(detector, items)), ("map", detector.map)):
            results = enumerate(run(itertools.islice(itertools.cycle(frames), 100_000)), 1)
            marks = [megabytes(psutil.Process()) for count, _ in results if count in (1000, 10_000, 100_000)]
            row(f"{name}: MB after 1,000, 10,000 and 100,000 frames", *marks)


def rtsp() -> None:
    from rtsp import Camera, age

    detector = Detector(bundle("YOLOX-Nano"))
    with tempfile.TemporaryDirectory() as folder, Camera(Path(folder), 1280, 720, gop=25) as camera:
        blank, inferences = np.zeros((720, 1280, 3), np.uint8), []
        for _ in range(30):
            start = time.perf_counter()
            detector(blank)
            inferences.append(time.perf_counter() - start)
        row("two frames and one inference, ms", 1000 * (2 / camera.fps + statistics.median(inferences)))
        stream, random = detector.stream(camera.url), np.random.default_rng(0)
        for pause, count in ((0.2, 100), (0, 100)):
            lags = []
            for seen in itertools.islice(stream, count):
                lags.append(age(seen.frame) * 1000)
                time.sleep(pause * random.uniform(0.5, 1.5))
            row(
                f"lag with {pause} s of other work a frame, ms: median, 95%, worst", *np.percentile(lags, (50, 95, 100))
            )
        (reader,) = (p for p in psutil.Process().children() if "reader.py" in p.cmdline()[-1])
        row("the reader's MB: resident, its own", megabytes(reader), reader.memory_full_info().uss / 2**20)
        resumed = []
        for down in (0.1, 0.7, 1.3, 3, 6):
            camera.kill()
            time.sleep(down)
            camera.start()
            restarted = time.time()
            next(seen for seen in stream if seen.time > restarted)
            resumed.append(time.time() - restarted)
        row("seconds from each restart of the server to boxes", *resumed)
        camera.server.send_signal(signal.SIGSTOP)
        time.sleep(1)
        start = time.perf_counter()
        stream.close()
        row("close() on a stalled source, ms", (time.perf_counter() - start) * 1000)


def load(url: str, connections: int, seconds: int) -> tuple[float, float]:
    """Answers with boxes, and refusals, a second."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(POSTS, file=script, flush=True)
        command = [
            "wrk",
            "-t1",
            f"-c{connections}",
            f"-d{seconds}",
            "--timeout=20",
            "-s",
            script.name,
            url,
            "--",
            *PICTURES,
        ]
        text = subprocess.check_output(command, text=True)
    assert "Socket errors" not in text, text
    total, elapsed = map(float, re.search(r"(\d+) requests in ([\d.]+)s", text).groups())
    refused = sum(map(int, re.findall(r"Non-2xx or 3xx responses: (\d+)", text)))
    return (total - refused) / elapsed, refused / elapsed


def rate(results: object, seconds: int) -> float:
    start = time.perf_counter()
    count = sum(1 for _ in itertools.takewhile(lambda _: time.perf_counter() - start < seconds, results))
    return count / (time.perf_counter() - start)


def serve() -> None:
    jpegs = [path.read_bytes() for path in PICTURES]
    row("Model", "One client", "in-process", "share", "Eight clients", "in-process", "share")
    for name in ("FastestDet", "YOLOX-Nano", "YOLOv5n"):
        detector = Detector(bundle(name))
        with subprocess.Popen([*EDGEWRIGHT, "serve", bundle(name), "--port", "0"], stderr=-1, text=True) as server:
            try:
                url, process = server.stderr.readline().split()[-1], psutil.Process(server.pid)
                load(url, 1, 2), load(url, 8, 2), detector(jpegs), list(map(detector, jpegs))
                rounds = [
                    (
                        *(load(url, 1, 2)[0], rate(map(detector, itertools.cycle(jpegs)), 2)),
                        *(load(url, 8, 2)[0], rate(detector.map(itertools.cycle(jpegs)), 2)),
                    )
                    for _ in range(3)
                ]
                one, alone, eight, mapped = np.median(rounds, 0)
                row(name, one, alone, f"{one / alone:.0%}", eight, mapped, f"{eight / mapped:.0%}")
                if name == "YOLOX-Nano":
                    overload(url, process)
            finally:
                server.terminate()


def overload(url: str, server: psutil.Process) -> None:
    """Clients that ignore Retry-After, and post again at once."""
    before = megabytes(server)
    for connections in (80, 320, 320):
        served, refused = load(url, connections, 4)
        row(
            f"{connections} clients: served and refused a second, MB before and after",
            served,
            refused,
            before,
            megabytes(server),
        )
    row("eight clients again", load(url, 8, 2)[0])


def tiles() -> None:
    """COCO pictures side by side, four by three, as a stand-in for a large frame of small objects."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(VAL / "instances.json")
    images = list(truth.imgs.values())[:240]
    for tile in (None, 416, 640):
        detector, results, spent = Detector(bundle("YOLOX-Nano"), score=0.05, tile=tile), [], []
        for start in range(0, len(images), 12):
            frame, places = np.full((1920, 2560, 3), 114, np.uint8), {}
            for index, image in enumerate(images[start : start + 12]):
                picture, (x, y) = read_picture(VAL / "images" / image["file_name"]), (index % 4 * 640, index // 4 * 640)
                frame[y : y + picture.shape[0], x : x + picture.shape[1]], places[x, y] = picture, image["id"]
            began = time.perf_counter()
            found = detector(frame)
            spent.append(time.perf_counter() - began)
            cells = (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2 // 640 * 640
            for place, key in places.items():
                part = found[(cells == place).all(1)]
                results += Detections(part.xyxy - place * 2, part.scores, part.labels, part.names).to_coco(key)
        truth.dataset.setdefault("info", {})
        judge = COCOeval(truth, truth.loadRes(results), "bbox")
        judge.params.imgIds = [image["id"] for image in images]
        judge.evaluate(), judge.accumulate(), judge.summarize()
        row(f"tile={tile}: mAP, median ms", judge.stats[0] * 100, statistics.median(spent) * 1000)


if __name__ == "__main__":
    print(this_device())
    for measure in (imports, memory, rtsp, serve, tiles):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure()
