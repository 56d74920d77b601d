"""SqueezeNet 1.1, with torchvision's ImageNet weights, and batch norm after each squeeze."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from edgewright.models.parts.backbone import Backbone
from edgewright.runtime.errors import require


def build(pretrained: bool) -> Backbone:
    models = require("torchvision", "train").models
    layers = models.squeezenet1_1(weights="IMAGENET1K_V1" if pretrained else None, progress=False).features
    # Padded, so that each step halves a side exactly. The weights fit as before.
    layers[0].padding = (1, 1)
    for index in (2, 5, 8):
        layers[index] = nn.MaxPool2d(3, 2, 1)
    x = _scene()
    for layer in layers:
        if hasattr(layer, "squeeze"):
            # With no norm, values grow from layer to layer in training, and pass FP16's range within 1,000 steps.
            norm = nn.BatchNorm2d(layer.squeeze.out_channels)
            if pretrained:
                variance, mean = torch.var_mean(layer.squeeze(x).detach(), (0, 2, 3))
                norm.weight.data = (variance + norm.eps).sqrt()
                norm.bias.data = mean.clone()
                norm.running_var = variance
                norm.running_mean = mean
            layer.squeeze = nn.Sequential(layer.squeeze, norm.eval())
        x = layer(x) if pretrained else x
    return Backbone([layers[:8], layers[8:]], (256, 512)).train()


def _scene() -> Tensor:
    """Noise with detail at every scale, as photographs have. On it, the new norms start by changing nothing."""
    octaves = (nn.functional.interpolate(torch.randn(4, 3, side, side), 128) for side in (2, 4, 8, 16, 32, 64))
    return torch.stack(list(octaves)).sum(0) / 6**0.5
