"""The shared models and pictures, and what each model's publisher says about it."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import NamedTuple

# The peers report usage over the network unless these are set before they are imported.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")

DATA = Path(os.environ.get("EDGEWRIGHT_TEST_DATA", Path(__file__).resolve().parents[2] / "shared"))
CALIB, VAL = DATA / "data/coco/calib", DATA / "data/coco/val"
VIDEO = DATA / "data/videos/car-detection.mp4"
WORK = Path(os.environ.get("EDGEWRIGHT_BENCHMARK_DIR", "build/benchmarks"))

_IMAGENET = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))


class Published(NamedTuple):
    """Written down apart from edgewright's own guesses, so that the peers owe it nothing."""

    file: str
    head: str
    size: int
    rgb: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    fit: str
    fill: int
    iou: float
    cubic: bool = False

    @property
    def path(self) -> Path:
        return DATA / "models" / self.file


MODELS = {
    "YOLOX-Nano": Published("yolox_nano.onnx", "yolox", 416, False, (0,) * 3, (1,) * 3, "corner", 114, 0.65),
    "NanoDet-m": Published("nanodet_m_320.onnx", "gfl", 320, False, *(x[::-1] for x in _IMAGENET), "centre", 0, 0.6),
    "PicoDet-S": Published("picodet_s_320.onnx", "gfl", 320, True, *_IMAGENET, "stretch", 0, 0.6, cubic=True),
    "FastestDet": Published("fastestdet.onnx", "fastestdet", 352, False, (0,) * 3, (255,) * 3, "stretch", 0, 0.45),
    "YOLOv5n": Published("yolov5n_fp16.onnx", "yolov5", 640, True, (0,) * 3, (255,) * 3, "centre", 114, 0.6),
    **{
        name: Published(f"{name.lower()}.onnx", "ultralytics", 640, True, (0,) * 3, (255,) * 3, "centre", 114, 0.7)
        for name in ("YOLOv8n", "YOLO11n", "YOLO26n")
    },
}


def chosen_models(words: list[str]) -> dict[str, Published]:
    return {name: m for name, m in MODELS.items() if not words or any(w.lower() in name.lower() for w in words)}


def row(*cells: object) -> None:
    """One line of a Markdown table."""
    print("| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells) + " |")
    sys.stdout.flush()
