"""What every detector is to training and to export."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch import Tensor, nn

from edgewright.models.parts.backbone import Backbone
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.classes import placeholders

MAX_SIDE = 4096


class Targets(NamedTuple):
    """The objects of a whole batch."""

    picture: Tensor
    xyxy: Tensor
    labels: Tensor
    masks: Tensor = torch.empty(0, device="cpu")
    """For a network that is `masked`: uint8 [object, side, side], each spanning its box. An unknown one is blank."""


@dataclass(frozen=True)
class Design:
    """What a detector is, beside its layers."""

    head: Head
    loss: Callable[[Any, Targets], dict[str, Tensor]]
    """Named losses, already weighted, of the predictions in the form that the skeleton gives them."""
    iou: float
    size: int
    fixed: bool = False
    """Whether the layers or the anchors are tied to one square input."""
    pixels: Input | None = None
    """How it was published to read a frame; the size is ignored. By default the backbone's normalisation holds."""
    multiple: int = 0
    """The input's sides must be multiples of this. By default the coarsest stride, and at least 32."""
    rate: float | None = None
    """The peak learning rate, where the usual one does not suit it."""

    @property
    def cell(self) -> int:
        """The number of which the input's sides must be multiples."""
        return self.multiple or max(32, *self.head.strides)


class Network(nn.Module):
    """The base of every detector: a backbone, a `Design`, and a `forward` that is the deployed graph.

    A submodule that has a method `merged` is replaced by what that returns before export.
    """

    masked = False
    """Whether it learns masks."""

    def __init__(self, backbone: Backbone, design: Design) -> None:
        super().__init__()
        self.backbone = backbone
        self.design = design
        self.derived_config: dict[str, Any] = {}
        """Config that followed from the number of classes. Checkpoints keep it, for fine-tuning's sake."""
        self.frozen_norms = False
        """Weights that were trained with the backbone's norms frozen no longer fit the statistics of a batch."""

    def train(self, mode: bool = True) -> Network:
        """As in torch, but norms that are frozen stay so."""
        super().train(mode)
        for layer in self.backbone.modules():
            if self.frozen_norms and isinstance(layer, nn.BatchNorm2d):
                layer.eval().requires_grad_(False)
        return self

    def maps(self, pixels: Tensor) -> list[Tensor]:
        """What the layers predict. In training, maps that only the loss needs may follow."""
        raise NotImplementedError

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        """The named losses of what `maps` gave."""
        return self.design.loss(maps, targets)

    def losses(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        """One step of training. A network whose later layers depend on the targets has its own."""
        maps = self.maps(pixels)
        with torch.autocast(pixels.device.type, enabled=False):
            return self.loss([x.float() for x in maps], targets)

    def ending(self, maps: list[Tensor]) -> list[Tensor]:
        """What it takes to put the maps in the form of the design's head."""
        return maps

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The deployed graph: for each level in turn, its box map and its class map, channels first."""
        return self.ending(self.maps(pixels))

    def check_size(self, width: int, height: int) -> None:
        """Refuse an input size that the network cannot take."""
        size = self.design.size
        cell = self.design.cell
        if self.design.fixed:
            if (width, height) != (size, size):
                raise InputError(f"this detector's input is fixed at {size}x{size}, not {width}x{height}")
        elif not all(2 * cell <= side <= MAX_SIDE and side % cell == 0 for side in (width, height)):
            raise InputError(f"sides must be multiples of {cell} from {2 * cell} to {MAX_SIDE}, not {width}x{height}")

    def head(self, width: int, height: int) -> Head:
        """How the runtime decodes the maps, for an input of this size."""
        return self.design.head.for_input(width, height)

    def spec(self, names: Sequence[str] | int, width: int, height: int) -> Spec:
        """The spec for an input of this size. `names` is a count where nothing names the classes."""
        fit = "stretch" if self.design.fixed else "letterbox-top-left"
        given = self.design.pixels or Input(0, 0, "rgb", self.backbone.mean, self.backbone.std, fit)
        named, guessed = (placeholders(names), ("names",)) if isinstance(names, int) else (tuple(names), ())
        return Spec(
            replace(given, width=width, height=height), self.head(width, height), named, self.design.iou, guessed
        )


def normalised(frames: Tensor, given: Input) -> Tensor:
    """From uint8 BGR [picture, height, width, 3] to the network's input, stored with channels last."""
    # Whole lines at a time: broadcasting over an axis of three is many times slower.
    lines = (frames.flip(3) if given.color == "rgb" else frames).flatten(2).float()
    mean, std = (lines.new_tensor(values).repeat(frames.shape[2]) for values in (given.mean, given.std))
    return lines.sub_(mean).div_(std).view(frames.shape).permute(0, 3, 1, 2)


@torch.no_grad()
def merge(module: nn.Module) -> None:
    """Put each submodule in its deployed form."""
    for name, child in module.named_children():
        merge(child)
        if hasattr(child, "merged"):
            setattr(module, name, child.merged().eval())  # type: ignore[operator]
