"""Deformable part models as a checkpoint holds them."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import nn

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.limits import bounded
from edgewright.models.staged import Fitted
from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.classical import dpm
from edgewright.runtime.hosts.classical.deformable import Template
from edgewright.runtime.spec import Input

_SIZE = 512
_IOU = 0.3


class Mixtures(Fitted):
    """Holds mixtures of deformable templates.

    The weights have room for the largest roots, so that their shapes do not depend on the data.
    """

    def __init__(self, backbone: Backbone | None, models: int, components: int, parts: int) -> None:
        if backbone:
            raise InputError("this detector works on HOG, and takes no backbone")
        bounded(dpm.MAX_COMPONENTS, components=components)
        if parts != 0:
            bounded(dpm.MAX_PARTS, parts=parts)
        super().__init__(Input(_SIZE, _SIZE), _IOU)
        self.limits = components, parts
        for name, shape in dpm.layout(models, components, parts).items():
            if name in ("sides", "anchors"):
                self.register_buffer(name, torch.zeros(shape, dtype=torch.int32))
            else:
                self.register_parameter(name, nn.Parameter(torch.zeros(shape), False))

    def tables(self) -> dict[str, np.ndarray]:
        return {name: values.cpu().numpy().copy() for name, values in self.state_dict().items()}

    def keep(self, models: Sequence[Sequence[Template]], **others: np.ndarray) -> None:
        """Store trained templates, and any further tables, as the weights. The runtime's `mixtures` reads them back."""
        tables = {name: np.zeros(shape) for name, shape in dpm.layout(len(models), *self.limits).items()}
        tables["anchors"] -= 1
        for model, templates in enumerate(models):
            for component, template in enumerate(templates):
                at = (model, component)
                _, height, width = template.root.shape
                tables["roots"][at][:, :height, :width] = template.root
                tables["sides"][at] = (height, width)
                tables["biases"][at] = template.bias
                for name in ("parts", "anchors", "costs"):
                    tables[name][at][: len(template.parts)] = getattr(template, name)
        self.load_state_dict({name: torch.as_tensor(values) for name, values in (tables | others).items()})
