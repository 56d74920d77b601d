"""Detections as people and other programs take them."""

from __future__ import annotations

from typing import Any, Sequence

import cv2
import numpy as np

from edgewright.runtime.detections import Detections


def as_records(found: Detections, names: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {"name": names[label], "label": label, "score": round(score, 4), "xyxy": [round(x, 2) for x in box]}
        for box, score, label in zip(found.xyxy.tolist(), found.scores.tolist(), found.labels.tolist())
    ]


def draw(frame: np.ndarray, found: Detections, names: Sequence[str]) -> np.ndarray:
    """A copy of the frame with boxes and captions. A class always has the same colour."""
    canvas = frame.copy()
    weight = max(1, round(max(frame.shape) / 500))
    for box, score, label in reversed(list(zip(found.xyxy.round().astype(int).tolist(), found.scores, found.labels))):
        color = cv2.cvtColor(np.array([[[label * 47 % 180, 200, 255]]], np.uint8), cv2.COLOR_HSV2BGR)[0, 0].tolist()
        caption, font = f"{names[label]} {score:.2f}", (cv2.FONT_HERSHEY_SIMPLEX, 0.4 * weight)
        (width, height), below = cv2.getTextSize(caption, *font, weight)
        left, base = box[0], max(box[1], height + below)
        cv2.rectangle(canvas, tuple(box[:2]), tuple(box[2:]), color, weight)
        cv2.rectangle(canvas, (left, base - height - below), (left + width, base), color, cv2.FILLED)
        cv2.putText(canvas, caption, (left, base - below), *font, (0, 0, 0), weight, cv2.LINE_AA)
    return canvas
