"""Viola-Jones: a cascade of Haar or LBP features, read from OpenCV's files and not trained here."""

from __future__ import annotations

import numpy as np
import torch

from edgewright.models.network import MAX_SIDE
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.limits import bounded
from edgewright.models.staged import Fitted
from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.classical.cascade import MAX_NODES, Cascade
from edgewright.runtime.spec import Host, Input

BACKBONE = "cascade"
FORMS: dict[str, dict] = {"cascade": {}}


class ViolaJones(Fitted):
    """Holds a cascade's tables for the host program."""

    untrainable = (
        "a cascade is not trained here: `convert` one of OpenCV's, such as opencv:frontalface_default, or a file from "
        "opencv_traincascade; or, for a detector with no network, `train hog`"
    )

    def __init__(self, blank: Cascade) -> None:
        # OpenCV's grouping takes the place of NMS.
        super().__init__(Input(MAX_SIDE, MAX_SIDE), iou=1.0)
        self.cascade = torch.nn.Module()
        for name, table in blank._asdict().items():
            self.cascade.register_buffer(name, torch.from_numpy(table))

    def host(self, width: int, height: int) -> Host:
        return Host("viola_jones")

    def tables(self) -> dict[str, np.ndarray]:
        return {name: table.numpy() for name, table in self.cascade.named_buffers()}


def build(backbone: Backbone | None, classes: int, lbp: bool = False, **counts: int) -> ViolaJones:
    """Only a file can say how many stages, trees, nodes and features there are."""
    if backbone or classes != 1 or not counts:
        raise InputError(ViolaJones.untrainable)
    bounded(MAX_NODES, **counts)
    return ViolaJones(Cascade.blank(lbp, **counts))
