"""A subnet of Once-for-All's MobileNetV3: its name, its table of blocks, and its layers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.basic import Residual, conv
from edgewright.runtime.errors import InputError, require

KERNELS = (3, 5, 7)
EXPANSIONS = (3, 4, 6)
DEPTHS = (2, 3, 4)
# Width, stride, whether it has hard swish, and whether it has squeeze and excitation.
_STAGES = (24, 2, False, False), (40, 2, False, True), (80, 2, True, False), (112, 1, True, True), (160, 2, True, True)


class Block(NamedTuple):
    """One inverted residual block. `hard` says that its activation is hard swish."""

    inputs: int
    middle: int
    outputs: int
    kernel: int
    stride: int
    hard: bool
    squeezed: int
    """The width inside its squeeze and excitation, or 0."""

    @property
    def residual(self) -> bool:
        """Whether it has a shortcut."""
        return (self.inputs, self.stride) == (self.outputs, 1)

    def layers(self) -> nn.Sequential:
        """Its layers, with new weights."""
        act = nn.Hardswish if self.hard else nn.ReLU
        layers: list[nn.Module] = [conv(self.inputs, self.middle, act=act)] if self.middle > self.inputs else []
        layers.append(conv(self.middle, self.middle, self.kernel, self.stride, self.middle, act))
        if self.squeezed:
            excitation = require("torchvision", "train").ops.SqueezeExcitation
            layers.append(excitation(self.middle, self.squeezed, scale_activation=nn.Hardsigmoid))
        layers.append(conv(self.middle, self.outputs, act=nn.Identity))
        return Residual(*layers) if self.residual else nn.Sequential(*layers)


def _rounded(width: float) -> int:
    """To the nearest multiple of 8, unless that loses a tenth."""
    nearest = int(width + 4) // 8 * 8
    return nearest + 8 if nearest < 0.9 * width else nearest


@dataclass(frozen=True)
class Subnet:
    """One choice of depths, kernels and expansions."""

    stages: tuple[tuple[tuple[int, int], ...], ...]
    """For each of the five stages, the kernel and the expansion of each block."""
    width: float = 1.0
    """1.0 or 1.2: two networks were published."""

    @classmethod
    def largest(cls, width: float = 1.0) -> Subnet:
        """The subnet that has every weight of the elastic network."""
        return cls((((KERNELS[-1], EXPANSIONS[-1]),) * DEPTHS[-1],) * len(_STAGES), width)

    @classmethod
    def named(cls, name: str) -> Subnet:
        """The subnet with this `name`."""
        match = re.fullmatch(r"ofa(_w12)?((?:_(?:[357][346]){2,4}){5})?", name)
        if not match:
            raise InputError(
                f"{name[:80]!r} is no subnet: after ofa or ofa_w12 come five stages, each of two to four pairs of a "
                "kernel (3, 5, 7) and an expansion (3, 4, 6), as in ofa_3333_5434_3333_5454_767656"
            )
        width = 1.2 if match[1] else 1.0
        digits = [list(map(int, stage)) for stage in (match[2] or "").split("_")[1:]]
        return cls(tuple(tuple(zip(x[::2], x[1::2])) for x in digits), width) if digits else cls.largest(width)

    @property
    def name(self) -> str:
        """Its name as a backbone, such as `ofa_3333_5434_3333_5454_767656`."""
        stages = ("".join(f"{kernel}{expansion}" for kernel, expansion in stage) for stage in self.stages)
        return "_".join(["ofa_w12" if self.width > 1 else "ofa", *stages])

    def table(self) -> list[list[Block]]:
        """The blocks of each stage. The one that all subnets share comes first, as a stage of its own."""
        inputs = _rounded(16 * self.width)
        table = [[Block(inputs, inputs, inputs, 3, 1, False, 0)]]
        for choices, (base, stride, hard, excited) in zip(self.stages, _STAGES):
            table.append([])
            for kernel, expansion in choices:
                middle = inputs * expansion
                outputs = _rounded(base * self.width)
                squeezed = _rounded(middle // 4) if excited else 0
                table[-1].append(Block(inputs, middle, outputs, kernel, stride, hard, squeezed))
                inputs = outputs
                stride = 1
        return table

    def backbone(self) -> Backbone:
        """The subnet as a backbone, with new weights in the published order."""
        table = self.table()
        stem = conv(3, table[0][0].inputs, 3, 2, act=nn.Hardswish)
        parts = [stem, *(nn.Sequential(*(block.layers() for block in stage)) for stage in table)]
        stages = [nn.Sequential(*parts[start:end]) for start, end in ((0, 4), (4, 6), (6, 7))]
        return Backbone(stages, [table[index][0].outputs for index in (2, 4, 5)])
