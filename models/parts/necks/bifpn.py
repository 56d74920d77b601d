"""EfficientDet's neck: cells that each pass down a pyramid and back up, with learnt weights where paths meet."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor, nn

from edgewright.models.parts.necks.pyramids import enlarged


def norm(width: int) -> nn.Module:
    """Batch norm with EfficientDet's epsilon."""
    return nn.BatchNorm2d(width, eps=1e-3)


def depthwise(width: int) -> nn.Module:
    """A 3×3 depthwise convolution."""
    return nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)


def separable(width: int, bias: bool) -> nn.Module:
    """A depthwise convolution, and then a 1×1 convolution."""
    return nn.Sequential(depthwise(width), nn.Conv2d(width, width, 1, bias=bias))


def _lateral(inputs: int, width: int, bias: bool) -> nn.Module:
    return nn.Identity() if inputs == width else nn.Sequential(nn.Conv2d(inputs, width, 1, bias=bias), norm(width))


class _Node(nn.Module):
    """`channels` are those of its inputs."""

    def __init__(self, channels: Sequence[int], width: int, bias: bool, weighted: bool) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(_lateral(count, width, bias) for count in channels)
        self.weights = nn.Parameter(torch.ones(len(channels))) if weighted else None
        self.conv = separable(width, bias)
        self.norm = norm(width)

    def forward(self, *inputs: Tensor) -> Tensor:
        maps = [lateral(x) for lateral, x in zip(self.laterals, inputs)]
        if self.weights is not None:
            # These depend on no input, so export folds them to constants.
            shares = self.weights.relu() / (self.weights.relu().sum() + 1e-4)
            maps = [x * shares[index] for index, x in enumerate(maps)]
        # The last input comes from another level. If that is coarser, it is enlarged only now, which costs less.
        other = maps[-1] if maps[-1].shape == maps[0].shape else enlarged(maps[-1], maps[0])
        return self.norm(self.conv(nn.functional.silu(sum(maps[:-1], other))))


class BiFPN(nn.Module):
    """A bidirectional feature pyramid.

    With `tensorflow`, as the original weights have it: biases ahead of norms, and pools that pad only at the end.
    """

    def __init__(
        self, channels: Sequence[int], width: int, levels: int, cells: int, weighted: bool, tensorflow: bool
    ) -> None:
        super().__init__()
        self._levels = levels
        self.pool = nn.MaxPool2d(3, 2, ceil_mode=True) if tensorflow else nn.MaxPool2d(3, 2, 1)
        self.deeper = _lateral(channels[-1], width, tensorflow)
        self.cells = nn.ModuleList()
        for cell in range(cells):
            given = [channels[level] if not cell and level < len(channels) else width for level in range(levels)]
            down = [(given[level], width) for level in reversed(range(levels - 1))]
            up = [*((given[level], width, width) for level in range(1, levels - 1)), (given[-1], width)]
            self.cells.append(nn.ModuleList(_Node(inputs, width, tensorflow, weighted) for inputs in (*down, *up)))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [*maps, self.pool(self.deeper(maps[-1]))]
        while len(maps) < self._levels:
            maps.append(self.pool(maps[-1]))
        for cell in self.cells:
            nodes = iter(cell.children())
            new = list(maps)
            for level in reversed(range(self._levels - 1)):
                new[level] = next(nodes)(maps[level], new[level + 1])
            for level in range(1, self._levels):
                between = new[level : min(level + 1, self._levels - 1)]
                new[level] = next(nodes)(maps[level], *between, self.pool(new[level - 1]))
            maps = new
        return maps
