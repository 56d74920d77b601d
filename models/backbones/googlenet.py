"""GoogLeNet with batch norm, with torchvision's ImageNet weights."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.parts.backbone import Backbone
from edgewright.runtime.errors import require


class _Pool(nn.Module):
    """The published pool, but an odd side is rounded up too. It follows a ReLU, so zeros never win."""

    def forward(self, x: Tensor) -> Tensor:
        odd = (0, x.shape[3] % 2, 0, x.shape[2] % 2)
        return functional.max_pool2d(functional.pad(x, odd) if any(odd) else x, 3, 2, ceil_mode=True)


def build(pretrained: bool) -> Backbone:
    options = {"weights": "IMAGENET1K_V1"} if pretrained else {"aux_logits": False, "init_weights": False}
    net = require("torchvision", "train").models.googlenet(progress=False, **options)
    net.maxpool1 = _Pool()
    net.maxpool2 = _Pool()
    net.maxpool3 = _Pool()
    layers = list(net.children())
    backbone = Backbone([nn.Sequential(*layers[a:b]) for a, b in ((0, 7), (7, 13), (13, 16))], (480, 832, 1024))
    backbone.mean = backbone.std = (127.5, 127.5, 127.5)
    return backbone
