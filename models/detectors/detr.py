"""DETR: a transformer's encoder and decoder on the backbone's last map, with one box a query and no NMS."""

from __future__ import annotations

import math
from typing import Any, Mapping, Sequence

import torch
from torch import Tensor, nn

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers import resnet as resnets
from edgewright.models.parts.layers.attention import Attention, FeedForward, as_tokens, check_counts
from edgewright.models.query import Query
from edgewright.runtime.errors import InputError

BACKBONE = "resnet50"
FORMS = {"r50": {"backbone": "resnet50"}, "r101": {"backbone": "resnet101"}, "resnet": {"resnet": {}}}
_LEARNT_CELLS = 50


class _Layer(nn.Module):
    """Each part is added to its input, and the sum is normalised. Places go to queries and keys, never to values."""

    def __init__(self, width: int, heads: int, hidden: int, activation: str, dropout: float, decodes: bool) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.attention_norm = nn.LayerNorm(width)
        if decodes:
            self.cross = Attention(width, heads)
            self.cross_norm = nn.LayerNorm(width)
        self.mlp = FeedForward(width, hidden, activation)
        self.mlp_norm = nn.LayerNorm(width)
        self.drop = nn.Dropout(dropout)
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, places: Tensor, memory: tuple[Tensor, Tensor] | None = None) -> Tensor:
        placed = x + places
        x = self.attention_norm(x + self.drop(self.attention(placed, placed, x)))
        if memory:
            x = self.cross_norm(x + self.drop(self.cross(x + places, *memory)))
        return self.mlp_norm(x + self.drop(self.mlp(x)))


class Detr(Query):
    """The DETR network. Its arguments are the config that a checkpoint stores."""

    def __init__(
        self,
        backbone: Backbone,
        classes: int,
        width: int = 256,
        queries: int = 100,
        encoder: Sequence[int] = (6, 8, 2048),
        decoder: Sequence[int] = (6, 8, 2048),
        activation: str = "relu",
        dropout: float = 0.1,
        learnt_places: bool = False,
        renormed: bool = False,
        frozen_norms: bool = False,
    ) -> None:
        """`encoder` and `decoder` are layers, heads and hidden width.

        If `renormed`, the decoder's norm is applied between its layers too, as transformers does with auxiliary losses.
        Weights that were trained with `frozen_norms` no longer fit the statistics of a batch, so they must stay frozen.
        """
        for layers, heads, hidden in (encoder, decoder):
            check_counts(width=width, queries=queries, layers=layers, heads=heads, hidden=hidden)
        super().__init__(backbone, width, classes)
        self.projection = nn.Conv2d(backbone.channels[-1], width, 1)
        self.encoder, self.decoder = (
            nn.ModuleList(_Layer(width, heads, hidden, activation, dropout, decodes) for _ in range(layers))
            for (layers, heads, hidden), decodes in ((encoder, False), (decoder, True))
        )
        self.slots = nn.Parameter(torch.randn(queries, width))
        self.norm = nn.LayerNorm(width)
        self.rows, self.columns = (
            nn.Parameter(torch.rand(_LEARNT_CELLS, width // 2)) if learnt_places else None for _ in range(2)
        )
        self._renormed = renormed
        self.frozen_norms = frozen_norms

    def check_size(self, width: int, height: int) -> None:
        super().check_size(width, height)
        most = _LEARNT_CELLS * self.backbone.strides[-1]
        if self.rows is not None and max(width, height) > most:
            raise InputError(f"its learnt positions reach {most} pixels a side, not {width}x{height}")

    def queries(self, pixels: Tensor) -> list[Tensor]:
        features = self.projection(self.backbone(pixels)[-1])
        memory = as_tokens(features)
        places = self._places(*features.shape[2:])
        for layer in self.encoder:
            memory = layer(memory, places)
        # Like the places, all that is done to these zeros before they meet the picture becomes a constant in export.
        x = self.slots.new_zeros(len(pixels), *self.slots.shape)
        keys = memory + places
        found: list[Tensor] = []
        for layer in self.decoder:
            x = layer(x, self.slots, (keys, memory))
            if self._renormed:
                x = self.norm(x)
            found.insert(0, x)
        if not self.training:
            found = found[:1]
        return [self.norm(x) for x in found]

    def _places(self, rows: int, columns: int) -> Tensor:
        """[cell, channel]"""
        if self.rows is None or self.columns is None:
            halves = self._waves(rows)[:, None], self._waves(columns)[None]
        else:
            halves = self.columns[None, :columns], self.rows[:rows, None]
        return torch.cat(torch.broadcast_tensors(*halves), 2).flatten(0, 1)

    def _waves(self, count: int) -> Tensor:
        """Sines and cosines in turn, of which the fastest goes round once along the side."""
        channels = torch.arange(self.slots.shape[1] // 2, device=self.slots.device)
        angles = torch.arange(1, count + 1, device=self.slots.device)[:, None] * (2 * math.pi / count)
        return (angles / 10_000 ** (channels // 2 * 2 / len(channels)) + channels % 2 * (math.pi / 2)).sin()


def build(backbone: Backbone | None, classes: int, resnet: Mapping[str, Any] | None = None, **config: Any) -> Detr:
    return Detr(backbone or resnets.resnet(**(resnet or {})), classes, **config)
