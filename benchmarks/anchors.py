"""Detectors with many anchors in INT8, against NNCF and a NumPy decode. Run it alone.

python benchmarks/anchors.py [ARCH[:SIDE]]... [--pictures N]

There are no trained weights, so it gives no mAP. The backbone has its ImageNet weights, the norms have the statistics
of real pictures, and about a hundred rows a frame pass the score.
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import torch
from common import CALIB, VAL, WORK, row

from edgewright.export import Overrides
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.importers.embedded_spec import read_checkpoint
from edgewright.export.importers.source import Source
from edgewright.export.targets.profiles import TARGETS
from edgewright.models.architecture import build, full_name
from edgewright.models.checkpoint import Checkpoint
from edgewright.models.network import normalised
from edgewright.models.parts.layers.basic import Classifier
from edgewright.runtime import heads
from edgewright.runtime.device import this_device
from edgewright.runtime.inference.preprocess import InputShape, preprocessed
from edgewright.runtime.spec import Spec
from edgewright.verify.benchmark.timing import at_work, time_in_turns
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent

ARCHS = ("ssdlite", "efficientdet-d0", "retinanet-resnet18:512")
CLASSES, SCORE = 90, 0.25


def whole(spec: Spec, frame: np.ndarray) -> np.ndarray:
    return preprocessed(spec, [InputShape(spec.input.width, spec.input.height)], frame)


@torch.no_grad()
def made(arch: str, side: str, frames: list[np.ndarray]) -> Path:
    torch.manual_seed(0)
    network = build(arch, CLASSES, pretrained=True)
    spec = network.spec(CLASSES, *[int(side or network.design.size)] * 2)
    pixels = normalised(torch.from_numpy(np.concatenate([whole(spec, frame) for frame in frames])), spec.input)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            layer.reset_running_stats()
    maps = network.train()(pixels)
    best = torch.cat([x.unflatten(1, (-1, CLASSES)).amax(2).flatten() for x in maps[1::2]])
    shift = heads.gate_floor(spec.head, SCORE) - best.topk(100 * len(frames)).values[-1]
    for layer in network.modules():
        if isinstance(layer, Classifier):
            layer.bias.view(layer.anchors, -1)[:, int(layer.background) :] += shift
    WORK.mkdir(parents=True, exist_ok=True)
    Checkpoint(full_name(arch), spec, network.state_dict()).save(path := WORK / f"{arch}.safetensors")
    return path


def stock(path: Path, spec: Spec, frames: list[np.ndarray]) -> Callable[[np.ndarray], object]:
    import nncf
    import openvino as ov

    def blob(frame: np.ndarray) -> np.ndarray:
        x = cv2.dnn.blobFromImage(whole(spec, frame)[0], 1.0, mean=spec.input.mean, swapRB=True)
        return np.multiply(x, 1 / np.array(spec.input.std, np.float32).reshape(3, 1, 1), x)

    def detect(frame: np.ndarray) -> object:
        outputs, found = list(request.infer(blob(frame), share_inputs=True, share_outputs=True).values()), []
        for level, (box, logits) in enumerate(zip(outputs[::2], outputs[1::2], strict=True)):
            count = spec.head.per_cell(level)
            box, logits = (x.reshape(count, -1, x[0, 0].size) for x in (box, logits))
            anchor, cell = np.nonzero(logits.max(1) > heads.gate_floor(spec.head, SCORE))
            priors = heads.priors(spec.head, level, *outputs[2 * level].shape[2:])
            found.append((box[anchor, :, cell], logits[anchor, :, cell], priors[cell * count + anchor]))
        box, logits, priors = map(np.concatenate, zip(*found, strict=True))
        xyxy, scores = heads.boxes(spec.head, box, priors), heads.scores(spec.head, box, logits, logits.max(1))
        xywh = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]).astype(np.float64)
        return cv2.dnn.NMSBoxesBatched(xywh, scores, logits.argmax(1), SCORE, spec.iou)

    nncf.set_log_level(logging.ERROR)
    path.with_suffix(".onnx").write_bytes(read_checkpoint(path)[0].to_bytes())
    model = nncf.quantize(ov.convert_model(str(path.with_suffix(".onnx"))), nncf.Dataset(frames, blob))
    request = ov.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    return detect


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archs", nargs="*", default=ARCHS)
    parser.add_argument("--pictures", type=int, default=8)
    options = parser.parse_args()
    calib = open_dataset(CALIB).subset(range(options.pictures))
    seen, frames = list(calib.frames()), list(open_dataset(VAL).frames(4))
    print(this_device())
    row("model", "ms", "NNCF ms", "speed-up", "notes")
    for name in options.archs:
        path = made(*name.partition(":")[::2], seen[:8])
        reference, _ = Source(path, Overrides(), []).reference(None, silent)
        candidates = OneGraphBuilder(
            reference, TARGETS["openvino"], calib, [item.size for item in open_dataset(CALIB).items]
        )
        # The search weighs layers by the boxes that they move, and these mean nothing here.
        with mock.patch("edgewright.export.quantise.search", return_value=[]):
            ours = candidates.quantised("int8", 0, silent).model
        times = time_in_turns(
            {"ours": at_work(ours.pipeline("openvino")), "stock": stock(path, reference.spec, seen)}, frames
        )
        notes = candidates.notes
        row(name, times["ours"] * 1e3, times["stock"] * 1e3, f"{times['stock'] / times['ours']:.2f}×", " ".join(notes))


if __name__ == "__main__":
    main()
