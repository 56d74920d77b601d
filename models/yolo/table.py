"""A network as a table: each row is a layer, and the earlier maps that it reads."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor, nn

from edgewright.models.parts.backbone import Backbone


class Table(nn.Module):
    """Runs layers in turn.

    Maps are numbered from the inputs on. A negative number counts back from the row that has it.
    """

    def __init__(
        self,
        inputs: int = 1,
        layers: Sequence[nn.Module] = (),
        sources: Sequence[Sequence[int]] = (),
        outputs: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.layers = nn.ModuleList(layers)
        self.sources = [*sources]
        self.outputs = [*outputs]

    def add(self, layer: nn.Module, *sources: int) -> int:
        """Append a row, which by default reads the last map. Gives the number of its own."""
        self.layers.append(layer)
        self.sources.append(sources or (-1,))
        return self.inputs + len(self.layers) - 1

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        maps = list(inputs)
        for layer, sources in zip(self.layers, self.sources):
            maps.append(layer(*(maps[index] for index in sources)))
        return [maps[index] for index in self.outputs]


class Tabled(Backbone):
    """A backbone that reads RGB from 0 to 1."""

    mean, std = (0.0, 0.0, 0.0), (255.0, 255.0, 255.0)

    def __init__(self, table: Table, channels: Sequence[int] = ()) -> None:
        super().__init__([table], channels, published=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.stages[0]([x])


class Join(nn.Module):
    """Concatenates maps along their channels."""

    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat(maps, 1)


class Sum(nn.Module):
    """Adds two maps."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b


def doubling() -> nn.Module:
    """A layer that doubles a map's sides, by nearest neighbours."""
    return nn.Upsample(scale_factor=2)
