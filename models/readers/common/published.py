"""A checkpoint for weights that say nothing of their classes or their input."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Sequence

import torch
from torch import Tensor, nn

from edgewright.models.architecture import build
from edgewright.models.checkpoint import Checkpoint
from edgewright.runtime.spec import Input, Spec

NORMALISATION = ("mean", "std")
"""Fields that no state dict holds."""


def assuming(spec: Spec, *fields: str) -> Spec:
    """The spec with these fields marked as guessed too."""
    return replace(spec, guessed=(*fields, *spec.guessed))


def checkpoint(
    arch: str,
    weights: dict[str, Tensor],
    names: Sequence[str] | int,
    pixels: Input | None = None,
    config: dict[str, Any] | None = None,
    epsilon: float | None = None,
    assumed: Sequence[str] = (),
) -> Checkpoint:
    """A checkpoint of `arch` with these weights.

    No such file names its classes, so `names` are those usual for their count. Without `pixels`, the input is the
    architecture's published one, whose size is then a guess too.

    `epsilon` is that of the file's batch norms. Where ours have another, their gains make up for it.

    `assumed` are further fields for `Spec.guessed`: what the file does not hold, and is taken to be as published.
    """
    with torch.device("meta"):
        network = build(arch, names if isinstance(names, int) else len(names), config=config)
    for name, layer in network.named_modules():
        variance = weights.get(f"{name}.running_var")
        if isinstance(layer, nn.BatchNorm2d) and epsilon not in (None, layer.eps) and variance is not None:
            weights[f"{name}.weight"] = (
                weights[f"{name}.weight"] * ((variance + layer.eps) / (variance + epsilon)).sqrt()
            )
    usual = network.spec(names, network.design.size, network.design.size)
    guessed = (*assumed, "names") if pixels else (*assumed, "size", "names")
    spec = replace(usual, input=pixels or usual.input, guessed=guessed)
    return Checkpoint(arch, spec, weights, config=config or {})
