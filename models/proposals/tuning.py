"""Back-propagation on sampled regions, which all three start with."""

from __future__ import annotations

import itertools
import math
from typing import Iterator, Sequence

import torch
from torch import Tensor, nn

from edgewright.models.proposals import readout
from edgewright.models.proposals.base import Proposed
from edgewright.models.proposals.examples import Example, ExampleSource
from edgewright.models.region import sampling
from edgewright.models.training.optimiser import schedule
from edgewright.runtime.errors import InputError

_REGIONS, _POSITIVE = 128, 0.25
_RATE, _GENTLY, _FAN_IN = 2e-3, 0.15, 1024
# The share of `--minutes` that SVMs and ridge regression get.
_READOUT = 0.35
# Validation is dear. It comes after this share of the usual epochs, then after twice as many, and so on; but not
# shortly before the end, nor where it takes much of `--minutes`. Until the end, SVMs get only so many pictures.
_FIRST_ROUND, _LAST_ROUND, _CHEAP, _GLIMPSE = 0.25, 0.7, 0.05, 32
_MEASURED = 8


def rounds(network: Proposed, course: ExampleSource) -> Iterator[dict[str, float]]:
    lessons, recipe = course.lessons, network.recipe
    _measure(network.to(memory_format=torch.channels_last), course)  # type: ignore[call-overload]
    course.reserve(network)
    optimiser, examples = _optimiser(network, course), _endless(course)
    count = min(lessons.settings.batch or recipe.pictures, len(lessons))
    start = course.elapsed()
    end = 1 - _READOUT * recipe.svm * max(1 - start, 0)
    done, mark, seen, history = 0.0, _FIRST_ROUND * recipe.epochs, 0, []
    while done < 1:
        network.train().backbone.train(recipe.norms)
        losses = _losses(network, list(itertools.islice(examples, count)), course)
        seen += count
        lessons.epoch = seen / len(lessons)
        done = max(lessons.done(recipe.epochs), (course.elapsed() - start) / max(end - start, 1e-9))
        history.append({name: loss.item() for name, loss in losses.items()})
        if not math.isfinite(sum(history[-1].values())):
            raise InputError(f"the loss is not finite in epoch {lessons.epoch:.1f}; give a lower --lr")
        optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * schedule(done)
        optimiser.step()
        if done >= 1 or (lessons.epoch >= mark and done < _LAST_ROUND and course.reserved < _CHEAP):
            if recipe.svm:
                readout.fit(network.eval(), course, len(lessons) if done >= 1 else _GLIMPSE)
            yield {name: sum(step[name] for step in history) / len(history) for name in losses}
            mark, history = mark * 2, []


def _endless(course: ExampleSource) -> Iterator[Example]:
    while True:
        yield from course.shuffled(mirror=True)


def _losses(network: Proposed, examples: Sequence[Example], course: ExampleSource) -> dict[str, Tensor]:
    (regions, targets), look = course.labelled(examples), network.look(examples, course)

    def errors(some: sampling.Regions) -> dict[str, Tensor]:
        return sampling.errors(*network.judge.taught(look(some)), some, targets)

    count = max(round(1 / _POSITIVE), _REGIONS // len(examples))
    if network.recipe.ohem:
        regions = sampling.hardest(regions, count, errors)
    else:
        regions = sampling.at_random(regions, count, _POSITIVE)
    losses = sampling.mean(errors(regions))
    return {"class": losses["class"]} if network.recipe.svm else losses


@torch.no_grad()
def _measure(network: Proposed, course: ExampleSource) -> None:
    """Give statistics to layers that have none: a new network's levelling, and an untrained backbone's norms."""
    if (network.levelled.gain != 1).any():
        return
    norms = [x for x in network.eval().modules() if isinstance(x, nn.BatchNorm2d) and not x.running_mean.any()]  # type: ignore[union-attr]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.train().momentum = 1.0
    examples = list(itertools.islice(course.shuffled(), _MEASURED))
    regions = sampling.at_random(course.labelled(examples)[0], _REGIONS // len(examples), _POSITIVE)
    network.levelled.measure(network.look(examples, course)(regions))
    for norm, momentum in zip(norms, momenta):
        norm.momentum = momentum


def _optimiser(network: Proposed, course: ExampleSource) -> torch.optim.Optimizer:
    """Adam, since Muon's products with fc6 would cost more than the rest of a step."""
    settings, groups = course.lessons.settings, dict[float, list[Tensor]]()
    gentle = _GENTLY if settings.pretrained and network.backbone.published else 0.5
    for name, weights in network.named_parameters():
        # Adam moves every weight as far, so a layer with many inputs would move its output too far.
        share = gentle if name.startswith("backbone.") else min(1, _FAN_IN / weights[0].numel())
        groups.setdefault((settings.lr or _RATE) * share, []).append(weights)
    return torch.optim.AdamW([{"params": group, "peak": rate} for rate, group in groups.items()], fused=True)
