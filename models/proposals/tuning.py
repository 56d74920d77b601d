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

_REGIONS = 128
_POSITIVE = 0.25
_RATE = 2e-3
# A pretrained backbone gets this share of the learning rate.
_PRETRAINED_SHARE = 0.15
_FAN_IN = 1024
# The share of `--minutes` that SVMs and ridge regression get.
_READOUT = 0.35
# Validation is slow, so it first comes after this share of the usual epochs, then after twice as many, and so on.
_FIRST_ROUND = 0.25
# Past this share of the run, only the final validation is made.
_LAST_ROUND = 0.7
# The same holds throughout, if one validation takes this share of `--minutes` or more.
_CHEAP = 0.05
# Until the end, the SVMs are fitted on only this many pictures.
_INTERIM_PICTURES = 32
_MEASURED = 8


def rounds(network: Proposed, source: ExampleSource) -> Iterator[dict[str, float]]:
    """Train the network, and yield its mean losses whenever it should be validated."""
    data = source.data
    recipe = network.recipe
    _measure(network.to(memory_format=torch.channels_last), source)  # type: ignore[call-overload]
    source.reserve(network)
    optimiser = _optimiser(network, source)
    examples = _endless(source)
    count = min(data.settings.batch or recipe.pictures, len(data))
    start = source.elapsed()
    end = 1 - _READOUT * max(1 - start, 0) if recipe.svm else 1
    done = 0.0
    mark = _FIRST_ROUND * recipe.epochs
    seen = 0
    history = []
    while done < 1:
        network.train().backbone.train(recipe.norms)
        losses = _losses(network, list(itertools.islice(examples, count)), source)
        seen += count
        data.epoch = seen / len(data)
        done = max(data.done(recipe.epochs), (source.elapsed() - start) / max(end - start, 1e-9))
        history.append({name: loss.item() for name, loss in losses.items()})
        if not math.isfinite(sum(history[-1].values())):
            raise InputError(f"the loss is not finite in epoch {data.epoch:.1f}; give a lower --lr")
        optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * schedule(done)
        optimiser.step()
        if done >= 1 or (data.epoch >= mark and done < _LAST_ROUND and source.reserved < _CHEAP):
            if recipe.svm:
                readout.fit(network.eval(), source, len(data) if done >= 1 else _INTERIM_PICTURES)
            yield {name: sum(step[name] for step in history) / len(history) for name in losses}
            mark = mark * 2
            history = []


def _endless(source: ExampleSource) -> Iterator[Example]:
    while True:
        yield from source.shuffled(mirror=True)


def _losses(network: Proposed, examples: Sequence[Example], source: ExampleSource) -> dict[str, Tensor]:
    regions, targets = source.labelled(examples)
    pooler = network.pooler(examples, source)

    def errors(some: sampling.Regions) -> dict[str, Tensor]:
        return sampling.errors(*network.judge.training_outputs(pooler(some)), some, targets)

    count = max(round(1 / _POSITIVE), _REGIONS // len(examples))
    if network.recipe.ohem:
        regions = sampling.hardest(regions, count, errors)
    else:
        regions = sampling.at_random(regions, count, _POSITIVE)
    losses = sampling.mean(errors(regions))
    return {"class": losses["class"]} if network.recipe.svm else losses


@torch.no_grad()
def _measure(network: Proposed, source: ExampleSource) -> None:
    """Give statistics to layers that have none: a new network's levelling, and an untrained backbone's norms."""
    if (network.levelled.gain != 1).any():
        return
    norms = [x for x in network.eval().modules() if isinstance(x, nn.BatchNorm2d) and not x.running_mean.any()]  # type: ignore[union-attr]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.train().momentum = 1.0
    examples = list(itertools.islice(source.shuffled(), _MEASURED))
    regions = sampling.at_random(source.labelled(examples)[0], _REGIONS // len(examples), _POSITIVE)
    network.levelled.measure(network.pooler(examples, source)(regions))
    for norm, momentum in zip(norms, momenta):
        norm.momentum = momentum


def _optimiser(network: Proposed, source: ExampleSource) -> torch.optim.Optimizer:
    """Adam, since Muon's products with fc6 would cost more than the rest of a step."""
    settings = source.data.settings
    groups: dict[float, list[Tensor]] = {}
    backbone_share = _PRETRAINED_SHARE if settings.pretrained and network.backbone.published else 0.5
    for name, weights in network.named_parameters():
        # Adam moves every weight as far, so a layer with many inputs would move its output too far.
        share = backbone_share if name.startswith("backbone.") else min(1, _FAN_IN / weights[0].numel())
        groups.setdefault((settings.lr or _RATE) * share, []).append(weights)
    return torch.optim.AdamW([{"params": group, "peak": rate} for rate, group in groups.items()], fused=True)
