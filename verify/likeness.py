"""Telling pictures apart by content, so that a copy is known under any name, size or JPEG quality."""

from __future__ import annotations

from typing import Iterable

import cv2
import numpy as np

_SIDE = 16
# Saving again moves a cell by a grey level or two. Anything that moved in the scene changes some cell by far more.
_TOLERANCE = 4


def thumbnails(frames: Iterable[np.ndarray]) -> np.ndarray:
    """uint8 [frame, cell]"""
    small = [
        cv2.resize(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        for frame in frames
    ]
    return np.array(small, np.uint8).reshape(len(small), _SIDE * _SIDE)


def alike(thumbnail: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of `others` show the same picture."""
    # A few cells rule out nearly all of them.
    sample = np.s_[:: _SIDE * 2 + 5]
    same = np.abs(others[:, sample].astype(np.int16) - thumbnail[sample]).max(1, initial=0) <= _TOLERANCE
    same[same] = np.abs(others[same].astype(np.int16) - thumbnail).max(1, initial=0) <= _TOLERANCE
    return same


def among(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of `some` have their like in `others`."""
    return np.array([alike(thumbnail, others).any() for thumbnail in some], bool)


def originals(thumbnails: np.ndarray) -> np.ndarray:
    """For each picture, the index of the first that it is a copy of, which may be itself."""
    # Copies have nearly the same brightness, which rules out most pairs unseen.
    brightness = thumbnails.mean(1)
    order = np.argsort(brightness, kind="stable")
    starts, stops = (np.searchsorted(brightness[order], brightness + step) for step in (-1, 1))
    first = np.full(len(thumbnails), -1)
    for index, thumbnail in enumerate(thumbnails):
        if first[index] < 0:
            near = order[starts[index] : stops[index]]
            near = near[first[near] < 0]
            first[near[alike(thumbnail, thumbnails[near])]] = index
    return first
