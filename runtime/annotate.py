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
    """A three-channel copy of the frame with masks, captioned boxes and landmarks. The first box is drawn on top."""
    pixels = np.atleast_3d(np.asarray(frame))
    canvas = np.repeat(pixels, 3, 2) if pixels.shape[2] == 1 else pixels[..., :3].copy()
    thickness = max(1, round(max(canvas.shape) / 750))
    colors = [_class_color(label) for label in labels.tolist()]
    for piece, color in reversed(list(zip(masks, colors))):
        _tint(canvas, piece, color)
    for box, color, caption in reversed(list(zip(xyxy.round().astype(int).tolist(), colors, captions))):
        _draw_box(canvas, box, caption, color, thickness)
    if landmarks is not None:
        for points, color in zip(landmarks, colors):
            for point in points[np.isfinite(points).all(1)].round().clip(-1e6, 1e6).astype(int).tolist():
                cv2.circle(canvas, tuple(point), thickness + 1, color, cv2.FILLED, cv2.LINE_AA)
    return canvas


def _class_color(label: int) -> list[int]:
    hsv = np.array([[[label * 47 % 180, 200, 255]]], np.uint8)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0, 0].tolist()


def _tint(canvas: np.ndarray, piece: Piece, color: list[int]) -> None:
    part = canvas[piece.place]
    if part.size:
        tinted = cv2.transform(part, np.column_stack([np.eye(3) * (1 - _TINT), np.multiply(color, _TINT)]))
        part[:] = cv2.copyTo(tinted, piece.pixels[: len(part), : part.shape[1]].astype(np.uint8), part.copy())


def _draw_box(canvas: np.ndarray, box: list[int], caption: str, color: list[int], thickness: int) -> None:
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.4 * thickness
    (width, height), descent = cv2.getTextSize(caption, *font, thickness)
    left = max(0, min(box[0], canvas.shape[1] - width))
    bottom = max(box[1], height + descent)
    cv2.rectangle(canvas, tuple(box[:2]), tuple(box[2:]), color, thickness)
    cv2.rectangle(canvas, (left, bottom - height - descent), (left + width, bottom), color, cv2.FILLED)
    cv2.putText(canvas, caption, (left, bottom - descent), *font, (0, 0, 0), thickness, cv2.LINE_AA)
