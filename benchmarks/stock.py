"""The stock route: what a competent user writes today with OpenVINO, NNCF and OpenCV. It uses no edgewright code."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from common import CALIB, WORK, Published

CALIBRATION_PICTURES = 300


def prepare(model: Published, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The input blob, and the shift and scale that take its boxes back to the frame."""
    size, (height, width) = model.size, frame.shape[:2]
    scale = size / max(height, width)
    w, h = (size, size) if model.fit == "stretch" else (round(width * scale), round(height * scale))
    x, y = ((size - w) // 2, (size - h) // 2) if model.fit == "centre" else (0, 0)
    image = cv2.resize(frame, (w, h), interpolation=cv2.INTER_CUBIC if model.cubic else cv2.INTER_LINEAR)
    if (w, h) != (size, size):
        image = cv2.copyMakeBorder(
            image, y, size - h - y, x, size - w - x, cv2.BORDER_CONSTANT, value=(model.fill,) * 3
        )
    even = len(set(model.std)) == 1
    blob = cv2.dnn.blobFromImage(image, 1 / model.std[0] if even else 1.0, mean=model.mean, swapRB=model.rgb)
    if not even:
        blob *= 1 / np.array(model.std, np.float32).reshape(1, 3, 1, 1)
    return blob, np.array([x, y, x, y]), np.array([width / w, height / h] * 2)


class Stock:
    """Frame to boxes around any function from a blob to the published file's outputs."""

    def __init__(self, model: Published, infer: Callable[[np.ndarray], list[np.ndarray]]) -> None:
        self.model, self.infer = model, infer
        strides = (8, 16, 32, 64)
        self.points = [np.mgrid[: model.size // s, : model.size // s][::-1].reshape(2, -1).T for s in strides]
        self.cells = np.concatenate(self.points[:3])
        self.strides = np.repeat(strides[:3], [len(points) for points in self.points[:3]])[:, None]

    def __call__(self, frame: np.ndarray, score: float = 0.25) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        blob, shift, scale = prepare(self.model, frame)
        xyxy, scores, labels = self.decode(self.infer(blob), score)
        xywh = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]).astype(np.float64)
        keep = np.array(cv2.dnn.NMSBoxesBatched(xywh, scores, labels, score, self.model.iou), int)
        return np.clip((xyxy[keep] - shift) * scale, 0, frame.shape[1::-1] * 2), scores[keep], labels[keep]

    def decode(self, outputs: list[np.ndarray], score: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self.model.head == "gfl":
            levels = len(outputs) // 2
            parts = [self._level(i, outputs[i][0], outputs[levels + i][0], score) for i in range(levels)]
            return tuple(np.concatenate(part) for part in zip(*parts, strict=True))
        if self.model.head == "ultralytics":
            best = outputs[0][0, 4:].max(0)
            rows = np.flatnonzero(best > score)
            table = outputs[0][0][:, rows].T
            centre, size = table[:, :2], table[:, 2:4]
            return np.hstack([centre - size / 2, centre + size / 2]), best[rows], table[:, 4:].argmax(1)
        if self.model.head == "fastestdet":
            table = outputs[0][0].reshape(outputs[0].shape[1], -1).T
            rows = np.flatnonzero(table[:, 0] > score ** (1 / 0.6))
            table = table[rows]
            scores = table[:, 0] ** 0.6 * table[:, 5:].max(1) ** 0.4
            centre = (self.points[1][rows] + np.tanh(table[:, 1:3])) * 16
            size = self.model.size / (1 + np.exp(-table[:, 3:5]))
        else:
            rows = np.flatnonzero(outputs[0][0, :, 4] > score)
            table = outputs[0][0, rows].astype(np.float32)
            scores, centre, size = table[:, 4] * table[:, 5:].max(1), table[:, :2], table[:, 2:4]
            if self.model.head == "yolox":
                centre, size = (centre + self.cells[rows]) * self.strides[rows], np.exp(size) * self.strides[rows]
        keep = scores > score
        return np.hstack([centre - size / 2, centre + size / 2])[keep], scores[keep], table[keep, 5:].argmax(1)

    def _level(self, level: int, classes: np.ndarray, bins: np.ndarray, score: float) -> tuple[np.ndarray, ...]:
        best = classes.max(1)
        rows = np.flatnonzero(best > score)
        odds = np.exp(bins[rows].reshape(-1, 4, 8))
        sides = (odds / odds.sum(2, keepdims=True)) @ np.arange(8)
        xyxy = (np.tile(self.points[level][rows] + 0.5, 2) + sides * (-1, -1, 1, 1)) * (8 << level)
        return xyxy, best[rows], classes[rows].argmax(1)


def calibration_blobs(model: Published, count: int = CALIBRATION_PICTURES) -> Any:
    return (prepare(model, cv2.imread(str(path)))[0] for path in sorted((CALIB / "images").iterdir())[:count])


def float_model(model: Published) -> Any:
    import openvino as ov

    # Not `Core.read_model`, which leaves SiLU unfused and so makes INT8 slower and worse.
    return ov.convert_model(str(model.path))


def nncf_model(model: Published, preset: str = "default") -> Any:
    """Quantised once, then kept under the work folder. The preset `ultralytics` is as their exporter does it."""
    import nncf
    import openvino as ov

    path = WORK / f"{model.path.stem}-nncf-{preset}.xml"
    if not path.exists():
        nncf.set_log_level(logging.ERROR)
        source = float_model(model)
        kind = source.inputs[0].element_type.to_dtype()
        pictures = nncf.Dataset([blob.astype(kind) for blob in calibration_blobs(model)])
        options: dict[str, Any] = {} if preset == "default" else {"preset": nncf.QuantizationPreset.MIXED}
        if preset == "ultralytics":
            options["ignored_scope"] = nncf.IgnoredScope(names=_decode(source), validate=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        ov.save_model(nncf.quantize(source, pictures, **options), path, compress_to_fp16=False)
    return ov.Core().read_model(path)


def fair_int8(model: Published) -> Any:
    """NNCF's default; but for Ultralytics' models, which that would cost 3 to 4 mAP, their own recipe."""
    return nncf_model(model, "ultralytics" if model.head == "ultralytics" else "default")


def _decode(network: Any) -> list[str]:
    """The nodes after the last trained layers. The one-channel convolution that averages box bins is among them."""
    found, pending = {}, list(network.get_results())
    while pending:
        node = pending.pop()
        trained = node.get_type_name() == "Convolution" and node.get_output_partial_shape(0)[1].get_length() > 1
        # The Add just after a convolution is its bias.
        sources = [port.get_source_output().get_node() for port in node.inputs()]
        biased = node.get_type_name() == "Add" and sources[0].get_type_name() == "Convolution"
        if not (trained or biased or node.get_type_name() == "Constant" or node.get_friendly_name() in found):
            found[node.get_friendly_name()] = node
            pending += sources
    return [name for name, node in found.items() if node.get_type_name() != "Result"]


def on_openvino(model: Published, network: Any) -> Stock:
    import openvino as ov

    # An FP16 file takes the float blob in the engine, since NumPy would convert it far more slowly.
    steps = ov.preprocess.PrePostProcessor(network)
    steps.input().tensor().set_element_type(ov.Type.f32)
    for index in range(len(network.outputs)):
        steps.output(index).tensor().set_element_type(ov.Type.f32)
    config = {"PERFORMANCE_HINT": "LATENCY"}
    if "ONEDNN_MAX_CPU_ISA" in os.environ:
        # A smaller CPU, which that setting imitates, has no bfloat16.
        config["INFERENCE_PRECISION_HINT"] = "f32"
    request = ov.compile_model(steps.build(), "CPU", config).create_infer_request()
    return Stock(model, lambda blob: list(request.infer(blob, share_inputs=True, share_outputs=True).values()))
