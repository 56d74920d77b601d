"""Two stages: a network proposes regions from a feature pyramid, and a head classifies and refines each."""

from __future__ import annotations

from typing import Sequence

from torch import Tensor, nn

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.limits import bounded
from edgewright.models.region import rpn
from edgewright.models.region.heads import BoxHead
from edgewright.models.region.skeleton import Region
from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.region import Options
from edgewright.runtime.spec import tuples

BACKBONE = "resnet50"
_MOBILE = {"backbone": "mobilenetv3_expanded", "maps": "coarse", "floor": 0.05}
FORMS = {
    "v2": {"backbone": "resnet50", "v2": True, "norms": True},
    "mobilenet": _MOBILE,
    "mobilenet-320": {**_MOBILE, "size": 448, "candidates": 150, "proposals": 150},
    # The paper's.
    "vgg16": {
        **{"backbone": "vgg16", "maps": "one", "width": 512, "hidden": 4096, "size": 800},
        **{"candidates": 6000, "proposals": 300, "samples": 128},
    },
    # Ours, for a CPU.
    "lite": {
        **{"backbone": "mobilenetv3", "maps": "three", "width": 64, "hidden": 256, "norms": True, "size": 384},
        **{"candidates": 200, "proposals": 50, "floor": 0.05, "samples": 64},
    },
}
# For each choice of maps: the strides of the levels, how many of those are pooled, and their anchors' sides.
_LEVELS = {
    "four": ((4, 8, 16, 32, 64), 4, [[32], [64], [128], [256], [512]]),
    "three": ((8, 16, 32), 3, [[20, 40], [64, 112], [176, 288]]),
    "coarse": ((32, 32, 64), 1, [[32, 64, 128, 256, 512]] * 3),
    "one": ((16,), 1, [[128, 256, 512]]),
}


class _Coarse(Backbone):
    """torchvision's two maps of MobileNetV3, both at stride 32: after that stride's first block, and the last."""

    def __init__(self, source: Backbone) -> None:
        super().__init__(list(source.stages), (160, 960))
        self.strides = 32, 32

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [self.stages[1](self.stages[0](x))]
        for layer in self.stages[2].children():
            maps.append(layer(maps[-1]))
        return [maps[3], maps[-1]]


def _at(backbone: Backbone, strides: tuple[int, ...]) -> Backbone:
    """One that ends at stride 16 gets a layer for 32."""
    backbone = backbone.at(*(stride for stride in strides if stride <= backbone.strides[-1]))
    return backbone.widened((*backbone.channels, backbone.channels[-1])[: len(strides)])


def build(
    backbone: Backbone,
    classes: int,
    maps: str = "four",
    width: int = 256,
    hidden: int = 1024,
    norms: bool = False,
    v2: bool = False,
    size: int = 1088,
    anchors: Sequence[Sequence[float]] = (),
    candidates: int = 1000,
    proposals: int = 1000,
    floor: float = 0.0,
    samples: int = 512,
    frozen_norms: bool = False,
) -> Region:
    """Faster R-CNN on the backbone's chosen `maps`.

    `norms` are the pyramid's. torchvision's `v2` has a deeper proposer, and convolutions in its box head.
    """
    bounded(1024, width=width)
    bounded(4096, hidden=hidden, size=size)
    strides, pooled, sides = _LEVELS[maps]
    sizes = tuples(anchors) or rpn.anchors(*sides)
    layout = Options(strides, sizes, pooled, "max" if maps == "one" else "align", candidates, proposals, floor)
    if maps == "coarse" and backbone.channels != (40, 672, 960):
        raise InputError("only mobilenetv3_expanded gives two maps at stride 32")
    backbone = _Coarse(backbone) if maps == "coarse" else _at(backbone, strides[:pooled])
    if maps == "one":
        neck = nn.Identity()
        inputs = backbone.channels[0]
    else:
        neck = rpn.Pyramid(backbone.channels, width, norms, strides[-1] == 64)
        inputs = width
    head = BoxHead(inputs, [hidden], classes, convs=4) if v2 else BoxHead(inputs, [hidden] * 2, classes)
    proposer = rpn.Proposer(inputs, width, layout, depth=2 if v2 else 1)
    network = Region(backbone, neck, proposer, [head], size, samples)
    network.frozen_norms = frozen_norms
    return network
