"""Running one network under many specs, to see which of them suits it."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from edgewright.export.graph.core import Graph
from edgewright.export.importers.adapters import add_features
from edgewright.runtime import engines
from edgewright.runtime.detections import Detections
from edgewright.runtime.inference.decode import Decoder
from edgewright.runtime.inference.nms import nms
from edgewright.runtime.inference.pipeline import guarded
from edgewright.runtime.inference.preprocess import Canvas, InputShape, choose, to_frame
from edgewright.runtime.spec import Spec

_SCORE, _IOU = 0.05, 0.5
# A saturated network scores every cell, and NMS would take longer than it does.
_CANDIDATES = 1000


class Output(NamedTuple):
    """What a network gave for one frame, in the frame's pixels."""

    boxes: Detections
    candidates: Detections
    """The boxes before NMS."""
    finite: bool


class Probe:
    """A network that ends at its logits. Frames are normalised outside it, so one engine serves every spec."""

    def __init__(self, graph: Graph) -> None:
        self._session = engines.load("onnxruntime", add_features(graph).to_bytes(), engines.Settings()).session()

    def __call__(self, spec: Spec, frame: np.ndarray) -> Output:
        """Preprocess a BGR frame, run the network and decode, all as `spec` says."""
        given = spec.input
        height, width = frame.shape[:2]
        _, placement = choose(spec, [InputShape(given.width, given.height)], width, height)
        pixels = np.empty((1, given.height, given.width, 3), np.uint8)
        Canvas(spec, pixels).draw(frame, placement)
        ordered = pixels[0] if given.color == "bgr" else cv2.cvtColor(pixels[0], cv2.COLOR_BGR2RGB)
        # Whole lines at a time: broadcasting over an axis of three is many times slower.
        mean, std = (np.tile(np.array(values, np.float32), given.width) for values in (given.mean, given.std))
        self._session.input[0] = ((ordered.reshape(given.height, -1) - mean) / std).reshape(ordered.shape)
        guarded(self._session.run)
        if not all(np.isfinite(values).all() for values in self._session.outputs.values()):
            return Output(Detections.empty(), Detections.empty(), False)
        found = Decoder(spec, self._session.outputs, {})(_SCORE)
        found = found[np.argsort(-found.scores, kind="stable")[:_CANDIDATES]]
        found = Detections(to_frame(found.xyxy, placement, width, height), found.scores, found.labels)
        return Output(found[nms(found, _IOU)], found, True)
