"""Pictures, with labels or without, in the one form that every command reads."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

import numpy as np

from edgewright.runtime.errors import InputError
from edgewright.runtime.media import Video, read_picture
from edgewright.verify.metrics import Truth

# An object cut down to less than this share by a crop is neither to be found nor held against a detection.
_VISIBLE = 0.5


class Item(NamedTuple):
    path: Path
    unit: int
    """What the bootstrap resamples: each picture on its own, and a video in blocks of time."""
    frame_number: int | None = None
    truth: Truth | None = None
    size: tuple[int, int] | None = None
    """The width and height that the labels were drawn on, where they say."""
    id: int | str | None = None


class Picture(NamedTuple):
    item: Item
    frame: np.ndarray
    truth: Truth | None


@dataclass(frozen=True)
class Dataset:
    path: Path
    items: list[Item]
    names: tuple[str, ...] = ()
    """What the labels index. Empty if there are none."""
    category_ids: tuple[int | str, ...] = ()
    aspect: tuple[int, int] | None = None
    """Pictures and labels are cropped about their centre to this width and height ratio."""
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.items)

    def subset(self, indexes: Iterable[int]) -> Dataset:
        return replace(self, items=[self.items[index] for index in sorted(indexes)])

    def whole_units(self, chosen: np.ndarray) -> np.ndarray:
        """Widen a mask over the items, so that neighbouring frames of a video fall on one side."""
        units = np.array([item.unit for item in self.items])
        return np.isin(units, units[chosen])

    def uncropped(self) -> Iterator[np.ndarray]:
        for path, group in itertools.groupby(self.items, lambda item: item.path):
            items = list(group)
            if items[0].frame_number is None:
                yield from (_checked(item, read_picture(path)) for item in items)
            else:
                yield from itertools.islice(Video(path).frames({item.frame_number for item in items}), len(items))

    def __iter__(self) -> Iterator[Picture]:
        """One picture at a time, so that memory does not grow with the set."""
        for item, frame in zip(self.items, self.uncropped()):
            yield _crop(item, frame, self.aspect) if self.aspect else Picture(item, frame, item.truth)

    def frames(self, limit: int | None = None) -> Iterator[np.ndarray]:
        """All frames, or about `limit` spread evenly over the set."""
        count = min(limit or len(self), len(self))
        return (picture.frame for picture in self.subset(index * len(self) // count for index in range(count)))


def _checked(item: Item, frame: np.ndarray) -> np.ndarray:
    height, width = frame.shape[:2]
    if item.size and item.size != (width, height):
        cause = (
            "its EXIF tag turns it, and the labels ignore that" if item.size == (height, width) else "was it resized?"
        )
        raise InputError(f"{item.path}: is {width}x{height} but labelled as {item.size[0]}x{item.size[1]}; {cause}")
    return frame


def _crop(item: Item, frame: np.ndarray, aspect: tuple[int, int]) -> Picture:
    full_height, full_width = frame.shape[:2]
    scale = min(full_width / aspect[0], full_height / aspect[1])
    width, height = max(1, round(aspect[0] * scale)), max(1, round(aspect[1] * scale))
    x, y = (full_width - width) // 2, (full_height - height) // 2
    truth = item.truth
    if truth is not None and (width, height) != (full_width, full_height):
        xyxy = np.clip(truth.xyxy - (x, y, x, y), 0, (width, height, width, height))
        before, after = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (truth.xyxy, xyxy))
        left = after > 0
        truth = Truth(xyxy[left], truth.labels[left], (truth.crowd | (after < _VISIBLE * before))[left])
    return Picture(item, frame[y : y + height, x : x + width], truth)
