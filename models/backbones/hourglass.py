"""Hourglass-104, as CornerNet and CenterNet have it: two stacks of depth 5. It always starts from scratch."""

from __future__ import annotations

from typing import Sequence

from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.parts.backbone import STRIDES, Backbone
from edgewright.models.parts.layers.basic import conv


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.long = nn.Sequential(conv(inputs, outputs, 3, stride), conv(outputs, outputs, 3, act=nn.Identity))
        same = (inputs, stride) == (outputs, 1)
        self.short = nn.Identity() if same else conv(inputs, outputs, 1, stride, act=nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        return (self.long(x) + self.short(x)).relu()


def _blocks(width: int, count: int) -> list[nn.Module]:
    return [_Block(width, width) for _ in range(count)]


class _Glass(nn.Module):
    """Down and up again. Gives the map of each depth on the way up, finest first."""

    def __init__(self, widths: Sequence[int], repeats: int) -> None:
        super().__init__()
        outer, inner = widths[:2]
        self.across = nn.Sequential(*_blocks(outer, repeats))
        self.down = nn.Sequential(_Block(outer, inner, 2), *_blocks(inner, repeats - 1))
        self.inner = _Glass(widths[1:], repeats) if len(widths) > 2 else nn.Sequential(*_blocks(inner, 2 * repeats))
        self.up = nn.Sequential(*_blocks(inner, repeats - 1), _Block(inner, outer))

    def forward(self, x: Tensor) -> list[Tensor]:
        deeper = self.inner(self.down(x))
        deeper = deeper if isinstance(deeper, list) else [deeper]
        # Doubled and cut, not resized: every engine doubles alike, and an odd side still fits.
        risen = functional.interpolate(self.up(deeper[0]), scale_factor=2.0)
        if risen.shape != x.shape:
            risen = risen[:, :, : x.shape[2], : x.shape[3]]
        return [self.across(x) + risen, *deeper]


class Hourglass(Backbone):
    """Its published output is at stride 4. The coarser maps are those of the last stack, on its way up.

    The layers are in the published order.
    """

    def __init__(self, widths: Sequence[int], repeats: int, count: int = 2) -> None:
        width = widths[0]
        super().__init__([conv(3, width // 2, 7, 2), _Block(width // 2, width, 2)], widths[1:4], published=False)
        self.width = width
        self.count = count
        self.glasses = nn.ModuleList(_Glass(widths, repeats) for _ in range(count))
        self.outputs = nn.ModuleList(conv(width, width, 3) for _ in range(count))
        self.links = nn.ModuleList(_blocks(width, count - 1))
        self.of_input = nn.ModuleList(conv(width, width, act=nn.Identity) for _ in range(count - 1))
        self.of_output = nn.ModuleList(conv(width, width, act=nn.Identity) for _ in range(count - 1))

    def stacks(self, x: Tensor) -> list[Tensor]:
        """The output of each of the `count` stacks, `width` wide at stride 4. Keypoint detectors train on them all."""
        return self._maps(x)[: self.count]

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = dict(zip((4, *STRIDES), self._maps(x)[self.count - 1 :]))
        return [maps[stride] for stride in self.strides]

    def _maps(self, x: Tensor) -> list[Tensor]:
        x = super().forward(x)[-1]
        outputs: list[Tensor] = []
        for index, (glass, output) in enumerate(zip(self.glasses, self.outputs)):
            if index:
                x = self.links[index - 1]((self.of_input[index - 1](x) + self.of_output[index - 1](outputs[-1])).relu())
            finest, *coarser = glass(x)
            outputs.append(output(finest))
        return outputs + coarser

    def _with_fine(self) -> Backbone:
        self.strides = (4, *self.strides)
        self.channels = (self.width, *self.channels)
        return self


def build(pretrained: bool) -> Backbone:
    return Hourglass((256, 256, 384, 384, 384, 512), repeats=2)
