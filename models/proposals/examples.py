"""Training pictures with their proposals, and the time that there is for them."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Iterator, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from edgewright.models.network import Network, Targets
from edgewright.models.region import sampling
from edgewright.models.training.training_data import TrainingData
from edgewright.models.training.validation import pipeline
from edgewright.runtime.device import cores
from edgewright.runtime.hosts import selective
from edgewright.runtime.hosts.base import within
from edgewright.runtime.hosts.rcnn import Options
from edgewright.runtime.inference.nms import areas, intersections
from edgewright.runtime.inference.pipeline import overlapped

_CACHE_BYTES = 2**30
_MOST_RESERVED = 0.4


class Example(NamedTuple):
    """One training picture, with its objects and the regions that selective search found in it."""

    key: tuple[int, bool]
    """The picture's number, and whether it is mirrored."""
    frame: np.ndarray
    xyxy: np.ndarray
    labels: np.ndarray
    regions: np.ndarray
    """All that the search found, which gives an object more positives than the proposals alone."""
    proposed: np.ndarray
    """Which of them the detector would be shown."""


class ExampleSource:
    """Draws examples, caches each picture's search, and keeps track of the time budget."""

    def __init__(self, data: TrainingData, options: Options, device: torch.device) -> None:
        self.data = data
        self.input = data.spec.input
        self._options = options
        self._device = device
        self._searched: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._cache: dict[tuple[int, bool], Tensor] = {}
        self._held = 0
        self.reserved = 0.0

    def elapsed(self) -> float:
        """The share of `--minutes` that is spent or reserved, or 0."""
        return replace(self.data, epoch=0).done(1) + self.reserved

    def reserve(self, network: Network) -> None:
        """Set time aside for the last validation, from what one picture takes."""
        if self.data.settings.minutes:
            detect = pipeline(network, self.data.spec)
            frame = self.data[0][0]
            detect(frame[:1, :1], 1)
            start = self.elapsed()
            detect(frame, 1)
            held_out = len(self.data.pictures.dataset) - len(self.data)
            self.reserved = min((self.elapsed() - start) * held_out, _MOST_RESERVED)

    def shuffled(self, mirror: bool = False) -> Iterator[Example]:
        """One pass. A picture is searched when it is first needed, so a short run does not wait for them all."""
        random = self.data.random
        count = len(self.data)
        keys = zip(random.permutation(count).tolist(), ((random.random(count) < 0.5) & mirror).tolist())
        return overlapped(self._example, keys, cores())

    def labelled(self, examples: Sequence[Example]) -> tuple[sampling.Regions, Targets]:
        """The examples' regions, each matched to an object or the background, and their objects."""

        def placed(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(self._device)

        boxes = [(np.full(len(x.xyxy), index), x.xyxy, x.labels) for index, x in enumerate(examples)]
        targets = Targets(*(placed(np.concatenate(part)) for part in zip(*boxes)))
        return sampling.labelled([placed(x.regions) for x in examples], targets), targets

    def cached(self, example: Example, compute: Callable[[Sequence[Example]], Tensor]) -> Tensor:
        """What layers that do not learn give for a picture. It is kept while there is room."""
        if example.key in self._cache:
            return self._cache[example.key]
        with torch.no_grad():
            value = compute([example])
        self._held += value.nbytes
        if self._held <= _CACHE_BYTES:
            self._cache[example.key] = value
        return value

    def _example(self, key: tuple[int, bool]) -> Example:
        number, mirrored = key
        frame, truth = self.data[number]
        frame, back = within(frame, self.input)
        xyxy = np.clip(truth.xyxy / np.tile(back, 2), 0, frame.shape[1::-1] * 2).astype(np.float32)
        if number not in self._searched:
            self._searched[number] = self._search(frame, xyxy[truth.crowd])
        regions, proposed = self._searched[number]
        solid = (xyxy[:, 2:] > xyxy[:, :2]).all(1) & ~truth.crowd
        xyxy = xyxy[solid]
        regions = regions.astype(np.float32)
        if mirrored:
            frame = np.ascontiguousarray(frame[:, ::-1])
            for boxes in (xyxy, regions):
                boxes[:, [0, 2]] = frame.shape[1] - boxes[:, [2, 0]]
        return Example(key, frame, xyxy, truth.labels[solid].astype(np.int64), regions, proposed)

    def _search(self, frame: np.ndarray, crowds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        regions = selective.regions(frame, self._options.search)
        proposed = np.isin(np.arange(len(regions)), selective.likeliest(regions, self._options.proposals))
        # What lies mostly in a crowd is neither an object nor background.
        for crowd in crowds:
            outside = intersections(crowd, regions) < areas(regions) / 2
            regions = regions[outside]
            proposed = proposed[outside]
        return regions.astype(np.int16), proposed
