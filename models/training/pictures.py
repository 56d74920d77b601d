"""Labelled pictures, shrunk to the network's size and kept in memory as far as they fit."""

from __future__ import annotations

import hashlib
from typing import NamedTuple

import cv2
import numpy as np

from edgewright.runtime.device import cores
from edgewright.runtime.inference.pipeline import overlapped
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.datasets.thumbnails import thumbnails
from edgewright.verify.progress import Progress

_CACHE_BYTES = 2 * 2**30
# Twice what a mask head gives.
_MASK_SIDE = 56


class Labels(NamedTuple):
    """The objects of one picture, without crowds."""

    xyxy: np.ndarray
    """In shares of the picture's width and height."""
    classes: np.ndarray


class Pictures:
    """A dataset's pictures and labels by index, as training reads them."""

    def __init__(self, dataset: Dataset, side: int, progress: Progress) -> None:
        """Reads every picture once, so that a bad one stops the run at its start. `side` is the longer side kept."""
        self.dataset = dataset
        self._side = side
        self.labels: list[Labels] = []
        self._cache: list[np.ndarray] = []
        self._kept: list[np.ndarray] = []
        self._masks: dict[int, np.ndarray] = {}
        self._counts = {"boxes outside their picture": 0, "crowd boxes": 0}
        sizes = []
        small = []
        held = 0
        digest = hashlib.sha256(repr(dataset.names).encode())
        read = overlapped(self._read, range(len(dataset)), cores())
        for index, (frame, size) in enumerate(progress(read, "Reading pictures", len(dataset))):
            held += frame.nbytes
            if held <= _CACHE_BYTES:
                self._cache.append(frame)
            sizes.append(size)
            small.append(thumbnails([frame])[0])
            self.labels.append(self._labels(index, size))
            digest.update(b"".join(part.tobytes() for part in self.labels[-1]))
        self.sizes = np.array(sizes)
        self.thumbnails = np.array(small)
        self.fingerprint = digest.hexdigest()[:16]
        """Of the classes and boxes, in order. It stays the same when the dataset is moved."""

    def frame(self, index: int) -> np.ndarray:
        """A picture as BGR, shrunk to the run's size."""
        return self._cache[index] if index < len(self._cache) else self._read(index)[0]

    def has_masks(self, indexes: np.ndarray) -> bool:
        """Whether any object in these pictures has a mask."""
        truths = ((self.dataset.items[index].truth, self._kept[index]) for index in indexes)
        return any(
            truth is not None and truth.masks is not None and truth.masks.known[rows].any() for truth, rows in truths
        )

    def masks(self, index: int) -> np.ndarray:
        """For each of a picture's labels: how much of each cell of its box it covers, from 0 to 255."""
        if index in self._masks:
            return self._masks[index]
        truth = self.dataset.items[index].truth
        xyxy = self.labels[index].xyxy * np.tile(self.sizes[index], 2)
        masks = np.zeros((len(xyxy), _MASK_SIDE, _MASK_SIDE), np.uint8)
        if truth and (own := truth.select(self._kept[index]).masks) is not None:
            masks[own.known] = (own.within(xyxy, _MASK_SIDE)[own.known] * 255).round()
        if index < len(self._cache):
            self._masks[index] = masks
        return masks

    def notes(self) -> list[str]:
        """Lines for the user on boxes that were left out, and on pictures without objects."""
        empty = sum(not len(labels.classes) for labels in self.labels)
        counts = {f"{kind}, which were left out": count for kind, count in self._counts.items()}
        counts["pictures without objects, which serve as background"] = empty
        return [f"{kind}: {count}" for kind, count in counts.items() if count]

    def _read(self, index: int) -> tuple[np.ndarray, tuple[int, int]]:
        frame = next(self.dataset.subset([index]).uncropped())
        height, width = frame.shape[:2]
        scale = min(1, self._side / max(width, height))
        # Linear, as the runtime resizes, so that training sees the same grain.
        return cv2.resize(frame, (max(1, round(width * scale)), max(1, round(height * scale)))), (width, height)

    def _labels(self, index: int, size: tuple[int, int]) -> Labels:
        truth = self.dataset.items[index].truth
        assert truth is not None
        xyxy = np.clip(truth.xyxy / (size * 2), 0, 1).astype(np.float32)
        solid = (xyxy[:, 2:] > xyxy[:, :2]).all(1)
        self._counts["boxes outside their picture"] += int((~solid).sum())
        self._counts["crowd boxes"] += int((solid & truth.crowd).sum())
        kept = solid & ~truth.crowd
        self._kept.append(kept)
        return Labels(xyxy[kept], truth.labels[kept].astype(np.int64))
