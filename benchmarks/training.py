"""Train on `train`, select on `val`, score on `test`; then convert to INT8 and time. Run it on an idle machine.

python benchmarks/training.py [--data bccd] [--minutes 10] [--epochs N] [--no-pretrained] [ARCH]...
python benchmarks/training.py --peer PYTHON --minutes 60

The second form measures Ultralytics' YOLO11n. PYTHON is that of another environment, with ultralytics, openvino and
nncf. Runs are kept under build/benchmarks, and a finished one is not trained again.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import DATA, WORK, row

from edgewright.runtime import Detections
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.device import cores, this_device
from edgewright.verify import bench
from edgewright.verify.datasets import sources
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.metrics.coco import Evaluation
from edgewright.verify.progress import silent
from edgewright.verify.reference import detections


def edgewright(*arguments: object) -> dict:
    command = [sys.executable, "-m", "edgewright.cli", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def scores(found: list[Detections], dataset: Dataset) -> tuple[float, float]:
    precision = Evaluation(found, [item.truth for item in dataset.items]).precision()
    return float(precision[:, 0].mean()), float(precision.mean())


def write_yolo(dataset: Dataset, folder: Path) -> Path:
    """In the layout that Ultralytics reads. Returns the folder of pictures."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for index, (item, frame, truth) in enumerate(dataset):
        (folder / f"images/{index:05}{item.path.suffix}").write_bytes(item.path.read_bytes())
        xyxy = np.clip(truth.xyxy / (frame.shape[1::-1] * 2), 0, 1)
        rows = np.column_stack((truth.labels, (xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]))
        np.savetxt(folder / f"labels/{index:05}.txt", rows[(rows[:, 3:] > 0).all(1)], "%d %f %f %f %f")
    return folder / "images"


def ours(arch: str, data: Path, sets: dict[str, Dataset], options: argparse.Namespace) -> None:
    folder = WORK / f"{data.name}-{arch}-{options.minutes:g}-{options.epochs}"
    more = ["--no-pretrained"] if options.no_pretrained else []
    if options.epochs:
        more += ["--epochs", options.epochs]
    trained = edgewright("train", arch, "--data", data, "-o", folder, "--minutes", options.minutes, "--resume", *more)
    calib = write_yolo(sets["train"], folder / "calib")
    if not (folder / "bundle").exists():
        edgewright(
            "convert", folder / "best.safetensors", "-o", folder / "bundle", "--calib", calib, "--precision", "int8"
        )
    bundle = Bundle(folder / "bundle")
    last = list(sets.values())[-1]
    unseen = replace(last, items=[item for name, part in sets.items() if name != "train" for item in part.items])
    both, alone = [], []
    for variant in (bundle.manifest.reference, bundle.manifest.variants[0]):
        found, _ = detections.run(
            bundle.pipeline(variant, "openvino", detections.throughput_mode()), unseen, "", silent
        )
        both.append(scores(found, unseen)[1])
        alone.append(scores(found[-len(last) :], last))
    fps = bench(bundle.folder, calib).fps
    size, epochs = (
        f"{trained['parameters'] / 1e6:.2f} M",
        "{epochs:.0f} in {seconds:.0f} s".format(**trained["runs"][0]),
    )
    row(trained["arch"], size, epochs, *alone[0], alone[1][1], both[0] - both[1], round(fps))


def peer(data: Path, sets: dict[str, Dataset], options: argparse.Namespace) -> None:
    folder = (WORK / f"{data.name}-yolo11n-{options.minutes:g}-{options.epochs}").resolve()
    layout = {name: str(write_yolo(part, folder / name)) for name, part in sets.items()}
    last = list(sets.values())[-1]
    (folder / "data.yaml").write_text(json.dumps({**layout, "names": list(last.names)}))
    script = Path(__file__).with_name("training_peer.py")
    budget = {"epochs": options.epochs} if options.epochs else {"time": options.minutes / 60}
    subprocess.run([options.peer, script, folder, json.dumps(budget), list(sets)[-1]], stdout=sys.stderr, check=True)
    result = json.loads((folder / "result.json").read_text())
    measured = {}
    for precision in ("float", "int8"):
        tables = [np.array(rows, np.float32).reshape(-1, 6) for rows in result[precision]]
        measured[precision] = scores([Detections(t[:, :4], t[:, 4], t[:, 5].astype(np.int64)) for t in tables], last)
    fps = f"{result['fps']:.0f} (engine alone: {result['engine_fps']:.0f})"
    row("YOLO11n", f"{result['parameters'] / 1e6:.2f} M", "", *measured["float"], measured["int8"][1], "", fps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archs", nargs="*", default=["edge"], metavar="ARCH")
    parser.add_argument("--data", default="bccd")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--no-pretrained", action="store_true")
    parser.add_argument("--peer", metavar="PYTHON")
    options = parser.parse_args()
    data = DATA / "data" / options.data
    sets = {name: sources.open_dataset(data, name) for name in sources.splits(data)}
    print(
        f"{data.name}, scored on {list(sets)[-1]}; {options.minutes:g} minutes, {cores()} cores, {this_device().name}"
    )
    row("", "Parameters", "Epochs", "mAP50", "mAP", "INT8 mAP", "INT8 drop, outside train", "FPS")
    if options.peer:
        return peer(data, sets, options)
    for arch in options.archs:
        ours(arch, data, sets, options)


if __name__ == "__main__":
    main()
