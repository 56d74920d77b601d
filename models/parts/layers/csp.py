"""The blocks of cross-stage partial networks, as YOLOv5 and YOLOX use them.

A block's class is only its wiring, and is given its parts, so a file may have any widths and activations. The
functions in lower case give the usual parts. Parts are named as in published checkpoints.
"""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

SILU = nn.SiLU(inplace=True)
RELU = nn.ReLU(inplace=True)
LINEAR = nn.Identity()

Maker = Callable[..., nn.Module]
"""Makes a layer from its inputs, outputs, kernel and stride, as `Conv` does."""


class Conv(nn.Module):
    """A convolution, batch norm and an activation. With no `eps`, a bias takes the place of the norm."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        act: nn.Module = SILU,
        eps: float | None = 1e-3,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=eps is None)
        self.bn = LINEAR if eps is None else nn.BatchNorm2d(outputs, eps)
        self.act = act

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))

    def folded(self) -> tuple[Tensor, Tensor]:
        """The kernel and bias that do the work of both the convolution and the norm."""
        if isinstance(self.bn, nn.BatchNorm2d):
            return folded(self.conv.weight, self.bn)
        assert self.conv.bias is not None
        return self.conv.weight, self.conv.bias

    def replaced(self, weight: Tensor, bias: Tensor, act: nn.Module) -> Conv:
        """A layer of the same shape, without a norm."""
        old = self.conv
        layer = Conv(old.in_channels, old.out_channels, old.kernel_size[0], old.stride[0], old.groups, act, None)
        layer.conv.load_state_dict({"weight": weight, "bias": bias})
        return layer

    def merged(self) -> Conv:
        return self.replaced(*self.folded(), self.act)


def folded(weight: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The kernel and bias that do the work of a convolution without bias, and of the norm after it."""
    assert norm.running_mean is not None and norm.running_var is not None
    factor = norm.weight / (norm.running_var + norm.eps).sqrt()
    return weight * factor[:, None, None, None], norm.bias - norm.running_mean * factor


class Block(nn.Module):
    """Takes the parts that its class annotates, in that order or by name. A list becomes a sequence."""

    def __init__(self, *ordered: Any, **named: Any) -> None:
        super().__init__()
        names = type(self).__annotations__
        parts = dict(zip(names, ordered)) | named
        if parts.keys() != names.keys():
            raise TypeError(f"{type(self).__name__} takes {', '.join(names)}")
        for name in names:
            setattr(self, name, nn.Sequential(*parts[name]) if isinstance(parts[name], list) else parts[name])


class Focus(Block):
    """Moves each 2×2 square of pixels into channels."""

    conv: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1))


class Bottleneck(Block):
    """Two layers, with a shortcut if `add` is set."""

    cv1: nn.Module
    cv2: nn.Module
    add: bool

    def forward(self, x: Tensor) -> Tensor:
        y = self.cv2(self.cv1(x))
        return x + y if self.add else y


class C3(Block):
    """Half of the channels go through the blocks in `m`, and half go round them."""

    cv1: nn.Module
    cv2: nn.Module
    cv3: nn.Module
    m: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.cv3(torch.cat((self.m(self.cv1(x)), self.cv2(x)), 1))


class Pyramid(nn.Module):
    """A map beside its maxima over ever larger windows. Each pool reads the one before, which is the same for less."""

    def __init__(self, windows: Sequence[int] = (5, 9, 13)) -> None:
        super().__init__()
        self.windows = tuple(windows)

    def forward(self, x: Tensor) -> Tensor:
        maps = {1: x}
        reached = 1
        for window in sorted(set(self.windows) - {1}):
            step = window - reached + 1
            maps[window] = functional.max_pool2d(maps[reached], step, 1, step // 2)
            reached = window
        return torch.cat([x, *(maps[window] for window in self.windows)], 1)


class SPP(Block):
    """Spatial pyramid pooling. SPPF is the same block."""

    cv1: nn.Module
    m: nn.Module
    cv2: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.cv2(self.m(self.cv1(x)))


def focus(outputs: int, kernel: int = 3) -> Focus:
    """The stem of YOLOX and the first YOLOv5."""
    return Focus(Conv(12, outputs, kernel))


def c3(inputs: int, outputs: int, depth: int, add: bool = True, wide: Maker = Conv, first: int = 1) -> C3:
    """A C3 block of `depth` bottlenecks.

    `wide` makes the 3×3 layer of each bottleneck, and `first` is the kernel of the layer before it.
    """
    half = outputs // 2
    blocks = [Bottleneck(Conv(half, half, first), wide(half, half, 3), add) for _ in range(depth)]
    return C3(Conv(inputs, half), Conv(inputs, half), Conv(2 * half, outputs), blocks)


def spp(inputs: int, outputs: int, act: nn.Module = SILU) -> SPP:
    """Spatial pyramid pooling between two 1×1 layers."""
    return SPP(Conv(inputs, inputs // 2, act=act), Pyramid(), Conv(inputs // 2 * 4, outputs, act=act))
