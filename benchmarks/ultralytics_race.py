"""Race Ultralytics' own OpenVINO INT8 export and predictor, on one network built from its YAML. Run it alone.

python benchmarks/ultralytics_race.py [--ultralytics PATH] [NAME]...

PATH is a folder from `pip install --no-deps --target PATH ultralytics polars`, since it would bring another OpenCV. The
weights are seeded and untrained, so both sides find nothing, and there is no verdict.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
from common import CALIB, VAL, WORK, row

from edgewright.export import Overrides
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.importers.source import Source
from edgewright.export.targets.profiles import TARGETS
from edgewright.runtime.device import this_device
from edgewright.verify.benchmark.timing import at_work, time_in_turns
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent

# Only the graphs' structure matters here.
CALIBRATION_PICTURES, FRAMES = 4, 16


def exported(name: str) -> tuple[Path, Any]:
    """The ONNX file that edgewright converts, and Ultralytics' predictor on its own INT8 engine."""
    import torch
    from ultralytics import YOLO

    folder = (WORK / name).resolve()
    engine = folder / f"{name}_int8_openvino_model"
    if not engine.exists():
        (folder / "images").mkdir(parents=True, exist_ok=True)
        files = [shutil.copy(file, folder / "images") for file in sorted(CALIB.glob("images/*"))[:CALIBRATION_PICTURES]]
        (folder / "data.yaml").write_text(
            json.dumps({"path": str(folder), "train": "images", "val": "images", "nc": 80})
        )
        torch.manual_seed(0)
        model = YOLO(f"{name}.yaml")
        # With its batch norms fitted to real pictures, an untrained network has activations of an ordinary size.
        for layer in model.model.train().modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        with torch.no_grad():
            model.model(torch.from_numpy(cv2.dnn.blobFromImages([cv2.imread(f) for f in files], 1 / 255, (320, 320))))
        model.save(folder / f"{name}.pt")
        YOLO(folder / f"{name}.pt").export(format="onnx", simplify=False)
        YOLO(folder / f"{name}.pt").export(format="openvino", int8=True, data=str(folder / "data.yaml"))
    return folder / f"{name}.onnx", functools.partial(YOLO(engine, task="detect"), verbose=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["yolo11n"])
    parser.add_argument("--ultralytics", default="")
    arguments = parser.parse_args()
    sys.path.append(arguments.ultralytics)
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(WORK.resolve()))
    print(this_device())
    row("model", *(f"{frames}: {cell}" for frames in ("COCO", "720p") for cell in ("their ms", "our ms", "gain")))
    calib, mixed = open_dataset(CALIB), list(open_dataset(VAL).frames(FRAMES))
    cases = [(mixed, [item.size for item in calib.items]), ([cv2.resize(f, (1280, 720)) for f in mixed], [(1280, 720)])]
    for name in arguments.names:
        with contextlib.redirect_stdout(sys.stderr):
            path, theirs = exported(name)
        reference, _ = Source(path, Overrides(), []).reference(None, silent)
        cells = []
        for frames, sizes in cases:
            candidates = OneGraphBuilder(
                reference, TARGETS["cpu"], calib.subset(range(CALIBRATION_PICTURES)), sizes, []
            )
            with mock.patch("edgewright.export.quantise.search", return_value=[]):
                ours = at_work(candidates.quantised("int8", 0, silent).model.pipeline("native"))
            times = np.array(list(time_in_turns({"theirs": theirs, "ours": ours}, frames).values())) * 1000
            cells += [*times.tolist(), f"{times[0] / times[1]:.2f}×"]
        row(name, *cells)


if __name__ == "__main__":
    main()
