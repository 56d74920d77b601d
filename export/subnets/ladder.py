"""The search: from the blocks' times to the best subnet at each latency, and from there to one that truly fits."""

from __future__ import annotations

import bisect
import itertools
import math
from typing import Any, Callable, Iterable, NamedTuple, Sequence

from edgewright.export.subnets.blocks import OPTIONS, Costs
from edgewright.models.parts.layers.subnet import DEPTHS

# Each trial is an export, and timing cannot tell closer subnets apart.
_TRIALS, _NEAR = 5, 0.95


class Rung(NamedTuple):
    """A subnet, as a step of the ladder from the fastest to the largest."""

    ms: float
    """The sum of its blocks' times."""
    worth: float
    """The sum of the roots of its blocks' multiply-adds, which favours depth and balance. It stands in for accuracy."""
    stages: tuple[Any, ...]


def ladder(costs: Sequence[tuple[Costs, Costs]]) -> list[Rung]:
    """Every subnet that is worth more than all faster ones, fastest first."""
    rungs = [Rung(0, 0, ())]
    for first, later in costs:
        choices = []
        for head, depth in itertools.product(OPTIONS, DEPTHS):
            # Later blocks cost the same in any order.
            for rest in itertools.combinations_with_replacement(OPTIONS[::-1], depth - 1):
                times, work = zip(first[head], *(later[option] for option in rest))
                choices.append(Rung(sum(times), sum(map(math.sqrt, work)), ((head, *rest),)))
        pairs = itertools.product(rungs, _unbeaten(choices))
        rungs = _unbeaten(Rung(a.ms + b.ms, a.worth + b.worth, a.stages + b.stages) for a, b in pairs)
    return rungs


def _unbeaten(rungs: Iterable[Rung]) -> list[Rung]:
    """The Pareto front: those that no faster one is worth as much as."""
    kept: list[Rung] = []
    for rung in sorted(rungs, key=lambda rung: (rung.ms, -rung.worth)):
        if not kept or rung.worth > kept[-1].worth:
            kept.append(rung)
    return kept


def climb(rungs: Sequence[Rung], budget: float, lowest_ms: float, timed: Callable[[Rung], float]) -> tuple[Rung, float]:
    """The highest rung that `timed` has shown to fit the budget, and its time. The lowest takes `lowest_ms`."""
    sums = [rung.ms for rung in rungs]
    # The rung `low` is known to fit, and none from `high` on does.
    low, high = 0, len(rungs)
    low_ms = lowest_ms
    slope = 1.0
    for _ in range(_TRIALS):
        # A little short of the budget, so that noise does not waste the trial.
        aim = sums[low] + ((1 + _NEAR) / 2 * budget - low_ms) / slope
        index = min(bisect.bisect(sums, aim), high) - 1
        if index <= low or low_ms >= _NEAR * budget:
            break
        ms = timed(rungs[index])
        # Blocks run faster alone than in a network, where they share the caches.
        slope = max(0.5, (ms - low_ms) / (sums[index] - sums[low]))
        if ms <= budget:
            low, low_ms = index, ms
        else:
            high = index
    return rungs[low], low_ms
