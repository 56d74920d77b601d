"""YOLOS: a plain vision transformer whose extra tokens each give one box, with no decoder and no NMS."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.attention import Attention, FeedForward, as_tokens, check_counts
from edgewright.models.query import Query
from edgewright.runtime.errors import InputError

BACKBONE = "tiny"
FORMS: dict[str, dict[str, Any]] = {
    "tiny": {"width": 192, "heads": 3, "hidden": 768, "grid": [50, 83], "mid_places": False},
    "small": {"width": 384, "heads": 6, "hidden": 1536, "grid": [32, 54], "mid_places": True},
    "base": {"width": 768, "heads": 12, "hidden": 3072, "grid": [50, 84], "mid_places": True},
}
_MAX_PATCH = 32


class _Layer(nn.Module):
    """Each part reads its input normalised, and is added to it."""

    def __init__(self, width: int, heads: int, hidden: int, activation: str, epsilon: float, bias: bool) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width, epsilon)
        self.attention = Attention(width, heads, bias)
        self.mlp_norm = nn.LayerNorm(width, epsilon)
        self.mlp = FeedForward(width, hidden, activation)

    def forward(self, x: Tensor, wanted: slice) -> Tensor:
        normal = self.attention_norm(x)
        x = x[:, wanted] + self.attention(normal[:, wanted], normal, normal)
        return x + self.mlp(self.mlp_norm(x))


class Yolos(Query):
    """The YOLOS network. Its arguments are the config that a checkpoint stores."""

    def __init__(
        self,
        backbone: Backbone | None,
        classes: int,
        width: int = 192,
        layers: int = 12,
        heads: int = 3,
        hidden: int = 768,
        queries: int = 100,
        patch: int = 16,
        grid: Sequence[int] = (20, 20),
        mid_places: bool = False,
        activation: str = "gelu",
        epsilon: float = 1e-12,
        bias: bool = True,
    ) -> None:
        """With a backbone, its last map's cells are the patches. Places are learnt on a `grid` of rows and columns.

        With `mid_places`, each layer after the first has places of its own.
        """
        cells = grid[0] * grid[1]
        check_counts(width=width, layers=layers, heads=heads, hidden=hidden, queries=queries, cells=cells)
        if not 0 < patch <= _MAX_PATCH:
            raise InputError(f"a patch is from 1 to {_MAX_PATCH} pixels wide, not {patch}")
        patches = backbone or Backbone([nn.Conv2d(3, width, patch, patch)], [width], published=False)
        super().__init__(patches, width, classes, class_layers=3)
        self.projection = nn.Conv2d(backbone.channels[-1], width, 1) if backbone else nn.Identity()
        self.first, self.slots, self.places = (_learnt(count, width) for count in (1, queries, 1 + cells + queries))
        self.mid_places = _learnt(layers - 1, *self.places.shape) if mid_places else None
        self.layers = nn.ModuleList(_Layer(width, heads, hidden, activation, epsilon, bias) for _ in range(layers))
        self.norm = nn.LayerNorm(width, epsilon)
        self._grid = tuple(grid)

    def queries(self, pixels: Tensor) -> list[Tensor]:
        patches = self.projection(self.backbone(pixels)[-1])
        first, slots = (x.expand(len(pixels), -1, -1) for x in (self.first, self.slots))
        x = torch.cat((first, as_tokens(patches), slots), 1)
        tables = [self.places, *(() if self.mid_places is None else self.mid_places)]
        for index, layer in enumerate(self.layers):
            if index < len(tables):
                x = x + self._resized(tables[index], patches.shape[2:])
            # Nothing reads the patches after the last layer.
            wanted = slice(-len(self.slots), None) if layer is self.layers[-1] else slice(None)
            x = layer(x, wanted)
        return [self.norm(x)]

    def _resized(self, places: Tensor, grid: Sequence[int]) -> Tensor:
        """For a picture with this many patches. It becomes a constant in export."""
        end = -len(self.slots)
        cells = functional.interpolate(places[1:end].T.unflatten(1, self._grid)[None], tuple(grid), mode="bicubic")
        return torch.cat((places[:1], as_tokens(cells[0]), places[end:]))


def _learnt(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * 0.02)


build = Yolos
