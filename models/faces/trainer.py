"""The three networks learn side by side, each also from the mistakes of those before it."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from dataclasses import replace
from typing import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgewright.models.faces.networks import FaceNetworks
from edgewright.models.faces.samples import NEGATIVE, PART, POSITIVE, Samples, around, mirrored, sampled
from edgewright.models.training.optimiser import Optimiser, schedule
from edgewright.models.training.training_data import TrainingData
from edgewright.models.training.validation import pipeline
from edgewright.runtime.hosts.base import Stage
from edgewright.runtime.hosts.mtcnn import SIDES, Cascade
from edgewright.verify.metrics.landmarks import has_five

_BATCH = 8
_ROUNDS = 5
# Each network gets this many crops from each picture of a batch.
_CROPS = {"pnet": 128, "rnet": 24, "onet": 8}
# A usual run's learning rate, and its least steps and epochs.
_FROM_SCRATCH = 6e-3, 800, 20
_FINE_TUNING = 5e-4, 150, 5
# What a missed face costs, against a false one. Later networks can undo only the second.
_MISSES = {"pnet": 4.0, "rnet": 2.0, "onet": 1.0}
# These multiply the learning rate. The first network is so narrow that it needs longer steps.
_RATE_FACTORS = {"pnet": 4, "rnet": 1, "onet": 1}
# An early cascade lets much through, and judging all of that would take longer than learning.
_MINED = 256


class Trainer:
    """Trains the cascade on crops, some random and some that it gets wrong."""

    def __init__(self, network: FaceNetworks, data: TrainingData) -> None:
        self._network = network
        self._data = data
        self._random = data.random
        truths = [x for index in data.indexes if (x := data.pictures.dataset.items[index].truth) is not None]
        self._labelled = has_five(truths)
        if not self._labelled and any(truth.landmarks is not None for truth in truths):
            data.log("the labelled points are not the eyes, the nose and the mouth's corners, so they are left out")
        # Landmarks that have no labels would drift as the layers under them change, so they are held where they were.
        self._teacher = copy.deepcopy(network.onet) if network.options.landmarks else None
        network.options = replace(network.options, landmarks=network.options.landmarks or self._labelled)
        network.derived_config |= {"landmarks": network.options.landmarks, "trained": True}
        engines = pipeline(network, data.spec)
        stages = {name: Stage(engines.engine(index).session()) for index, name in enumerate(SIDES)}
        self._cascade = Cascade(data.spec, stages, {})
        self._hard: dict[tuple[int, bool], list[np.ndarray]] = {}

    def rounds(self) -> Iterator[dict[str, float]]:
        """Train, and yield the mean losses after each round.

        Hard crops are found anew in each round. A new cascade has none to give in the first.
        """
        data = self._data
        network = self._network
        trained = self._network.trained
        batch = data.settings.batch or _BATCH
        steps = math.ceil(len(data) / batch)
        usual_rate, least_steps, least_epochs = _FINE_TUNING if trained else _FROM_SCRATCH
        usual = max(least_epochs, math.ceil(least_steps / steps))
        rate = data.settings.lr or usual_rate
        optimisers = [Optimiser(getattr(network, name), rate * factor, False) for name, factor in _RATE_FACTORS.items()]
        history = defaultdict(list)
        finished = 0
        step = 0
        while True:
            for numbers in np.array_split(self._random.permutation(len(data)), steps):
                losses = self._losses(numbers, batch / len(numbers), trained or finished > 0)
                network.zero_grad()
                torch.stack(list(losses.values())).sum().backward()
                before = data.done(usual)
                data.epoch = (step + 1) / steps
                done = data.done(usual)
                for optimiser in optimisers:
                    optimiser.step(step, schedule((before + done) / 2))
                step += 1
                for name, loss in losses.items():
                    history[name].append(loss.item())
                if done * _ROUNDS >= finished + 1:
                    yield {name: float(np.mean(values)) for name, values in history.items()}
                    if done >= 1:
                        return
                    finished = int(done * _ROUNDS)
                    history.clear()
                    self._hard.clear()

    def _losses(self, numbers: np.ndarray, repeats: float, mining: bool) -> dict[str, Tensor]:
        losses = {}
        for name, parts in zip(SIDES, zip(*(self._samples(number, repeats, mining) for number in numbers))):
            pixels, kinds, offsets, points = (torch.from_numpy(np.concatenate(arrays)) for arrays in zip(*parts))
            pixels = pixels.permute(0, 3, 1, 2) * self._tints(len(pixels), 0.2).exp() + self._tints(len(pixels), 0.15)
            values = getattr(self._network, name)(pixels)[0].flatten(1)
            costs = torch.tensor((1, _MISSES[name]))
            rows = kinds != PART
            losses[f"{name}_face"] = _mean(
                functional.cross_entropy(values[rows, :2], kinds[rows], costs, reduction="none")
            )
            losses[f"{name}_box"] = _distance(values[kinds != NEGATIVE, 2:6], offsets[kinds != NEGATIVE])
            if name == "onet" and self._network.options.landmarks:
                rows = kinds == POSITIVE
                wanted = points[rows].float()
                if self._teacher:
                    with torch.no_grad():
                        wanted = torch.where(wanted.isnan(), self._teacher(pixels[rows])[0][:, 6:], wanted)
                losses["landmarks"] = _distance(values[rows, 6:], wanted)
        return losses

    def _tints(self, count: int, spread: float) -> Tensor:
        """For each crop other light, and a fainter cast of colour."""
        light, cast = (self._random.normal(0, spread, (count, channels, 1, 1)) for channels in (1, 3))
        return torch.from_numpy(light + 0.3 * cast).float()

    def _samples(self, number: int, repeats: float, mining: bool) -> list[Samples]:
        frame, truth = self._data[number]
        if not self._labelled:
            truth = truth._replace(landmarks=None)
        flipped = bool(self._random.integers(2))
        if flipped:
            frame = frame[:, ::-1]
            truth = mirrored(truth, frame.shape[1])
        self._cascade.sums.read(frame)
        if (number, flipped) not in self._hard:
            self._hard[number, flipped] = self._mined() if mining else [np.zeros((0, 4))] * len(SIDES)
        return [
            sampled(name, self._cascade.sums, truth, hard, round(_CROPS[name] * repeats), self._random)
            for name, hard in zip(SIDES, self._hard[number, flipped])
        ]

    def _mined(self) -> list[np.ndarray]:
        """For the first network the windows that it takes for faces, and for each other what it would be given."""
        windows, values = self._cascade.windows()
        proposed = self._random.permutation(self._cascade.proposed(windows, values))[:_MINED]
        # Where the second network is seldom wrong, the third still needs something hard.
        refined = np.concatenate((self._cascade.refined(proposed), proposed[: _CROPS["onet"]]))
        return [around(self._random.permutation(windows)[:_MINED]), proposed, refined]


def _mean(errors: Tensor) -> Tensor:
    return errors.sum() / max(errors.numel(), 1)


def _distance(found: Tensor, wanted: Tensor) -> Tensor:
    known = wanted.isfinite()
    return 4 * _mean(functional.smooth_l1_loss(found[known], wanted[known].float(), reduction="none", beta=0.05))
