"""YOLO9000's tree of classes: a softmax over each group of siblings, multiplied from the root down."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from typing import Sequence

import torch
from torch import Tensor, nn

from edgewright.runtime.errors import InputError

_NEVER = -1e4
_SURE = math.log(0.5)


class Tree(nn.Module):
    """Classes lie along the second axis. `parents` has each one's parent, which comes before it, or -1."""

    def __init__(self, parents: Sequence[int]) -> None:
        super().__init__()
        count = len(parents)
        children = defaultdict(list)
        for node, parent in enumerate(parents):
            if not isinstance(parent, int) or not -1 <= parent < node:
                raise InputError(f"in its tree, the parent of class {node} must be -1 or a class before it")
            children[parent].append(node)
        # As in Darknet, siblings compete only where they are listed together.
        runs = [list(run) for _, run in itertools.groupby(range(count), parents.__getitem__)]
        self.siblings = _Sets(runs, [number for number, run in enumerate(runs) for _ in run])
        numbers = {parent: number for number, parent in enumerate(children)}
        self.offspring = _Sets(list(children.values()), [numbers.get(node, len(numbers)) for node in range(count)])
        # Each jump doubles the length of the path that has been summed. The extra class stands above the roots.
        above = [count if parent == -1 else parent for parent in (*parents, -1)]
        self.jumps = nn.ModuleList()
        while min(above) < count:
            self.jumps.append(_Pick(above))
            above = [above[node] for node in above]

    def forward(self, logits: Tensor) -> Tensor:
        """The log probability of each class, which includes those of the classes below it."""
        chances = _extended(logits - self.siblings(logits, total=True), 0)
        for jump in self.jumps:
            chances = chances + jump(chances)
        return chances[:, :-1]

    def specific(self, logits: Tensor) -> Tensor:
        """Logits for a sigmoid, whose highest is that of the most specific class that is more likely than not."""
        chances = self(logits)
        odds = chances - (1 - chances.exp()).clamp(min=1e-4).log()
        return torch.where(self.offspring(chances, total=False) > _SURE, -30.0, odds)


class _Pick(nn.Module):
    index: Tensor

    def __init__(self, index: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("index", torch.tensor(index), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.index)


class _Sets(nn.Module):
    """Gives each class the maximum of the set that it `reads`, or the logarithm of the total of its exponentials.

    Sets are padded to a power of two and taken together, so that thousands of them need few operations.
    """

    def __init__(self, sets: Sequence[list[int]], reads: Sequence[int]) -> None:
        super().__init__()
        by_size = defaultdict(list)
        blank = len(reads)
        for number, members in enumerate(sets):
            by_size[1 << (len(members) - 1).bit_length()].append(number)
        self.sizes = list(by_size)
        self.batches = nn.ModuleList(
            _Pick([node for number in numbers for node in (sets[number] + [blank] * size)[:size]])
            for size, numbers in by_size.items()
        )
        places = {number: place for place, number in enumerate(itertools.chain(*by_size.values(), [len(sets)]))}
        self.spread = _Pick([places[number] for number in reads])

    def forward(self, x: Tensor, total: bool) -> Tensor:
        x = _extended(x, _NEVER)
        results = []
        for size, batch in zip(self.sizes, self.batches):
            values = batch(x).unflatten(1, (-1, size))
            most = values.amax(2)
            results.append(most + (values - most.unsqueeze(2)).exp().sum(2).log() if total else most)
        return self.spread(_extended(torch.cat(results, 1), _NEVER))


def _extended(x: Tensor, value: float) -> Tensor:
    return torch.cat((x, torch.full_like(x[:, :1], value)), 1)
