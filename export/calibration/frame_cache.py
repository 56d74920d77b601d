"""Frames that are decoded once. A conversion reads its pictures a dozen times, and a video only from its start."""

from __future__ import annotations

import os
import shutil
import tempfile
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import IO, Callable, Iterable, Iterator

import numpy as np

from edgewright.export.calibration.pictures import MAX_CALIBRATION
from edgewright.runtime.inference.preprocess import Canvas, Placement, place
from edgewright.runtime.spec import Spec
from edgewright.verify.datasets.dataset import Dataset, Key
from edgewright.verify.progress import Progress

# No set takes more than this, nor more than a quarter of the disk's free space.
_MAX_BYTES = 16 * 2**30
# A picture of more pixels is cached at the model's size.
_LARGE = 2**19

_Readers = dict[Key, Callable[[], np.ndarray]]


@dataclass(frozen=True)
class _Cached(Dataset):
    """A dataset that reads from the cache the frames that are there, and decodes the others."""

    readers: _Readers = field(default_factory=dict, repr=False)

    def uncropped(self) -> Iterator[np.ndarray]:
        others = Dataset(self.path, [item for item in self.items if item.key not in self.readers]).uncropped()
        return (self.readers[item.key]() if item.key in self.readers else next(others) for item in self.items)


class FrameCache:
    """Raw frames in a file without a name, so that they take no memory and a killed run leaves nothing."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._folder = folder
        self._progress = progress

    def close(self) -> None:
        """Free the file. The datasets that it gave can no longer be read."""
        self._file.close()

    def videos(self, dataset: Dataset) -> Dataset:
        """The dataset, with the frames of its videos cached as they are, if there is room for them all."""
        from_videos = Dataset(dataset.path, [item for item in dataset.items if item.frame_number is not None])
        if not from_videos or next(from_videos.frames(1)).nbytes * len(from_videos) > self._room():
            return dataset
        return self._cached(
            dataset, from_videos, self._progress(from_videos.uncropped(), "Reading the video", len(from_videos))
        )

    def resized(self, dataset: Dataset, spec: Spec) -> tuple[Dataset, list[tuple[int, int]]]:
        """The pictures, large ones with just the pixels that the model sees; and the width and height that each had."""
        if 3 * max(_LARGE, spec.input.width * spec.input.height) * len(dataset) > self._room():
            return dataset, frame_sizes(dataset)
        sizes = []

        def resize(frame: np.ndarray) -> np.ndarray:
            sizes.append((frame.shape[1], frame.shape[0]))
            width, height = place(spec, *sizes[-1])[2:]
            if frame[..., 0].size <= max(_LARGE, width * height):
                return frame
            small = np.empty((1, height, width, 3), np.uint8)
            Canvas(spec, small).draw(frame, Placement(0, 0, width, height))
            return small[0]

        frames = self._progress(map(resize, dataset.frames()), "Resizing pictures", len(dataset))
        return self._cached(replace(dataset, aspect=None), dataset, frames), sizes

    def _room(self) -> int:
        return min(_MAX_BYTES, shutil.disk_usage(self._folder).free // 4)

    def _cached(self, dataset: Dataset, part: Dataset, frames: Iterable[np.ndarray]) -> Dataset:
        """The dataset, with `frames` stored for the items of `part`, as far as there is room."""
        readers: _Readers = {}
        end = self._file.seek(0, os.SEEK_END) + self._room()
        for frame, item in zip(frames, part.items):
            readers[item.key] = self._put(frame)
            # A later video may have larger frames than the first.
            if self._file.seek(0, os.SEEK_END) > end:
                break
        self._file.flush()
        return _Cached(**{one.name: getattr(dataset, one.name) for one in fields(Dataset)}, readers=readers)

    def _put(self, frame: np.ndarray) -> Callable[[], np.ndarray]:
        """Append a frame to the file, and return a function that reads it back."""
        shape, offset = frame.shape, self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(frame).data)
        return lambda: np.asarray(np.memmap(self._file, np.uint8, "c", offset, shape))


def frame_sizes(pictures: Dataset) -> list[tuple[int, int]]:
    """The width and height of each picture, for as many as calibration may use."""
    return [(frame.shape[1], frame.shape[0]) for frame in pictures.frames(MAX_CALIBRATION)]
