"""The layers of a transformer, on [picture, token, channel]."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.parts.limits import bounded
from edgewright.runtime.errors import InputError

_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU}
# Those of ViT-H, the largest in use.
_LIMITS = {"width": 1280, "layers": 32, "heads": 64, "hidden": 5120, "queries": 2000, "cells": 20_000}


def check_counts(**counts: int) -> None:
    """Refuse sizes past those of the largest transformer in use. They may come from a stranger's file."""
    for name, count in counts.items():
        bounded(_LIMITS[name], **{name: count})


class Attention(nn.Module):
    """Multi-head attention."""

    def __init__(self, width: int, heads: int, bias: bool = True) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"a width of {width} cannot be split into {heads} heads")
        self.query, self.key, self.value = (nn.Linear(width, width, bias) for _ in range(3))
        self.out = nn.Linear(width, width)
        self._heads = heads

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        query, key, value = (
            x.unflatten(2, (self._heads, -1)).transpose(1, 2)
            for x in (self.query(queries), self.key(keys), self.value(values))
        )
        if self.training:
            # It keeps no table of scores for the backward pass. It exports in a form that engines do not fuse.
            mixed = functional.scaled_dot_product_attention(query, key, value)
        else:
            mixed = (query * query.shape[3] ** -0.5 @ key.transpose(2, 3)).softmax(3) @ value
        return self.out(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    """A transformer's two-layer MLP."""

    def __init__(self, width: int, hidden: int, activation: str) -> None:
        super().__init__()
        if activation not in _ACTIVATIONS:
            raise InputError(f"its activation is {activation!r:.40}, which is none of {', '.join(_ACTIVATIONS)}")
        self.fc1 = nn.Linear(width, hidden)
        self.act = _ACTIVATIONS[activation]()
        self.fc2 = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))


def as_tokens(x: Tensor) -> Tensor:
    """From [..., channel, row, column] to [..., cell, channel]."""
    return x.flatten(-2).transpose(-1, -2)
