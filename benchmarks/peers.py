"""mAP of other quantisers on the shared models, scored by pycocotools.

python benchmarks/peers.py [--peer NAME]... [--modelopt-python PATH] [MODEL]...
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import io
import resource
import subprocess
import sys
import time
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
import stock
from common import CALIB, VAL, WORK, Published, chosen_models, row
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

MODELOPT_BYTES, MODELOPT_PICTURES = 16 * 2**30, 64
# Accuracy control scores the model again for every layer that it considers, so it gets fewer pictures.
CONTROL_PICTURES, CONTROL_STEPS = 64, 10


@functools.cache
def labels(folder: Any) -> COCO:
    with contextlib.redirect_stdout(io.StringIO()):
        return COCO(str(folder / "instances.json"))


def coco_map(detect: stock.Stock, folder: Any = VAL, ids: Iterable[int] | None = None) -> float:
    truth = labels(folder)
    ids, categories = list(truth.imgs if ids is None else ids), sorted(truth.cats)
    rows = []
    for key in ids:
        xyxy, scores, classes = detect(cv2.imread(str(folder / "images" / truth.imgs[key]["file_name"])), 0.01)
        for box, score, label in list(zip(xyxy, scores, classes, strict=True))[:100]:
            rows.append([key, *box[:2], *(box[2:] - box[:2]), score, categories[label]])
    if not rows:
        return 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(truth, truth.loadRes(np.array(rows)), "bbox")
        scorer.params.imgIds, scorer.params.areaRng, scorer.params.maxDets = ids, [[0, 1e10]], [100]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"]
    return float(100 * precision[precision > -1].mean())


def accuracy_control(model: Published) -> stock.Stock:
    import nncf

    source = stock.float_model(model)
    kind = source.inputs[0].element_type.to_dtype()
    truth = labels(CALIB)

    def blob(key: int) -> np.ndarray:
        return stock.prepare(model, cv2.imread(str(CALIB / "images" / truth.imgs[key]["file_name"])))[0].astype(kind)

    def validate(compiled: Any, ids: Iterable[int]) -> float:
        return coco_map(stock.Stock(model, lambda x: list(compiled(x.astype(kind)).values())), CALIB, ids) / 100

    ids = sorted(truth.imgs)
    limits = nncf.AdvancedAccuracyRestorerParameters(max_num_iterations=CONTROL_STEPS, ranking_subset_size=8)
    sets = nncf.Dataset(ids[: stock.CALIBRATION_PICTURES], blob), nncf.Dataset(ids[-CONTROL_PICTURES:], blob)
    result = nncf.quantize_with_accuracy_control(source, *sets, validate, advanced_accuracy_restorer_parameters=limits)
    return stock.on_openvino(model, result)


def in_fp32(model: Published) -> Any:
    """The published file at opset 17 and in FP32, which the ONNX quantisers need."""
    import onnx
    import onnxsim

    path = WORK / f"{model.path.stem}-fp32.onnx"
    network = onnx.load(model.path)
    tensors = [*network.graph.initializer, *(a.t for node in network.graph.node for a in node.attribute)]
    for tensor in (t for t in tensors if t.data_type == onnx.TensorProto.FLOAT16):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("f"), tensor.name))
    del network.graph.value_info[:]
    for value in (*network.graph.input, *network.graph.output):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    network = onnx.version_converter.convert_version(network, 17)
    network.ir_version = 8
    WORK.mkdir(parents=True, exist_ok=True)
    onnx.save(onnxsim.simplify(network)[0], path)
    return path


def on_onnxruntime(model: Published, path: Any, unoptimised: bool = False) -> stock.Stock:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 3
    if unoptimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(path, options)
    return stock.Stock(model, lambda blob: session.run(None, {session.get_inputs()[0].name: blob}))


def quantize_static(model: Published) -> stock.Stock:
    """Per channel, with the reduced range that its documents advise for CPUs without VNNI."""
    import onnx
    from onnxruntime import quantization

    source, result = in_fp32(model), WORK / f"{model.path.stem}-ort.onnx"
    name, blobs = onnx.load(source).graph.input[0].name, stock.calibration_blobs(model)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(({name: blob} for blob in blobs), None)

    kind = quantization.QuantType.QUInt8
    quantization.quantize_static(source, result, Reader(), per_channel=True, reduce_range=True, activation_type=kind)
    return on_onnxruntime(model, result)


def modelopt(model: Published, python: str) -> stock.Stock:
    """In a process of its own under a memory cap, since it holds every activation."""
    pictures, result = WORK / "modelopt.npy", WORK / f"{model.path.stem}-modelopt.onnx"
    source = in_fp32(model)
    np.save(pictures, np.concatenate(list(stock.calibration_blobs(model, MODELOPT_PICTURES))))
    script = (
        "import sys, numpy; from modelopt.onnx.quantization import quantize;"
        "quantize(sys.argv[1], calibration_data=numpy.load(sys.argv[2]), output_path=sys.argv[3],"
        "calibration_eps=['cpu'], high_precision_dtype='fp32')"
    )
    cap = functools.partial(resource.setrlimit, resource.RLIMIT_DATA, (MODELOPT_BYTES,) * 2)
    subprocess.run([python, "-c", script, source, pictures, result], check=True, preexec_fn=cap, stdout=sys.stderr)
    return on_onnxruntime(model, result, unoptimised=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--peer", action="append")
    parser.add_argument("--modelopt-python", default=sys.executable, help="a Python that has nvidia-modelopt[onnx]")
    arguments = parser.parse_args()
    peers = {
        "float": lambda model: stock.on_openvino(model, stock.float_model(model)),
        "nncf": lambda model: stock.on_openvino(model, stock.nncf_model(model)),
        "nncf-mixed": lambda model: stock.on_openvino(model, stock.nncf_model(model, "mixed")),
        "nncf-control": accuracy_control,
        "onnxruntime": quantize_static,
        "modelopt": lambda model: modelopt(model, arguments.modelopt_python),
    }
    row("peer", "model", "mAP", "seconds to quantise")
    for peer in arguments.peer or peers:
        for name, model in chosen_models(arguments.models).items():
            start = time.perf_counter()
            try:
                with contextlib.redirect_stdout(sys.stderr):
                    detect = peers[peer](model)
            except subprocess.CalledProcessError as error:
                row(peer, name, f"failed with status {error.returncode}", "")
                continue
            seconds = round(time.perf_counter() - start)
            row(peer, name, coco_map(detect), seconds)


if __name__ == "__main__":
    main()
