"""Batches. Each depends only on the seed and its number, so a resumed run draws what the first would have."""

from __future__ import annotations

from typing import Any, Callable, Iterable, NamedTuple

import numpy as np
import torch

from edgewright.models.network import Targets
from edgewright.models.training.augment import augmented
from edgewright.models.training.pictures import Pictures
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Input

# A class that is in less than this share of the pictures has its pictures repeated.
_RARE = 0.2


class Batch(NamedTuple):
    """One step's uint8 BGR frames, and their objects."""

    frames: torch.Tensor
    targets: Targets
    pictures: list[int]
    """The main picture of each frame."""


def repeats(classes: list[np.ndarray]) -> np.ndarray:
    """How often each picture is drawn in an epoch, on average: by the root of how rare its rarest class is."""
    share = np.bincount(np.concatenate([np.unique(labels) for labels in classes])) / len(classes)
    return np.array([np.sqrt(_RARE / share[labels].min(initial=_RARE)) for labels in classes])


class Batches:
    """Draws augmented batches of `size` frames from the pictures at `indexes`."""

    def __init__(self, pictures: Pictures, indexes: np.ndarray, given: Input, size: int, seed: int) -> None:
        self._pictures = pictures
        self._indexes = indexes
        self._given = given
        self.size = size
        self._seed = seed
        self._ends = repeats([pictures.labels[index].classes for index in indexes]).cumsum()
        self.epoch = round(self._ends[-1])
        """Frames in an epoch."""
        self._order: tuple[int, np.ndarray] = -1, indexes
        self._masked = False

    def add_masks(self, arch: str) -> None:
        """Put masks into the targets from now on. Labels that have none are refused, in the name of `arch`."""
        if not self._pictures.has_masks(self._indexes):
            raise InputError(
                f"{arch} learns masks, and these labels have only boxes; give it polygons or masks, or train "
                "faster_rcnn"
            )
        self._masked = True

    def draw(self, step: int, mild: bool, share: slice, mapper: Callable[..., Iterable] = map) -> Batch:
        """This process's `share` of a step's batch."""
        numbers = range(step * self.size, (step + 1) * self.size)[share]
        orders = [self._shuffled(number // self.epoch) for number in numbers]

        def one(number: int, order: np.ndarray) -> tuple[Any, ...]:
            random = np.random.default_rng([self._seed, 1, number])
            chosen = [int(order[number % self.epoch]), *random.choice(order, 3)]
            return chosen[0], *augmented(self._pictures, chosen, self._given, mild, random, self._masked)

        main, frames, xyxy, *more = zip(*mapper(one, numbers, orders))
        picture = np.repeat(np.arange(len(frames)), [len(part) for part in xyxy])
        columns = [picture, *(np.concatenate(parts) for parts in (xyxy, *more))]
        targets = Targets(*map(torch.from_numpy, columns))
        return Batch(torch.from_numpy(np.stack(frames)), targets, list(main))

    def _shuffled(self, epoch: int) -> np.ndarray:
        if self._order[0] != epoch:
            random = np.random.default_rng([self._seed, 0, epoch])
            marks = (np.arange(self.epoch) + random.random()) * self._ends[-1] / self.epoch
            self._order = epoch, random.permutation(self._indexes[np.searchsorted(self._ends, marks)])
        return self._order[1]
