"""Changes to a ResNet: R-FCN's dilated last stage, and DetectoRS's switchable atrous convolution and second pass."""

from __future__ import annotations

import copy
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.parts.backbone import Backbone
from edgewright.runtime.errors import InputError

_WIDE = 3


def later_stages(backbone: Backbone) -> list[Any]:
    """A ResNet's stages at strides 8, 16 and 32. Any other backbone is refused."""
    stages = [getattr(backbone.stages[0], f"layer{number}", [None]) for number in (2, 3, 4)]
    plain = all(type(stage[0]) in (BasicBlock, Bottleneck) for stage in stages)
    # Some have a blur in place of a stride.
    if not plain or (2, 2) not in (stages[-1][0].conv1.stride, stages[-1][0].conv2.stride):
        raise InputError("this detector changes a ResNet's layers; give it resnet18, resnet50 or another of timm's")
    return stages


def dilate(stage: nn.Module) -> None:
    """Replace a stage's stride by dilation, so that its later kernels still see what they saw."""
    halved = False
    for layer in stage.modules():
        if isinstance(layer, nn.Conv2d):
            if halved and layer.kernel_size == (3, 3):
                layer.dilation = layer.padding = 2, 2
            if layer.stride != (1, 1):
                halved = True
            layer.stride = 1, 1
        elif isinstance(layer, nn.AvgPool2d):
            layer.kernel_size = layer.stride = 1


def zero_conv(inputs: int, outputs: int, bias: float = 0.0, stride: Any = 1) -> nn.Conv2d:
    """A 1×1 convolution that starts as a constant, so that pretrained layers around it work as they did."""
    layer = nn.Conv2d(inputs, outputs, 1, stride)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, bias)  # type: ignore[arg-type]
    return layer


class _Standardised(nn.Module):
    """One kernel at two dilations. It is standardised, and then given back the spread and mean that it started with."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.difference = nn.Parameter(torch.zeros_like(conv.weight))
        for name, value in zip(("spread", "mean"), self._moments()):
            self.register_buffer(name, value.detach())

    def _moments(self) -> tuple[Tensor, Tensor]:
        variance, mean = torch.var_mean(self.conv.weight, (1, 2, 3), keepdim=True)
        return (variance + 1e-5).sqrt(), mean

    def _kernels(self) -> list[tuple[Tensor, int]]:
        spread, mean = self._moments()
        weight = (self.conv.weight - mean) / spread * self.get_buffer("spread") + self.get_buffer("mean")
        return [(weight, 1), (weight + self.difference, _WIDE)]

    def forward(self, x: Tensor) -> list[Tensor]:
        return [functional.conv2d(x, w, None, self.conv.stride, d, d, self.conv.groups) for w, d in self._kernels()]

    def merged(self) -> nn.Module:
        pair: Any = _Each(copy.deepcopy(self.conv) for _ in range(2))
        for conv, (weight, dilation) in zip(pair, self._kernels()):
            conv.weight = nn.Parameter(weight)
            conv.dilation = (dilation,) * 2
            conv.padding = (dilation,) * 2
        return pair


class _Each(nn.ModuleList):
    def forward(self, x: Tensor) -> list[Tensor]:
        return [layer(x) for layer in self]


class Switchable(nn.Module):
    """In place of a 3×3 convolution: a switch blends its two dilations at each cell, between two global contexts."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.before, self.after = (zero_conv(width, width) for width in (conv.in_channels, conv.out_channels))
        self.switch = zero_conv(conv.in_channels, 1, 1.0, conv.stride)
        self.kernels = _Standardised(conv)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.before(functional.adaptive_avg_pool2d(x, 1))
        near, far = self.kernels(x)
        x = far + self.switch(functional.avg_pool2d(x, 5, 1, 2)) * (near - far)
        return x + self.after(functional.adaptive_avg_pool2d(x, 1))


class Twice(Backbone):
    """A ResNet with switchable convolutions, and a copy of its later stages that also reads a pyramid."""

    def __init__(self, source: Backbone, width: int) -> None:
        stages = later_stages(source)
        source = source.at(4, 8, 16, 32)
        super().__init__([source], source.channels, source.published)
        self.strides = source.strides
        self.mean = source.mean
        self.std = source.std
        for stage in stages:
            for block in stage:
                block.conv2 = Switchable(block.conv2)
        self.second = nn.ModuleList(copy.deepcopy(stages))
        self.feedback = nn.ModuleList(zero_conv(width, count) for count in self.channels[1:])

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.stages[0](x)

    def again(self, finest: Tensor, pyramid: list[Tensor]) -> list[Tensor]:
        """The second pass: the maps that follow from the finest, with the pyramid fed back into each stage."""
        maps = [finest]
        for stage, feedback, level in zip(self.second, self.feedback, pyramid):
            first, *rest = stage.children()
            x = (first(maps[-1]) + feedback(level)).relu()
            for block in rest:
                x = block(x)
            maps.append(x)
        return maps
