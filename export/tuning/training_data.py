"""Calibration pictures with the float model's outputs: some to learn from, and some to check on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgewright.export.graph.execute import unoptimised
from edgewright.export.model.one_graph import Model
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.preprocess import preprocessed
from edgewright.verify.datasets.dataset import Dataset

# A quarter of the pictures is held out, up to this.
_HELD_OUT = 32
# A crop keeps at least this share of each side.
_LEAST_CROP = 0.75


class Sample(NamedTuple):
    """The student's input for one picture, and the teacher's outputs for it."""

    pixels: np.ndarray
    targets: dict[str, Tensor]


class TrainingData:
    """Draws samples to train on. Those of `held_out` are never among them."""

    def __init__(self, teacher: Model, student: Model, pictures: Dataset, random: np.random.Generator) -> None:
        self._teacher = teacher
        self._student = student
        self._random = random
        self._run = unoptimised(teacher.graph.with_open_size())
        # Neighbouring frames of a video fall on one side.
        groups = np.unique([item.group for item in pictures.items], return_inverse=True)[1]
        if not groups.any():
            raise InputError(f"{pictures.path}: too few different pictures to tune on some and check on others")
        rank = random.permutation(groups.max() + 1)[groups]
        count = min(_HELD_OUT, max(1, len(rank) // 4))
        held = rank <= min(np.sort(rank)[count - 1], rank.max() - 1)
        self.held_out = list(map(self._sample, pictures.subset(np.flatnonzero(held)).frames(count)))
        self._pictures = pictures.subset(np.flatnonzero(~held))
        self._order: list[int] = []

    def draw(self) -> Sample:
        """The next picture, cropped and perhaps mirrored. The teacher labels whatever it is shown."""
        if not self._order:
            self._order = self._random.permutation(len(self._pictures)).tolist()
        (frame,) = self._pictures.subset([self._order.pop()]).frames()
        sides = np.ceil(np.array(frame.shape[:2]) * self._random.uniform(_LEAST_CROP, 1)).astype(int)
        top, left = self._random.integers(frame.shape[:2] - sides + 1)
        crop = frame[top : top + sides[0], left : left + sides[1]]
        direction = self._random.choice((1, -1))
        return self._sample(crop[:, ::direction])

    def _sample(self, frame: np.ndarray) -> Sample:
        """Each side resizes in its own way, so the student learns to make up for that too."""
        given, pixels = (
            preprocessed(model.spec, self._student.input_shapes, frame) for model in (self._teacher, self._student)
        )
        targets = self._run({self._teacher.graph.input: given})
        return Sample(pixels, {name: torch.from_numpy(value) for name, value in targets.items()})
