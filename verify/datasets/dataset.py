"""Pictures, with labels or without, in the one form that every command reads."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from edgewright.runtime.errors import InputError
from edgewright.runtime.io.media import Video
from edgewright.runtime.io.pictures import read_picture
from edgewright.verify.datasets.thumbnails import thumbnails
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.progress import Progress

# An object cut down to less than this share by a crop is neither to be found nor held against a detection.
_VISIBLE = 0.5
# An item takes over a kilobyte, so more than this many are made only as they are asked for.
_HELD = 200_000
FRACTIONS = (1, 1)
"""The size of an item whose boxes are fractions of a picture that is not there to measure."""

Key = Tuple[Path, Optional[int]]


class Item(NamedTuple):
    """One picture or video frame of a dataset, not yet decoded."""

    path: Path
    group: int
    """Its resampling group, which the bootstrap takes whole: a picture on its own, or a few seconds of a video."""
    frame_number: int | None = None
    truth: Truth | None = None
    size: tuple[int, int] | None = None
    """The width and height that the labels were drawn on, where they say."""
    id: int | str | None = None

    @property
    def key(self) -> Key:
        """What tells this picture or frame from all others."""
        return self.path, self.frame_number


class _Preview(NamedTuple):
    thumbnail: np.ndarray
    size: tuple[int, int]


class _Lazy(Sequence[Item]):
    def __init__(self, count: int, make: Callable[[int], Item]) -> None:
        self._indexes, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indexes[index]
        return list(map(self._make, chosen)) if isinstance(chosen, range) else self._make(chosen)


def items_of(count: int, make: Callable[[int], Item]) -> Sequence[Item]:
    """The items `make(0)` to `make(count - 1)`: a list, or for a very large set, made as they are asked for."""
    return _Lazy(count, make) if count > _HELD else list(map(make, range(count)))


class Picture(NamedTuple):
    """A decoded BGR picture and its labels, both after any crop."""

    item: Item
    frame: np.ndarray
    truth: Truth | None


@dataclass(frozen=True)
class Dataset:
    """Pictures and their labels. Iterating over it decodes each `Picture` in turn."""

    path: Path
    items: Sequence[Item]
    names: tuple[str, ...] = ()
    """What the labels index. Empty if there are none."""
    category_ids: tuple[int | str, ...] = ()
    aspect: tuple[int, int] | None = None
    """Pictures and labels are cropped about their centre to this width and height ratio."""
    notes: list[str] = field(default_factory=list)
    format: str = ""
    """That of its labels, such as "coco" or "voc"."""
    ancestors: tuple[tuple[int, ...], ...] = ()
    """For each class, all those above it in the dataset's hierarchy. Empty if there is none."""
    _previews: dict[Key, _Preview] = field(default_factory=dict, repr=False, compare=False)
    """Subsets share these, so no picture is decoded twice for its thumbnail."""

    def __len__(self) -> int:
        return len(self.items)

    def subset(self, indexes: Iterable[int]) -> Dataset:
        """The dataset with only these items, in their original order."""
        return replace(self, items=[self.items[index] for index in sorted(indexes)])

    def thumbnails(self, progress: Progress) -> np.ndarray:
        """uint8 [picture, cell], of the pictures before any crop."""
        return np.array([preview.thumbnail for preview in self._read_previews(progress)])

    def full_sizes(self, progress: Progress) -> list[tuple[int, int]]:
        """The width and height of each picture before any crop."""
        return [preview.size for preview in self._read_previews(progress)]

    def _read_previews(self, progress: Progress) -> list[_Preview]:
        new = self.subset(index for index, item in enumerate(self.items) if item.key not in self._previews)
        if new:
            for frame, item in zip(progress(new.uncropped(), "Reading pictures", len(new)), new.items):
                self._previews[item.key] = _Preview(thumbnails([frame])[0], (frame.shape[1], frame.shape[0]))
        return [self._previews[item.key] for item in self.items]

    def whole_groups(self, chosen: np.ndarray) -> np.ndarray:
        """Widen a mask over the items to whole resampling groups, so that neighbouring frames stay together."""
        groups = np.array([item.group for item in self.items])
        return np.isin(groups, groups[chosen])

    def uncropped(self) -> Iterator[np.ndarray]:
        """Each item's BGR frame, before any crop."""
        for path, of_file in itertools.groupby(self.items, lambda item: item.path):
            items = list(of_file)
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


def crop_window(size: tuple[int, int], aspect: tuple[int, int] | None) -> tuple[int, int, int, int]:
    """The left, top, width and height of the middle of a picture that has this aspect ratio."""
    aspect = aspect or size
    scale = min(size[0] / aspect[0], size[1] / aspect[1])
    width, height = max(1, round(aspect[0] * scale)), max(1, round(aspect[1] * scale))
    return (size[0] - width) // 2, (size[1] - height) // 2, width, height


def _crop(item: Item, frame: np.ndarray, aspect: tuple[int, int]) -> Picture:
    full_height, full_width = frame.shape[:2]
    x, y, width, height = crop_window((full_width, full_height), aspect)
    truth = item.truth
    if truth is not None and (width, height) != (full_width, full_height):
        truth = truth.moved((1, 1), (-x, -y))
        xyxy = np.clip(truth.xyxy, 0, (width, height, width, height))
        before, after = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (truth.xyxy, xyxy))
        area = None if truth.area is None else truth.area * after / np.maximum(before, 1e-9)
        truth = truth._replace(xyxy=xyxy, crowd=truth.crowd | (after < _VISIBLE * before), area=area).select(after > 0)
    return Picture(item, frame[y : y + height, x : x + width], truth)
