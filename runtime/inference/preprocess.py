"""Preprocessing: resizing and padding a frame into a graph's input, and mapping boxes back to the frame."""

from __future__ import annotations

import functools
from typing import NamedTuple, Sequence

import cv2
import numpy as np

from edgewright.runtime.spec import Spec

_INTERPOLATION = {
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "nearest": cv2.INTER_NEAREST,
}


class InputShape(NamedTuple):
    """The part of the model's input that one graph computes: all of it, or all but some cells of padding."""

    width: int
    height: int


class Placement(NamedTuple):
    """Where the resized frame lies in an input shape."""

    x: int
    y: int
    width: int
    height: int


def place(spec: Spec, frame_width: int, frame_height: int) -> Placement:
    """Place a frame as the model was trained to see it, less the whole cells of padding above and to its left.

    Dropping only whole cells keeps each pixel's position within its cell, so a smaller shape sees what the
    full input sees.
    """
    given = spec.input
    if given.fit == "stretch":
        return Placement(0, 0, given.width, given.height)
    scale = min(given.width / frame_width, given.height / frame_height)
    width, height = max(1, round(frame_width * scale)), max(1, round(frame_height * scale))
    if given.fit == "letterbox-top-left":
        return Placement(0, 0, width, height)
    cell = _cell(spec)
    return Placement((given.width - width) // 2 % cell, (given.height - height) // 2 % cell, width, height)


def choose(spec: Spec, shapes: Sequence[InputShape], frame_width: int, frame_height: int) -> tuple[int, Placement]:
    """The index of the smallest input shape that holds the frame, and the frame's place in it."""
    x, y, width, height = place(spec, frame_width, frame_height)
    large_enough = [i for i, shape in enumerate(shapes) if shape.width >= x + width and shape.height >= y + height]
    index = min(large_enough, key=lambda i: shapes[i].width * shapes[i].height)
    if spec.input.fit == "letterbox":
        cell = _cell(spec)
        x += ((shapes[index].width - width) // 2 - x + cell // 2) // cell * cell
        y += ((shapes[index].height - height) // 2 - y + cell // 2) // cell * cell
    return index, Placement(x, y, width, height)


def _cell(spec: Spec) -> int:
    """The side of the coarsest cell. It is rounded, since an SSD's strides need not be whole."""
    return round(max(spec.head.strides))


class Canvas:
    """Draws frames straight into an engine's input buffer, repainting the padding only when it changes."""

    def __init__(self, spec: Spec, buffer: np.ndarray) -> None:
        self._pixels = buffer[0]
        self._fill = spec.input.fill
        self._interpolation = _INTERPOLATION[spec.input.interpolation]
        self._placement: Placement | None = None
        self._view = self._pixels

    def draw(self, frame: np.ndarray, placement: Placement) -> None:
        """Resize a BGR frame into its placement, and pad the rest."""
        if placement != self._placement:
            x, y, width, height = self._placement = placement
            for strip in (np.s_[:y], np.s_[y + height :], np.s_[:, :x], np.s_[:, x + width :]):
                self._pixels[strip] = self._fill
            self._view = self._pixels[y : y + height, x : x + width]
        cv2.resize(frame, placement[2:], self._view, interpolation=self._interpolation)


def preprocessed(spec: Spec, shapes: Sequence[InputShape], frame: np.ndarray) -> np.ndarray:
    """A new array holding just what an engine would be given for this frame."""
    index, placement = choose(spec, shapes, frame.shape[1], frame.shape[0])
    buffer = np.empty((1, shapes[index].height, shapes[index].width, 3), np.uint8)
    Canvas(spec, buffer).draw(frame, placement)
    return buffer


def to_frame(xyxy: np.ndarray, placement: Placement, frame_width: int, frame_height: int) -> np.ndarray:
    """Map boxes from the input's pixels to the frame's, and clip them to it."""
    shift, scale, limit = _mapping(placement, frame_width, frame_height)
    return np.minimum(np.maximum((xyxy - shift) * scale, 0), limit)


@functools.lru_cache(maxsize=64)
def _mapping(placement: Placement, frame_width: int, frame_height: int) -> tuple[np.ndarray, ...]:
    x, y, width, height = placement
    sx, sy = frame_width / width, frame_height / height
    return tuple(np.array(((x, y) * 2, (sx, sy) * 2, (frame_width, frame_height) * 2), np.float32))
