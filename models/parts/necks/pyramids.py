"""Feature pyramids, and SSD's chain of ever smaller maps."""

from __future__ import annotations

from typing import Sequence

from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.parts.layers.basic import conv


class TopDown(nn.Module):
    """A feature pyramid at strides 8, 16 and 32. Sides must be multiples of 32."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(conv(count, width) for count in channels)
        self.deeper = conv(width, width, 3, 2) if len(channels) < 3 else None
        self.blends = nn.ModuleList(conv(width, width, 3) for _ in range(3))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [lateral(x) for lateral, x in zip(self.laterals, maps)]
        if self.deeper:
            maps.append(self.deeper(maps[-1]))
        outputs: list[Tensor] = []
        for blend, x in zip(self.blends, reversed(maps)):
            outputs.insert(0, blend(x + functional.interpolate(outputs[0], scale_factor=2.0) if outputs else x))
        return outputs


class Extras(nn.Module):
    """SSD's neck: some of the backbone's maps, then ever smaller ones made from the last."""

    def __init__(self, taps: Sequence[int], blocks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.taps = tuple(taps)
        self.blocks = nn.ModuleList(blocks)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [maps[index] for index in self.taps]
        for block in self.blocks:
            maps.append(block(maps[-1]))
        return maps


class Pyramid(nn.Module):
    """RetinaNet's: linear, from strides 8, 16 and 32 to those and 64 and 128.

    With `raw`, the coarser two come from the backbone's last map, and not from the pyramid's.
    """

    def __init__(self, channels: Sequence[int], width: int, raw: bool) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)
        self.blends = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in channels)
        self.p6, self.p7 = (nn.Conv2d(count, width, 3, 2, 1) for count in (channels[-1] if raw else width, width))
        self._raw = raw
        for layer in (*self.laterals, *self.blends, self.p6, self.p7):
            nn.init.kaiming_uniform_(layer.weight, a=1)  # type: ignore[arg-type]

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        sums = [lateral(x) for lateral, x in zip(self.laterals, maps)]
        for level in reversed(range(len(sums) - 1)):
            sums[level] = sums[level] + enlarged(sums[level + 1], sums[level])
        outputs = [blend(x) for blend, x in zip(self.blends, sums)]
        p6 = self.p6(maps[-1] if self._raw else outputs[-1])
        return [*outputs, p6, self.p7(p6.relu())]


def enlarged(x: Tensor, like: Tensor) -> Tensor:
    """`x` at the height and width of `like`, by nearest neighbours."""
    return functional.interpolate(x, like.shape[2:])
