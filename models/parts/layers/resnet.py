"""A ResNet of any widths and depths, for checkpoints that bring one which timm has no name for."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, Sequence

from timm.models.resnet import BasicBlock, Bottleneck, downsample_conv
from torch import nn

from edgewright.models.parts.backbone import Backbone
from edgewright.runtime.errors import InputError

_MAX_WIDTH = 2048
_MAX_BLOCKS = 66


def resnet(
    stem: int = 64,
    widths: Sequence[int] = (256, 512, 1024, 2048),
    depths: Sequence[int] = (3, 4, 6, 3),
    bottleneck: bool = True,
    first_stride: int = 1,
    early_stride: bool = False,
    dilated: bool = False,
) -> Backbone:
    """It gives only its last map, and its weights have timm's names.

    With `early_stride`, a bottleneck's first layer takes the stride. If `dilated`, the last stage has none.
    """
    if not (min(stem, *widths, *depths) > 0 and max(stem, *widths) <= _MAX_WIDTH and sum(depths) <= _MAX_BLOCKS):
        raise InputError(f"a ResNet is at most {_MAX_WIDTH} wide, and has at most {_MAX_BLOCKS} blocks")
    first = nn.Conv2d(3, stem, 7, 2, 3, bias=False)
    layers = OrderedDict(conv1=first, bn1=nn.BatchNorm2d(stem), act1=nn.ReLU(), maxpool=nn.MaxPool2d(3, 2, 1))
    kind: Any = Bottleneck if bottleneck else BasicBlock
    inputs = stem
    reduction = 4
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True), 1):
        dilation = 2 if dilated and stage == len(widths) else 1
        stride = first_stride if stage == 1 else 2 // dilation
        inner = width // kind.expansion
        shortcut = downsample_conv(inputs, width, 1, stride) if stride > 1 or inputs != width else None
        entry = kind(inputs, inner, stride, shortcut, dilation=dilation, first_dilation=1)
        if early_stride and bottleneck:
            entry.conv1.stride, entry.conv2.stride = entry.conv2.stride, entry.conv1.stride
        rest = (kind(width, inner, dilation=dilation) for _ in range(depth - 1))
        layers[f"layer{stage}"] = nn.Sequential(entry, *rest)
        inputs = width
        reduction = reduction * stride
    backbone = Backbone([nn.Sequential(layers)], [inputs], published=False)
    backbone.strides = (reduction,)
    return backbone
