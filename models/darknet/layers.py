"""Darknet's layers in torch, and the module that runs them in a cfg's order."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from functools import partial
from typing import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.darknet.plan import Plan
from edgewright.models.darknet.steps import Step

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "linear": nn.Identity,
    "leaky": partial(nn.LeakyReLU, 0.1, inplace=True),
    "relie": partial(nn.LeakyReLU, 0.01, inplace=True),
    "mish": nn.Mish,
    "swish": nn.SiLU,
    "silu": nn.SiLU,
    "logistic": nn.Sigmoid,
    "relu": partial(nn.ReLU, inplace=True),
    "relu6": nn.ReLU6,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
}


class Layers(nn.ModuleDict):
    """From the picture, or a backbone's maps, to the feature map of each head. Its keys are Darknet's layer numbers."""

    def __init__(self, plan: Plan) -> None:
        eps = 1e-4 if plan.ported else 1e-5
        super().__init__({str(step.section.index): _module(step, eps) for step in plan.needed})
        self._reads = {step.section.index: step.reads for step in plan.needed}
        self._features = [end.feature for end in plan.ends]
        self._last_use = {source: index for index, reads in self._reads.items() for source in reads}

    def forward(self, given: Tensor | list[Tensor]) -> list[Tensor]:
        maps = dict(enumerate(given)) if isinstance(given, list) else {-1: given}
        for index, reads in self._reads.items():
            maps[index] = self[str(index)](*(maps[source] for source in reads))
            for source in set(reads).difference(self._features):
                if self._last_use[source] == index:
                    del maps[source]
        return [maps[index] for index in self._features]


class Flat(nn.Module):
    """A map as one cell, so that a connected layer is a convolution, which the quantiser and every engine know."""

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), -1, 1, 1)


class _Local(nn.Module):
    """A kernel for each cell: a grouped convolution over the cells' patches."""

    def __init__(self, step: Step, act: nn.Module) -> None:
        super().__init__()
        inputs, self.size, self.stride, self.padding = step.settings["geometry"]
        filters, rows, columns = step.shape
        cells = rows * columns
        self.conv = nn.Conv2d(cells * inputs, cells * filters, 1, groups=cells, bias=False)
        self.bias = nn.Parameter(torch.zeros(step.shape))
        self.act = act

    def forward(self, x: Tensor) -> Tensor:
        filters, rows, columns = self.bias.shape
        x = functional.pad(x, [self.padding] * 4)
        s = self.stride
        offsets = itertools.product(range(self.size), repeat=2)
        patches = torch.stack(
            [x[..., i : i + rows * s - s + 1 : s, j : j + columns * s - s + 1 : s] for i, j in offsets], 2
        )
        y = self.conv(patches.flatten(1, 2).permute(0, 2, 3, 1).reshape(len(x), -1, 1, 1))
        return self.act(y.reshape(len(x), rows, columns, filters).permute(0, 3, 1, 2) + self.bias)


class _Route(nn.Module):
    def __init__(self, groups: int, group: int) -> None:
        super().__init__()
        self.groups = groups
        self.group = group

    def forward(self, *maps: Tensor) -> Tensor:
        parts = [x.chunk(self.groups, 1)[self.group] if self.groups > 1 else x for x in maps]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class _Join(nn.Module):
    def __init__(self, how: Callable[[Tensor, Tensor], Tensor], act: nn.Module) -> None:
        super().__init__()
        self.how = how
        self.act = act

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        for other in others:
            x = self.how(x, other)
        return self.act(x)


def _add_leading(x: Tensor, other: Tensor) -> Tensor:
    """Darknet adds as many channels as both have."""
    count = other.shape[1]
    if count < x.shape[1]:
        return torch.cat((x[:, :count] + other, x[:, count:]), 1)
    return x + (other if count == x.shape[1] else other[:, : x.shape[1]])


class _Reorg(nn.Module):
    def __init__(self, kind: str, stride: int) -> None:
        super().__init__()
        self.kind = kind
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        count, channels, rows, columns = x.shape
        s = self.stride
        if self.kind == "reorg":
            # YOLOv2 takes its input for a map with fewer channels and longer sides. Its weights have learnt that order.
            x = x.reshape(count, channels // s**2, rows, s, columns, s).permute(0, 3, 5, 1, 2, 4)
            return x.reshape(count, channels * s**2, rows // s, columns // s)
        offsets: Sequence[tuple[int, ...]] = list(itertools.product(range(s), repeat=2))
        if self.kind == "focus":
            offsets = [offset[::-1] for offset in offsets]
        return torch.cat([x[..., row::s, column::s] for row, column in offsets], 1)


def _maxpool(size: int, stride: int, padding: int) -> nn.Module:
    """An odd padding puts its larger part at the right and the bottom."""
    before, after = padding // 2, padding - padding // 2
    if before == after:
        return nn.MaxPool2d(size, stride, before)
    if (size, stride) == (2, 2):
        return nn.MaxPool2d(2, 2, ceil_mode=True)
    return nn.Sequential(nn.ReplicationPad2d((before, after, before, after)), nn.MaxPool2d(size, stride))


def _module(step: Step, eps: float) -> nn.Module:
    kind = step.section.kind
    settings = step.settings
    act = _ACTIVATIONS[settings.get("activation", "linear")]()
    if kind == "convolutional":
        conv = nn.Conv2d(*settings["geometry"], bias=not settings["norm"])  # type: ignore[misc]
        norm = nn.BatchNorm2d(step.shape.channels, eps) if settings["norm"] else nn.Identity()
        return nn.Sequential(OrderedDict(conv=conv, norm=norm, act=act))
    makers: dict[str, Callable[[], nn.Module]] = {
        "connected": lambda: nn.Sequential(
            OrderedDict(flat=Flat(), conv=nn.Conv2d(settings["inputs"], step.shape.channels, 1), act=act)
        ),
        "local": lambda: _Local(step, act),
        "maxpool": lambda: _maxpool(**settings),
        "avgpool": lambda: nn.AdaptiveAvgPool2d(1),
        "dropout": lambda: nn.Dropout(**settings),
        "upsample": lambda: nn.Upsample(scale_factor=settings["stride"]),
        "route": lambda: _Route(**settings),
        "shortcut": lambda: _Join(_add_leading, act),
        "shift_channels": lambda: _Join(torch.add, act),
        **dict.fromkeys(("sam", "scale_channels", "control_channels"), lambda: _Join(torch.mul, act)),
        **dict.fromkeys(("reorg", "reorg3d", "focus"), lambda: _Reorg(kind, **settings)),
    }
    return makers[kind]()
