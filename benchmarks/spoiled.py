"""What a bundle's reference, its INT8 engine and spoiled copies of that engine find in labelled pictures.

python benchmarks/spoiled.py BUNDLE DATASET FILE.npz [--split NAME] [--faults NAME ...]

Each spoiled graph runs once a picture. Weaker and stronger doses of its fault come from blending its raw outputs with
those of the sound engine. `loss_limit.py` reads the file, and adds the faults that need no network.
"""

from __future__ import annotations

import argparse
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from edgewright.runtime import Detections, engines
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.engines import Settings
from edgewright.runtime.inference.decode import Decoder
from edgewright.runtime.inference.nms import nms
from edgewright.runtime.inference.preprocess import Canvas, InputShape, choose, to_frame
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import MAX_BOXES, SCORE_FLOOR
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.reference.detections import scored
from edgewright.verify.reference.stored import pack, unpack
from edgewright.verify.verdict.agreement import unmatched_boxes
from edgewright.verify.verdict.judging import as_judged

Outputs = dict[str, np.ndarray]
# The doses of each fault are those that disagree with the sound engine by about so many percent.
DISAGREEMENTS = (4, 8, 13)
PILOT_PICTURES = 24


def scaled_activations(graph: bytes, factor: float) -> bytes:
    """A factor over 1 rounds activations more coarsely, and one under 1 clips them."""
    model = onnx.load_from_string(graph)
    scales = {node.input[1] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    for tensor in model.graph.initializer:
        if tensor.name in scales:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(factor), tensor.name))
    return model.SerializeToString()


def noisy_weights(graph: bytes, steps: int) -> bytes:
    """Each INT8 weight moves by up to so many steps."""
    model, random = onnx.load_from_string(graph), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        weights = numpy_helper.to_array(tensor)
        if weights.dtype == np.int8 and weights.ndim == 4:
            moved = weights + random.integers(-steps, steps + 1, weights.shape) * (weights != 0)
            tensor.CopyFrom(numpy_helper.from_array(moved.clip(-127, 127).astype(np.int8), tensor.name))
    return model.SerializeToString()


class Fault(NamedTuple):
    graph: Callable[[bytes], bytes] | None = None
    frame: Callable[[np.ndarray], np.ndarray] = np.asarray


FAULTS = {
    "coarse-activations": Fault(lambda graph: scaled_activations(graph, 3.5)),
    "clipped-activations": Fault(lambda graph: scaled_activations(graph, 0.5)),
    "noisy-weights": Fault(lambda graph: noisy_weights(graph, 2)),
    "swapped-channels": Fault(frame=lambda frame: np.ascontiguousarray(frame[..., ::-1])),
}


class Int8:
    """A bundle's INT8 engine, with its raw outputs laid open."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._variant = next(variant for variant in bundle.manifest.variants if variant.precision == "int8")
        self._spec = replace(bundle.manifest.spec, input=self._variant.input)
        self._windows = [InputShape(graph.width, graph.height) for graph in self._variant.graphs]
        self._sparse = bundle.arrays(self._variant.sparse_head)
        self._sessions: dict[tuple, tuple] = {}
        self._decoders: dict[int, tuple[Outputs, Decoder]] = {}

    def outputs(self, frame: np.ndarray, fault: Fault) -> Outputs:
        index, placement = choose(self._spec, self._windows, *frame.shape[1::-1])
        if (index, fault.graph) not in self._sessions:
            graph = self._bundle.read(self._variant.graphs[index].path)
            graph = fault.graph(graph) if fault.graph else graph
            session = engines.load("openvino", graph, Settings(1, precision="int8")).session()
            self._sessions[index, fault.graph] = session, Canvas(self._spec, session.input)
        session, canvas = self._sessions[index, fault.graph]
        canvas.draw(fault.frame(frame), placement)
        session.run()
        return {name: array.copy() for name, array in session.outputs.items()}

    def boxes(self, frame: np.ndarray, sound: Outputs, spoiled: Outputs, dose: float) -> Detections:
        index, placement = choose(self._spec, self._windows, *frame.shape[1::-1])
        if index not in self._decoders:
            buffers = {name: np.empty_like(array) for name, array in sound.items()}
            self._decoders[index] = buffers, Decoder(self._spec, buffers, self._sparse)
        buffers, decode = self._decoders[index]
        for name, buffer in buffers.items():
            np.subtract(spoiled[name], sound[name], out=buffer)
            buffer *= dose
            buffer += sound[name]
        found = decode(SCORE_FLOOR)
        found = found[nms(found, self._spec.iou)[:MAX_BOXES]]
        return replace(found, xyxy=to_frame(found.xyxy, placement, *frame.shape[1::-1]))


def doses(engine: Int8, frames: Sequence[np.ndarray], fault: Fault) -> list[float]:
    """Those that give `DISAGREEMENTS`. Disagreement grows about in proportion to the dose."""
    pairs = [(frame, engine.outputs(frame, Fault()), engine.outputs(frame, fault)) for frame in frames]
    sound, dose = [engine.boxes(*pair, 0) for pair in pairs], 1.0
    for _ in range(2):
        lost, boxes = unmatched_boxes(sound, [engine.boxes(*pair, dose) for pair in pairs])
        dose *= DISAGREEMENTS[1] / max(100 * lost.sum() / boxes.sum(), 4)
    return [dose * percent / DISAGREEMENTS[1] for percent in DISAGREEMENTS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "dataset", "file"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--split")
    parser.add_argument("--faults", nargs="*", choices=FAULTS, default=FAULTS)
    arguments = parser.parse_args()
    bundle = Bundle(arguments.bundle)
    dataset, engine = as_judged(bundle, open_dataset(arguments.dataset, arguments.split)), Int8(bundle)
    reference = bundle.pipeline(bundle.manifest.reference, "openvino", Settings(1), cached=False)
    pilot = list(dataset.frames(PILOT_PICTURES))
    chosen = {name: doses(engine, pilot, FAULTS[name]) for name in arguments.faults}
    found: dict[str, list[Detections]] = {}
    for frame in dataset.frames():
        sound = engine.outputs(frame, Fault())
        found.setdefault("reference", []).append(scored(reference, frame))
        found.setdefault("sound", []).append(engine.boxes(frame, sound, sound, 0))
        for name in chosen:
            spoiled = engine.outputs(frame, FAULTS[name])
            for dose in chosen[name]:
                found.setdefault(f"{name}, {dose:.2f}", []).append(engine.boxes(frame, sound, spoiled, dose))
    arrays = {f"{name}:{key}": array for name, side in found.items() for key, array in pack(side).items()}
    np.savez(arguments.file, **arrays)
    save_labels(arguments.file, dataset)


def save_labels(file: Path, dataset: Dataset) -> None:
    labels = [item.truth for item in dataset.items], [item.size for item in dataset.items], dataset.names
    file.with_suffix(".labels").write_bytes(pickle.dumps(labels))


def load(file: Path) -> tuple[dict[str, list[Detections]], list[Truth], list[tuple[int, int]], Sequence[str]]:
    """What each engine found, the labels, each picture's size, and the class names."""
    truths, sizes, names = pickle.loads(file.with_suffix(".labels").read_bytes())
    arrays: dict[str, dict[str, np.ndarray]] = {}
    for key, array in np.load(file).items():
        engine, _, column = key.partition(":")
        arrays.setdefault(engine, {})[column] = array
    return {engine: unpack(own, len(truths), len(names)) for engine, own in arrays.items()}, truths, sizes, names


if __name__ == "__main__":
    main()
