"""SSD with a residual block before 1×1 heads, at 304×304: five maps, 5,142 anchors."""

from __future__ import annotations

from torch import Tensor, nn

from edgewright.models.dense import Dense, Level
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.heads import multibox
from edgewright.models.parts.layers.basic import conv
from edgewright.models.parts.necks.pyramids import Extras

BACKBONE = "peleenet"
_WIDTH = 256


class _Block(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.short = conv(inputs, _WIDTH, act=nn.Identity)
        self.long = nn.Sequential(conv(inputs, 128), conv(128, 128, 3), conv(128, _WIDTH, act=nn.Identity))

    def forward(self, x: Tensor) -> Tensor:
        return (self.short(x) + self.long(x)).relu()


class _Neck(Extras):
    def __init__(self, inputs: tuple[int, ...]) -> None:
        channels = list(inputs[1:])
        blocks = []
        for middle, stride, padding in ((256, 2, 1), (256, 2, 1), (128, 1, 0), (128, 1, 0))[len(channels) - 1 :]:
            blocks.append(multibox.extra(channels[-1], middle, _WIDTH, 3, stride, padding))
            channels.append(_WIDTH)
        super().__init__(range(1, len(inputs)), blocks)
        self.residuals = nn.ModuleList(map(_Block, channels))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [block(x) for block, x in zip(self.residuals, super().forward(maps))]
        # There is no map at stride 8, so the finest carries two scales of anchors.
        return [maps[0], *maps]


def build(backbone: Backbone, classes: int) -> Dense:
    design = multibox.design(304, (16, 16, 30.4, 60.8, 304 / 3, 304), multibox.SCALES, (6,) * 6, iou=0.45, clip=False)
    levels = [Level(*multibox.predictions(_WIDTH, classes, 6, 1)) for _ in design.head.strides]
    return Dense(backbone, _Neck(backbone.channels), levels, design)
