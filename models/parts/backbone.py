"""What every backbone provides, and timm's networks in that form."""

from __future__ import annotations

import contextlib
import copy
import logging
import os
import sys
from typing import Any, Iterator, Sequence

import torch
from torch import Tensor, nn

from edgewright.models.parts.layers.basic import conv
from edgewright.runtime.errors import InputError, require

STRIDES = (8, 16, 32)


class Backbone(nn.Module):
    """Gives maps at `strides`: 8 and 16, and 32 if it goes that deep. Each stage reads the one before.

    A map's side is the input's over the stride, rounded up, though VGG rounds down. `at` and `widened` give other maps.
    """

    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[float, ...] = (58.395, 57.12, 57.375)

    def __init__(self, stages: Sequence[nn.Module], channels: Sequence[int], published: bool = True) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.channels = tuple(channels)
        self.strides: tuple[int, ...] = STRIDES[: len(channels)]
        self.published = published
        """Whether there are pretrained weights."""

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps

    def at(self, *strides: int) -> Backbone:
        """The backbone to use in this one's place, for maps at just these strides. Nearly all have one at 4."""
        source = self._with_fine() if 4 in strides and 4 not in self.strides else self
        if not set(strides) <= set(source.strides):
            needs, has = (", ".join(map(str, values)) for values in (strides, source.strides))
            raise InputError(f"this detector needs maps at strides {needs}, and its backbone has them at {has}")
        source._end_at(max(strides))
        return source if strides == source.strides else _Chosen(source, strides)

    def widened(self, widths: Sequence[int], act: type[nn.Module] = nn.ReLU) -> Backbone:
        """The backbone to use in this one's place, for maps of these widths at strides 8, 16, 32 and so on."""
        return self if tuple(widths) == self.channels else _Widened(self, widths, act)

    def _end_at(self, stride: int) -> None:
        """Drop the layers that only coarser maps need, where it is plain which those are."""
        if type(self).forward is Backbone.forward and len(self.stages) == len(self.strides):
            self._keep(stride)
            del self.stages[len(self.strides) :]

    def _keep(self, stride: int) -> None:
        count = sum(own <= stride for own in self.strides)
        self.strides = self.strides[:count]
        self.channels = self.channels[:count]

    def _with_fine(self) -> Backbone:
        """Cut the first stage after its last layer at stride 4."""
        layers = list(_steps(self.stages[0]))
        x = next(self.parameters()).new_zeros(1, 3, 32, 32)
        with torch.no_grad():
            # Copies, so that the norms' statistics stay as they are.
            shapes = []
            for layer in layers:
                x = copy.deepcopy(layer).eval()(x)
                shapes.append(x.shape)
        cut = max((index + 1 for index, shape in enumerate(shapes) if shape[2] == 8), default=0)
        if not cut:
            return self
        self.stages[0] = nn.Sequential(*layers[cut:])
        return _Fine(nn.Sequential(*layers[:cut]), self, shapes[cut - 1][1])


def _steps(layer: nn.Module) -> Iterator[nn.Module]:
    if isinstance(layer, nn.Sequential) and type(layer).forward is nn.Sequential.forward:
        for part in layer:
            yield from _steps(part)
    else:
        yield layer


class _View(Backbone):
    """Stands for another backbone, whose input it keeps."""

    def __init__(self, of: Backbone, stages: list[nn.Module], channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__(stages, channels, of.published)
        self.strides = tuple(strides)
        self.mean = of.mean
        self.std = of.std


class _Fine(_View):
    def __init__(self, stem: nn.Module, rest: Backbone, width: int) -> None:
        super().__init__(rest, [stem, rest], (width, *rest.channels), (4, *rest.strides))

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.stages[0](x)
        return [x, *self.stages[1](x)]

    def _end_at(self, stride: int) -> None:
        rest: Any = self.stages[1]
        rest._end_at(stride)
        self._keep(max((4, *rest.strides)))


class _Chosen(_View):
    def __init__(self, source: Backbone, strides: Sequence[int]) -> None:
        indexes = [source.strides.index(stride) for stride in strides]
        super().__init__(source, [source], [source.channels[index] for index in indexes], strides)
        self._indexes = indexes

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = self.stages[0](x)
        return [maps[index] for index in self._indexes]


class _Widened(_View):
    def __init__(self, source: Backbone, widths: Sequence[int], act: type[nn.Module]) -> None:
        super().__init__(source, [source], widths, [source.strides[0] << level for level in range(len(widths))])
        self.laterals = nn.ModuleList(
            nn.Identity() if has == wants else conv(has, wants, act=act) for has, wants in zip(source.channels, widths)
        )
        steps = list(zip(widths, widths[1:]))[len(self.laterals) - 1 :]
        self.deeper = nn.ModuleList(conv(inputs, outputs, 3, 2, act=act) for inputs, outputs in steps)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [lateral(x) for lateral, x in zip(self.laterals, self.stages[0](x))]
        for layer in self.deeper:
            maps.append(layer(maps[-1]))
        return maps


class _Timm(Backbone):
    def __init__(self, network: Any, published: bool, strides: Sequence[int] = STRIDES) -> None:
        index = {stride: index for index, stride in enumerate(network.feature_info.reduction())}
        strides = tuple(stride for stride in strides if stride in index)
        super().__init__([network], [network.feature_info.channels()[index[stride]] for stride in strides], published)
        self.strides = strides
        self._indexes = [index[stride] for stride in strides]
        self._channels_last = getattr(network, "output_fmt", "NCHW") == "NHWC"
        self.mean, self.std = (tuple(round(255.0 * v, 4) for v in network.pretrained_cfg[k]) for k in ("mean", "std"))

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = self.stages[0](x)
        return [maps[index].permute(0, 3, 1, 2) if self._channels_last else maps[index] for index in self._indexes]

    def _with_fine(self) -> Backbone:
        return _Timm(self.stages[0], self.published, (4, *STRIDES))

    def _end_at(self, stride: int) -> None:
        network: Any = self.stages[0]
        if stride < self.strides[-1] and hasattr(network, "return_layers"):
            self._keep(stride)
            del self._indexes[len(self.strides) :]
            names = list(network)
            last = [name for name in names if name in network.return_layers][self._indexes[-1]]
            for name in names[names.index(last) + 1 :]:
                del network[name]


def from_timm(name: str, pretrained: bool, **options: Any) -> Backbone:
    """One of timm's networks as a backbone. `options` go to `timm.create_model`."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    timm = require("timm", "train")
    # It warns that the classifier's weights go unused.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    published = bool(getattr(timm.get_pretrained_cfg(name), "has_weights", False))
    network = timm.create_model(name, pretrained=pretrained and published, features_only=True, **options)
    strides = network.feature_info.reduction()
    if not set(STRIDES) <= set(strides):
        raise InputError(f"timm's {name} has maps at strides {strides}, and a detector needs 8, 16 and 32")
    return _Timm(network, published)


def pytorchcv_layers(module: str, name: str, pretrained: bool) -> Any:
    """The feature layers of one of pytorchcv's classifiers."""
    # Its downloader prints, and standard output is for results.
    with contextlib.redirect_stdout(sys.stderr):
        return getattr(require(f"pytorchcv.models.{module}", "train"), name)(pretrained=pretrained).features


def rounding_up(backbone: Backbone) -> Backbone:
    """Make the backbone's unpadded pools round up as Caffe's do, so that 19 cells become 10."""
    for layer in backbone.modules():
        if isinstance(layer, (nn.AvgPool2d, nn.MaxPool2d)) and not layer.padding:
            layer.ceil_mode = True
    return backbone
