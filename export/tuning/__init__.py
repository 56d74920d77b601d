"""Quantisation-aware fine-tuning: the INT8 graph learns from the float model, on pictures without labels.

This is the only part of `export` that needs torch. docs/quantiser.md explains it.
"""

from __future__ import annotations

import itertools
import time
from dataclasses import replace
from typing import Iterable, Iterator, NamedTuple, Sequence

import numpy as np

from edgewright.runtime.errors import require

require("torch", "train")

import torch  # noqa: E402

from edgewright.export.model.one_graph import Model  # noqa: E402
from edgewright.export.quantise.scheme import Scheme  # noqa: E402
from edgewright.export.tuning.loss import Loss  # noqa: E402
from edgewright.export.tuning.student import Student  # noqa: E402
from edgewright.export.tuning.training_data import Sample, TrainingData  # noqa: E402
from edgewright.verify.datasets.dataset import Dataset  # noqa: E402

_RATE, _BATCH, _WARM_UP = 1.5e-4, 2, 5
# What is checked, and kept, is an average over at least this many of the last steps.
_AVERAGED = 50
# The first rounds find the learning rate, and have so many steps for each held-out picture. Each later one is as long
# as all before it, or checks that fail by chance would wear the rate away.
_SHORT_ROUNDS, _SHORT_STEPS = 5, 2
# Any change draws the rounding errors anew, which alone moves the held-out error by a few percent.
_CHANCE = 0.05


class Tuned(NamedTuple):
    """The outcome of tuning."""

    model: Model
    steps: int
    error: float
    """On the held-out pictures, as a share of what it was. At 1, the model is the one that was given."""


def for_minutes(minutes: float) -> Iterator[int]:
    """Count steps until the time is up."""
    end = time.monotonic() + 60 * minutes
    return itertools.takewhile(lambda _: time.monotonic() < end, itertools.count())


def tune(teacher: Model, rounded: Model, scheme: Scheme, pictures: Dataset, steps: Iterable[int], seed: int) -> Tuned:
    """Tune the quantised model `rounded` towards the float `teacher`, with one step for each of `steps`.

    The seed decides each state on the way; `steps` only says where that ends.
    """
    data = TrainingData(teacher, rounded, pictures, np.random.default_rng(seed))
    loss = Loss(teacher)
    student = Student(rounded.graph, scheme, [data.draw().pixels for _ in range(4)])
    optimiser = torch.optim.Adam(student.parameters, _RATE, (0.9, 0.99), fused=True)
    average = best = student.state()
    start = least = _error(student, best, loss, data.held_out)
    rate = _RATE
    taken = since_restart = 0
    short = length = end = _SHORT_STEPS * len(data.held_out)
    for _ in steps:
        taken += 1
        since_restart += 1
        optimiser.param_groups[0]["lr"] = rate * min(1, since_restart / _WARM_UP)
        _step(student, optimiser, loss, [data.draw() for _ in range(_BATCH)])
        average = average.lerp(student.state(), 1 / min(since_restart, max(_AVERAGED, length // 2)))
        if taken == end:
            length = short if taken < _SHORT_ROUNDS * short else taken
            end += length
            error = _error(student, average, loss, data.held_out)
            if error < least:
                if error < least * (1 - _CHANCE):
                    rate *= 1.5
                best, least = average, error
            elif error < least * (1 + _CHANCE):
                rate *= 0.7
            else:
                student.load(best)
                rate /= 3
                since_restart = 0
    if average is not best and (error := _error(student, average, loss, data.held_out)) < least:
        best, least = average, error
    if not least < start * (1 - _CHANCE):
        return Tuned(rounded, taken, 1.0)
    student.load(best)
    return Tuned(replace(rounded, graph=student.graph()), taken, least / start)


def _step(student: Student, optimiser: torch.optim.Optimizer, loss: Loss, batch: Sequence[Sample]) -> None:
    # A graph takes one picture at a time, and its weights are worked out once for all of them.
    weights = student.weights()
    leaves = {name: value.detach().requires_grad_() for name, value in weights.items()}
    for pixels, targets in batch:
        loss(targets, student(pixels, leaves)).total.backward()
    reached = [name for name, leaf in leaves.items() if leaf.grad is not None]
    torch.autograd.backward([weights[name] for name in reached], [leaves[name].grad for name in reached])
    # Every batch pulls equally hard, so that one crowded picture cannot outvote the rest.
    if torch.nn.utils.clip_grad_norm_(student.parameters, 1e-3).isfinite():
        optimiser.step()
    optimiser.zero_grad()


@torch.no_grad()
def _error(student: Student, state: torch.Tensor, loss: Loss, samples: Sequence[Sample]) -> float:
    """The error in the detections on these samples, with the student's parameters at `state`."""
    own = student.state()
    student.load(state)
    weights = student.weights()
    student.load(own)
    return sum(float(loss(targets, student(pixels, weights)).detections) for pixels, targets in samples)
