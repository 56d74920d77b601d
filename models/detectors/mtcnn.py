"""MTCNN: faces and five landmarks, from a cascade of three small networks on an image pyramid."""

from __future__ import annotations

from typing import Any, Iterator

from edgewright.models.faces.networks import FaceNetworks
from edgewright.models.faces.trainer import Trainer
from edgewright.models.parts.backbone import Backbone
from edgewright.models.training.training_data import TrainingData
from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.mtcnn import Options
from edgewright.runtime.spec import tuples

BACKBONE = "pro"
FORMS: dict[str, dict[str, Any]] = {"pro": {}}


class Mtcnn(FaceNetworks):
    """The three networks, with their training procedure."""

    def fit(self, data: TrainingData) -> Iterator[dict[str, float]]:
        return Trainer(self, data).rounds()


def build(backbone: Backbone | None, classes: int, trained: bool = False, **options: Any) -> Mtcnn:
    """Weights that are `trained` are tuned gently. The other config is that of `Options`."""
    if backbone:
        raise InputError("mtcnn has three networks of its own, and takes no backbone")
    if classes != 1:
        raise InputError(f"mtcnn finds one class, not {classes}")
    return Mtcnn(Options(**tuples(options)), bool(trained))
