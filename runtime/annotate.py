"""Drawing boxes on a frame."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

import cv2
import numpy as np

if TYPE_CHECKING:
    from edgewright.runtime.masks import Piece

_TINT = 0.4


def draw(
    frame: np.ndarray,
    xyxy: np.ndarray,
    labels: np.ndarray,
    captions: Sequence[str],
    masks: Sequence[Piece] = (),
    landmarks: np.ndarray | None = None,
) -> np.ndarray:
    """A copy of the frame, in three channels, with the first box on top."""
    pixels = np.atleast_3d(np.asarray(frame))
    canvas = np.repeat(pixels, 3, 2) if pixels.shape[2] == 1 else pixels[..., :3].copy()
    weight = max(1, round(max(canvas.shape) / 750))
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.4 * weight
    hues = [np.array([[[label * 47 % 180, 200, 255]]], np.uint8) for label in labels.tolist()]
    colors = [cv2.cvtColor(hue, cv2.COLOR_HSV2BGR)[0, 0].tolist() for hue in hues]
    for piece, color in reversed(list(zip(masks, colors))):
        part = canvas[piece.place]
        if part.size:
            tinted = cv2.transform(part, np.column_stack([np.eye(3) * (1 - _TINT), np.multiply(color, _TINT)]))
            part[:] = cv2.copyTo(tinted, piece.pixels[: len(part), : part.shape[1]].astype(np.uint8), part.copy())
    for box, color, caption in reversed(list(zip(xyxy.round().astype(int).tolist(), colors, captions))):
        (width, height), below = cv2.getTextSize(caption, *font, weight)
        left, base = max(0, min(box[0], canvas.shape[1] - width)), max(box[1], height + below)
        cv2.rectangle(canvas, tuple(box[:2]), tuple(box[2:]), color, weight)
        cv2.rectangle(canvas, (left, base - height - below), (left + width, base), color, cv2.FILLED)
        cv2.putText(canvas, caption, (left, base - below), *font, (0, 0, 0), weight, cv2.LINE_AA)
    for points, color in zip(() if landmarks is None else landmarks, colors):
        for point in points[np.isfinite(points).all(1)].round().clip(-1e6, 1e6).astype(int).tolist():
            cv2.circle(canvas, tuple(point), weight + 1, color, cv2.FILLED, cv2.LINE_AA)
    return canvas
