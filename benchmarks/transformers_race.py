"""DETR-R50 in INT8: edgewright beside NNCF's transformer mode, both at 640x480, stretched.

python benchmarks/transformers_race.py

Models and scores are made on the first run, in half an hour, and kept under build/benchmarks. Later runs only time
them, from frame to boxes; do that with nothing else on the machine.
"""

from __future__ import annotations

import json
import logging
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from common import CALIB, VAL, WORK, row
from peers import coco_map, labels

from edgewright.runtime import Detector
from edgewright.runtime.device import this_device
from edgewright.verify.benchmark.timing import time_in_turns

NAME, WIDTH, HEIGHT = "facebook/detr-resnet-50", 640, 480
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
# As many as edgewright measures ranges on, for a model of this size.
CALIBRATION_PICTURES = 64
FRAMES, ROUNDS = 8, 5
FOLDER = WORK / "detr"


def blob(frame: np.ndarray) -> np.ndarray:
    pixels = cv2.dnn.blobFromImage(frame, 1.0, (WIDTH, HEIGHT), MEAN, swapRB=True)
    return np.multiply(pixels, 1 / np.array(STD, np.float32).reshape(1, 3, 1, 1), out=pixels)


def exported() -> Path:
    path = FOLDER / "detr.onnx"
    if not path.exists():
        import torch
        from transformers import DetrForObjectDetection

        model = DetrForObjectDetection.from_pretrained(NAME, attn_implementation="eager").eval()
        torch.onnx.export(model, (torch.zeros(1, 3, HEIGHT, WIDTH),), path, dynamo=True, external_data=False)
    return path


def nncf_model() -> Path:
    path = FOLDER / "nncf.xml"
    if not path.exists():
        import nncf
        import openvino as ov

        nncf.set_log_level(logging.ERROR)
        files = sorted((CALIB / "images").iterdir())[:CALIBRATION_PICTURES]
        pictures = nncf.Dataset(files, lambda file: blob(cv2.imread(str(file))))
        model = nncf.quantize(stock_float(), pictures, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(files))
        ov.save_model(model, path, compress_to_fp16=False)
    return path


def stock_float() -> Any:
    import openvino as ov

    whole = ov.convert_model(exported())
    return ov.Model(whole.get_results()[:2], whole.get_parameters())


def stock(model: Any) -> Callable[..., tuple[np.ndarray, np.ndarray, np.ndarray]]:
    import openvino as ov

    request = ov.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    ids = sorted(labels(VAL).cats)

    def detect(frame: np.ndarray, score: float = 0.25) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        logits, boxes = (x[0] for x in request.infer(blob(frame), share_inputs=True, share_outputs=True).values())
        odds = np.exp(logits - logits.max(1, keepdims=True))
        scores = odds[:, ids] / odds.sum(1, keepdims=True)
        keep = scores.max(1) > score
        xyxy = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]).clip(0, 1)
        return xyxy[keep] * (frame.shape[1::-1] * 2), scores[keep].max(1), scores[keep].argmax(1)

    return detect


def bundle() -> Path:
    """Made as a user would, with default settings."""
    path = FOLDER / "bundle"
    if not path.exists():
        command = ["convert", f"hf:{NAME}", "--calib", CALIB, "--data", VAL, "-o", path]
        subprocess.run([sys.executable, "-m", "edgewright.cli", *command], stdout=sys.stderr, check=False)
    return path


def scores(ours: Detector) -> list[float]:
    """mAP in float, by NNCF and by edgewright. The first and the last are those of the bundle's verdict."""
    path = FOLDER / "scores.json"
    if not path.exists():
        path.write_text(json.dumps([ours.result.reference_map, coco_map(stock(nncf_model())), ours.result.map]))
    return json.loads(path.read_text())


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    ours = Detector(bundle())
    maps, name = scores(ours), f"edgewright, {ours.result.precision}"
    rivals = {"float, in OpenVINO": stock(stock_float()), "NNCF, transformer mode": stock(nncf_model()), name: ours}
    times = time_in_turns(
        rivals, [cv2.imread(str(path)) for path in sorted((VAL / "images").iterdir())[:FRAMES]], ROUNDS
    )
    print(this_device())
    row("", "mAP", "drop", "ms")
    for (name, seconds), score in zip(times.items(), maps, strict=True):
        row(name, score, maps[0] - score, round(seconds * 1000))


if __name__ == "__main__":
    main()
