"""Detectors that a program on the host runs: as several graphs, or as none."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Iterator, NamedTuple, Sequence

import numpy as np
from torch import Tensor, nn

from edgewright.models.network import MAX_SIDE, Design, Network, Targets, normalised
from edgewright.models.parts.backbone import Backbone
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Head, Host, Input, Spec

if TYPE_CHECKING:
    from edgewright.models.training.training_data import TrainingData

_LEAST_SIDE = 32


class Stage(NamedTuple):
    """One graph. The program writes its input with channels last, and the layers get it with channels first."""

    layers: nn.Module
    """Gives a tensor for each of `outputs`, with a row for each of the input's. Engines keep maps channels last."""
    shape: tuple[int, int, int, int]
    """Rows, height, width and channels."""
    outputs: tuple[str, ...]
    pixels: bool = True
    """Whether the input is uint8 BGR, which the graph normalises as the spec says. Otherwise it is float."""

    def prepared(self, given: Tensor, spec: Spec) -> Tensor:
        """What the layers read, from what the host program writes."""
        return normalised(given, spec.input) if self.pixels else given.permute(0, 3, 1, 2)


class Staged(Network):
    """A multi-stage detector: a host program, with any number of graphs and tables."""

    def host(self, width: int, height: int) -> Host:
        """The program and its options, for an input of this size."""
        raise NotImplementedError

    def stages(self, width: int, height: int) -> dict[str, Stage]:
        """Its graphs by name, for an input of this size."""
        return {}

    def tables(self) -> dict[str, np.ndarray]:
        """Weights that the program applies by itself."""
        return {}

    def spec(self, names: Sequence[str] | int, width: int, height: int) -> Spec:
        """The spec, which also names the host program."""
        return replace(super().spec(names, width, height), host=self.host(width, height))


class Fitted(Staged):
    """One that has a training procedure of its own, and whose input is a limit: only larger frames are resized."""

    largest = MAX_SIDE
    on_device = False
    """Whether `fit` can work on a GPU."""
    padded = False
    """Whether a graph reads the whole input, which should then have the pictures' shape."""
    untrainable = ""
    """Why `train` refuses it, if it does."""

    def __init__(self, pixels: Input, iou: float, backbone: Backbone | None = None) -> None:
        """Training shrinks pictures to the width of `pixels`, unless it is given a size."""
        design = Design(Head("boxes", (1,)), _no_loss, iou, pixels.width, pixels=pixels, multiple=1)
        super().__init__(backbone or Backbone([], [], published=False), design)

    def check_size(self, width: int, height: int) -> None:
        if min(width, height) < _LEAST_SIDE or max(width, height) > self.largest:
            raise InputError(f"sides must be from {_LEAST_SIDE} to {self.largest}, not {width}x{height}")

    def fit(self, data: TrainingData) -> Iterator[dict[str, float]]:
        """Learn within the run's budget. Whenever it yields its named losses, it is validated and may be saved.

        Config that follows from the data, such as a filter's shape, goes into `derived_config`.
        """
        raise InputError("this detector can be loaded, but not trained")


def _no_loss(maps: Any, targets: Targets) -> dict[str, Tensor]:
    raise NotImplementedError
