"""What R-CNN, SPP-Net and Fast R-CNN share: their sizes, their training recipe and their head."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Callable, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from edgewright.models.network import normalised
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.limits import bounded
from edgewright.models.proposals import layers
from edgewright.models.proposals.examples import Example, ExampleSource
from edgewright.models.region.sampling import Regions
from edgewright.models.staged import Fitted
from edgewright.runtime.hosts import rcnn, selective
from edgewright.runtime.spec import Host, Input

PUBLISHED = {"width": 4096, "dropout": 0.5, "size": 1000, "search": 500, "proposals": 2000}
"""The papers' sizes."""
_NMS = 0.3

Pooler = Callable[[Regions], Tensor]
"""Gives the pooled features of regions."""


@dataclass(frozen=True)
class Sizes:
    """The config that all three take. By default it suits a CPU."""

    width: int = 256
    dropout: float = 0.0
    size: int = 512
    search: int = 192
    proposals: int = 300

    def __post_init__(self) -> None:
        bounded(4096, width=self.width, size=self.size)
        bounded(selective.MAX_SIDE, search=self.search)
        bounded(selective.MAX_PROPOSALS, proposals=self.proposals)


class Recipe(NamedTuple):
    """How one of the three detectors is trained."""

    svm: bool
    """Whether SVMs and ridge regression then take the softmax's place."""
    backbone: bool
    """Whether the backbone learns."""
    pictures: int
    """How many a step's regions come from, unless `--batch` says."""
    epochs: int
    norms: bool = False
    """Whether batch norms follow the batch. Two pictures are too few for that."""
    ohem: bool = False


class Proposed(Fitted):
    """A network that classifies and refines the regions that selective search proposes."""

    on_device = True

    def __init__(self, backbone: Backbone, classes: int, bins: int, sizes: Sizes, recipe: Recipe) -> None:
        """The backbone gives one map, and a region has `bins` of its cells."""
        super().__init__(Input(sizes.size, sizes.size, "rgb", backbone.mean, backbone.std), _NMS, backbone)
        self.recipe = recipe
        self.options = rcnn.Options(sizes.search, sizes.proposals, recipe.svm)
        self.levelled = layers.Levelled(backbone.channels[0])
        kind = layers.Separate if recipe.svm else layers.Joint
        self.judge = kind(bins * backbone.channels[0], sizes.width, sizes.dropout, classes)

    def host(self, width: int, height: int) -> Host:
        return Host("rcnn", asdict(self.options))

    def pooler(self, examples: Sequence[Example], source: ExampleSource) -> Pooler:
        """A function that gives the pooled features of regions in these examples."""
        raise NotImplementedError

    def _map(self, pixels: Tensor) -> Tensor:
        return self.levelled(self.backbone(pixels)[0])

    def _pixels(self, frames: np.ndarray, source: ExampleSource) -> Tensor:
        return normalised(torch.from_numpy(frames).to(self.levelled.mean.device), source.input)
