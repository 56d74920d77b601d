"""Race Ultralytics' own OpenVINO INT8 export and predictor, from frame to boxes. Run it alone.

python benchmarks/ultralytics_race.py [--races N] [MODEL]...

Our side is the bundles of speed.py. Theirs is exported from the shared checkpoints on the first run.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import os
import shutil
import sys

import cv2
from common import CALIB, VAL, WORK, Published, chosen_models, row
from speed import Rival, bundle, middle_race

from edgewright.runtime import Detector
from edgewright.runtime.device import this_device

# Their engine's accuracy is not measured here, so a few pictures are enough.
CALIBRATION_PICTURES, FRAMES = 32, 24


def predictor(model: Published) -> Rival:
    """Ultralytics' predictor on its own INT8 engine."""
    from ultralytics import YOLO

    folder = (WORK / f"ultralytics-{model.path.stem}").resolve()
    engine = folder / f"{model.path.stem}_int8_openvino_model"
    if not engine.exists():
        (folder / "images").mkdir(parents=True, exist_ok=True)
        for file in sorted(CALIB.glob("images/*"))[:CALIBRATION_PICTURES]:
            shutil.copyfile(file, folder / "images" / file.name)
        data = folder / "data.yaml"
        data.write_text(json.dumps({"path": str(folder), "train": "images", "val": "images", "nc": 80}))
        checkpoint = shutil.copyfile(model.path.with_suffix(".pt"), folder / f"{model.path.stem}.pt")
        YOLO(checkpoint).export(format="openvino", int8=True, data=str(data))
    return functools.partial(YOLO(engine, task="detect"), verbose=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--races", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(WORK.resolve()))
    print(this_device())
    row("model", *(f"{frames}: {cell}" for frames in ("COCO", "720p") for cell in ("their ms", "our ms", "gain")))
    mixed = [cv2.imread(str(path)) for path in sorted((VAL / "images").iterdir())[:FRAMES]]
    wide = [cv2.resize(frame, (1280, 720)) for frame in mixed]
    for name, model in chosen_models(arguments.models).items():
        if model.head != "ultralytics":
            continue
        with contextlib.redirect_stdout(sys.stderr):
            rival = predictor(model)
        cells: list[object] = []
        for frames, path in ((mixed, bundle(model)), (wide, bundle(model, "--frame", "1280x720"))):
            theirs, ours = middle_race(rival, Detector(path), frames, arguments.races)
            cells += [theirs * 1000, ours * 1000, f"{theirs / ours:.2f}×"]
        row(name, *cells)


if __name__ == "__main__":
    main()
