"""The two ways to get a region's features: a pass over its crop, or pooling from one pass over the frame."""

from __future__ import annotations

from typing import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import roi_pool

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.limits import bounded
from edgewright.models.proposals import layers, tuning
from edgewright.models.proposals.base import Pooler, Proposed, Recipe, Sizes
from edgewright.models.proposals.examples import Example, ExampleSource
from edgewright.models.region.sampling import Regions
from edgewright.models.staged import Stage
from edgewright.models.training.training_data import TrainingData
from edgewright.runtime.hosts import rcnn

_CELL = 32
# How many regions a graph takes at once.
_CROPS = 25
_POOLED = 100


class _Graph(nn.Module):
    """A method of a network as a stage."""

    def __init__(self, compute: Callable[[Tensor], tuple[Tensor, ...]], **used: nn.Module) -> None:
        super().__init__()
        self._compute = compute
        for name, layer in used.items():
            self.add_module(name, layer)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return self._compute(x)


class _Trainable(Proposed):
    """Adds training, which itself needs `Proposed`."""

    def fit(self, data: TrainingData) -> Iterator[dict[str, float]]:
        return tuning.rounds(self, ExampleSource(data, self.options, self.levelled.mean.device))


class Cropping(_Trainable):
    """R-CNN: the backbone runs on each region's warped crop."""

    def __init__(self, backbone: Backbone, classes: int, crop: int, sizes: Sizes, recipe: Recipe) -> None:
        bounded(256, crop=crop)
        with torch.no_grad():
            shape = backbone.eval()(next(backbone.parameters()).new_zeros(1, 3, crop, crop))[0].shape
        super().__init__(backbone.train(), classes, shape[2] * shape[3], sizes, recipe)
        self._shape = crop, crop, 3

    def stages(self, width: int, height: int) -> dict[str, Stage]:
        graph = _Graph(lambda x: self.judge(layers.flat(self._map(x))), **dict(self.named_children()))
        return {"crops": Stage(graph, (_CROPS, *self._shape), ("class", "box"))}

    def pooler(self, examples: Sequence[Example], source: ExampleSource) -> Pooler:
        def pooled(regions: Regions) -> Tensor:
            crops = np.empty((len(regions.xyxy), *self._shape), np.uint8)
            for row, (picture, xyxy) in enumerate(zip(regions.picture.tolist(), regions.xyxy.cpu().numpy())):
                rcnn.warp(examples[picture].frame, xyxy[None], source.input, crops[row : row + 1])
            return layers.flat(self._map(self._pixels(crops, source)))

        return pooled


class Pooling(_Trainable):
    """SPP-Net and Fast R-CNN: the backbone runs once, and each region is pooled from its map."""

    padded = True

    def __init__(self, backbone: Backbone, classes: int, grid: int | None, sizes: Sizes, recipe: Recipe) -> None:
        """Without a `grid`, it pools SPP-Net's pyramid."""
        self._grid, self._flat = (layers.PYRAMID[0], layers.pyramid) if grid is None else (grid, layers.flat)
        bounded(14, grid=self._grid)
        bins = grid**2 if grid else sum(side**2 for side in layers.PYRAMID)
        super().__init__(backbone.at(rcnn.STRIDE), classes, bins, sizes, recipe)

    def stages(self, width: int, height: int) -> dict[str, Stage]:
        trunk = _Graph(lambda x: (self._map(x).permute(0, 2, 3, 1),), backbone=self.backbone, levelled=self.levelled)
        head = _Graph(lambda x: self.judge(self._flat(x)), judge=self.judge)
        pooled = _POOLED, self._grid, self._grid, self.backbone.channels[0]
        return {
            "trunk": Stage(trunk, (1, *_canvas(width, height)), ("map",)),
            "head": Stage(head, pooled, ("class", "box"), pixels=False),
        }

    def pooler(self, examples: Sequence[Example], source: ExampleSource) -> Pooler:
        def convolved(some: Sequence[Example]) -> Tensor:
            # The runtime's own canvas, since some backbones average over all of it.
            frames = np.empty((len(some), *_canvas(source.input.width, source.input.height)), np.uint8)
            for example, out in zip(some, frames):
                rcnn.pad(example.frame, source.input, out)
            return self.backbone(self._pixels(frames, source))[0]

        fixed = not (self.recipe.backbone or any(layer.training for layer in self.backbone.modules()))
        maps = torch.cat([source.cached(x, convolved) for x in examples]) if fixed else convolved(examples)
        maps = self.levelled(maps).contiguous()
        return lambda regions: self._flat(roi_pool(maps, regions.rois, self._grid, 1 / rcnn.STRIDE))


def _canvas(width: int, height: int) -> tuple[int, int, int]:
    return -(-height // _CELL) * _CELL, -(-width // _CELL) * _CELL, 3
