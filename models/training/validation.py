"""Scoring a torch network through the runtime's own preprocessing, decoding and NMS."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor

from edgewright.models.network import Network, normalised
from edgewright.models.staged import Stage, Staged
from edgewright.runtime.engines import Session
from edgewright.runtime.hosts.pipeline import HostPipeline
from edgewright.runtime.inference.pipeline import Pipeline
from edgewright.runtime.inference.preprocess import InputShape
from edgewright.runtime.spec import Spec
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.metrics.coco import Evaluation
from edgewright.verify.reference.detections import scored


class _Engine:
    """As much of an engine as a pipeline needs."""

    def __init__(self, network: Network, blank: np.ndarray, compute: Callable[[Tensor], dict[str, Tensor]]) -> None:
        self._device = next(network.parameters()).device
        self._blank = blank
        self._compute = compute

    def session(self) -> Session:
        given = self._blank.copy()
        outputs = {name: value.copy() for name, value in self._outputs(given).items()}

        def run() -> None:
            for name, value in self._outputs(given).items():
                outputs[name][:] = value

        return Session(given, outputs, run)

    @torch.no_grad()
    def _outputs(self, given: np.ndarray) -> dict[str, np.ndarray]:
        return {name: x.cpu().numpy() for name, x in self._compute(torch.from_numpy(given).to(self._device)).items()}


def pipeline(network: Network, spec: Spec) -> Pipeline:
    """The runtime's pipeline from a frame to boxes, with the torch network in place of an engine."""
    width, height = spec.input.width, spec.input.height
    if isinstance(network, Staged):
        stages = network.stages(width, height)
        engines = [_for_stage(network, stage, spec) for stage in stages.values()]
        return HostPipeline(spec, list(stages), engines.__getitem__, network.tables())

    def maps(frames: Tensor) -> dict[str, Tensor]:
        maps = [x.permute(0, 2, 3, 1) for x in network(normalised(frames, spec.input))]
        named: dict[str, Tensor] = {}
        for level, (box, classes) in enumerate(zip(maps[::2], maps[1::2])):
            best = classes.unflatten(3, (spec.head.per_cell(level), -1)).amax(4)
            named |= {f"box{level}": box, f"class{level}": classes, f"best{level}": best}
        return named

    engine: Any = _Engine(network, np.zeros((1, height, width, 3), np.uint8), maps)
    return Pipeline(spec, [InputShape(width, height)], lambda _: engine)


def _for_stage(network: Staged, stage: Stage, spec: Spec) -> Any:
    def outputs(given: Tensor) -> dict[str, Tensor]:
        return dict(zip(stage.outputs, stage.layers.eval()(stage.prepared(given, spec)), strict=True))

    return _Engine(network, np.zeros(stage.shape, np.uint8 if stage.pixels else np.float32), outputs)


def validate(network: Network, spec: Spec, dataset: Dataset) -> tuple[float, float]:
    """mAP50-95 and mAP50, in points."""
    detect = pipeline(network, spec)
    found, truths = zip(*((scored(detect, picture.frame), picture.truth) for picture in dataset))
    precision = Evaluation(found, truths).precision()
    return float(precision.mean()), float(precision[:, 0].mean())
