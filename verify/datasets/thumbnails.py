"""Telling pictures apart by content, so that a copy is known under any name, size or JPEG quality.

A thumbnail shows its picture, so it stays in memory. What a bundle keeps is a fingerprint, which does not.
"""

from __future__ import annotations

import functools
import hashlib
from typing import Iterable

import cv2
import numpy as np

SIDE = 16
TOLERANCE = 4
"""Saving again moves a cell by a grey level or two. Anything that moved in the scene changes some cell by far more."""

# Bundles hold fingerprints, so a change to any of these needs a new name for the stored array.
_SUMS, _PERIOD, _STEPS = 64, 16, 32
# How far a copy's fingerprint may be, in grey levels as a root mean square. Between unrelated pictures it is 4.6.
_NEAR, _FAR = 0.9, 2.6
# Resizing shifts a picture by part of a pixel, which moves a cell by up to this share of the step to its neighbour.
_SHIFT = 0.06


def thumbnails(frames: Iterable[np.ndarray]) -> np.ndarray:
    """Each BGR frame in grey at 16 by 16, as uint8 [frame, cell]."""
    small = [
        cv2.resize(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        for frame in frames
    ]
    return np.array(small, np.uint8).reshape(len(small), SIDE * SIDE)


def alike(thumbnail: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of `others` show the same picture."""
    # A few cells rule out nearly all of them.
    sample = np.s_[:: SIDE * 2 + 5]
    same = np.abs(others[:, sample].astype(np.int16) - thumbnail[sample]).max(1, initial=0) <= TOLERANCE
    same[same] = np.abs(others[same].astype(np.int16) - thumbnail).max(1, initial=0) <= TOLERANCE
    return same


def among(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of `some` thumbnails have a copy in `others`."""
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


def fingerprints(thumbnails: np.ndarray) -> np.ndarray:
    """64 numbers of five bits for each thumbnail, as uint8 [picture, 64].

    Each is a sum of all cells under random signs, of which only the remainder modulo 16 grey levels is kept. What a
    picture shows is in the multiples that are thrown away, and the remainders look like noise. A copy's sums differ by
    well under 16, so its remainders are near. This is universal quantisation (Boufounos, 2012).
    """
    sums = thumbnails.astype(np.float32) @ _signs() / SIDE
    return (np.floor(sums * _STEPS / _PERIOD) % _STEPS).astype(np.uint8)


def fingerprinted(thumbnails: np.ndarray, known: np.ndarray, filmed: np.ndarray | bool = False) -> np.ndarray:
    """Which of the thumbnails show a picture whose fingerprint is `known`.

    Those that are `filmed` have to be nearer, since the frames of a fixed camera are all near one another.
    """
    grid = thumbnails.reshape(-1, SIDE, SIDE).astype(np.float32)
    contrast = np.sqrt(sum((np.diff(grid, axis=axis) ** 2).mean((1, 2)) for axis in (1, 2)) / 2)
    tolerance = np.where(filmed, _NEAR, np.minimum(_NEAR + _SHIFT * contrast, _FAR))
    limit = _SUMS * (tolerance * _STEPS / _PERIOD) ** 2
    own = fingerprints(thumbnails).astype(np.int16)
    found = np.zeros(len(thumbnails), bool)
    for fingerprint in known.astype(np.int16):
        steps = (own - fingerprint + _STEPS // 2) % _STEPS - _STEPS // 2
        found |= (steps * steps).sum(1) <= limit
    return found


@functools.lru_cache(maxsize=None)
def _signs() -> np.ndarray:
    """The random signs, as [cell, sum]. They come from a hash, since NumPy's random numbers may change by version."""
    stream = hashlib.shake_256(b"edgewright fingerprints").digest(SIDE * SIDE * _SUMS // 8)
    return np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(SIDE * SIDE, _SUMS).astype(np.float32) * 2 - 1
