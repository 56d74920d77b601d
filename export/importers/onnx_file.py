"""Reading another tool's ONNX file into a simplified FP32 graph of fixed shape."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

import numpy as np
import onnx

from edgewright.export.graph.core import Graph, Node
from edgewright.export.graph.execute import folded
from edgewright.export.importers.external_data import load_external
from edgewright.export.importers.heads.selection import cut_selection
from edgewright.export.importers.other_formats import refuse_other_formats
from edgewright.runtime.errors import InputError, gist
from edgewright.verify.external.ports import MAX_SIDE, Port, picture_port, side_input

OPSET = 17
MAX_BYTES = 2**30
EMBEDDED_SPEC = "edgewright"
"""The metadata in which a file embeds its spec."""
TAKES_BYTES = "edgewright.takes_bytes"
"""Metadata that `read_onnx` adds for a file whose input is uint8, and whose normalisation is therefore inside."""
WEIGHTS = "edgewright.weights"
"""Metadata that it adds for every file: a hash of the model, with any weights that lie in other files."""
PRODUCER = "edgewright.producer"
"""Metadata that it adds for every file: the name of the program that wrote it."""


def read_onnx(path: Path, size: tuple[int, int] | None = None) -> tuple[Graph, dict[str, str]]:
    """The graph and the file's metadata. `size`, as width and height, fixes an input that the file leaves open."""
    model = _load(path)
    _check_operators(model, path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    metadata[WEIGHTS] = hashlib.sha256(model.SerializeToString()).hexdigest()
    metadata[PRODUCER] = model.producer_name
    tensors = [value.type.tensor_type for value in model.graph.input]
    if any(tensor.elem_type == onnx.TensorProto.UINT8 and len(tensor.shape.dim) == 4 for tensor in tensors):
        metadata[TAKES_BYTES] = "1"
    return simplified(model, path, size, cut=EMBEDDED_SPEC not in metadata), metadata


def _load(path: Path) -> onnx.ModelProto:
    """The file with its external weights, checked."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    refuse_other_formats(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of 1 GiB")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        load_external(model, path, MAX_BYTES - path.stat().st_size)
        onnx.checker.check_model(model)
    except InputError:
        raise
    except Exception as error:  # Protobuf's and the checker's errors share no narrower base.
        raise InputError(f"{path}: not a whole, valid ONNX file ({gist(error)})") from None
    return model


def _check_operators(model: onnx.ModelProto, path: Path) -> None:
    for node in model.graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear", "QLinearConv", "ConvInteger"):
            raise InputError(f"{path}: already quantised; give the float model")
        # A plugin for NMS is cut off with the rest of the selection.
        if node.domain not in ("", "ai.onnx") and "nms" not in node.op_type.lower():
            raise InputError(f"{path}: uses {node.domain}.{node.op_type}, which is not a standard operator")


def simplified(model: onnx.ModelProto, path: Path, size: tuple[int, int] | None, cut: bool = False) -> Graph:
    """The model as a cleaned graph with one input of fixed size. With `cut`, it ends before any NMS or top-k."""
    graph = Graph.from_onnx(model)
    if cut:
        cut_selection(graph)
    stated = {entry.key: entry.value for entry in model.metadata_props}
    if stated.get("task", "detect") in ("classify", "obb", "pose", "segment"):
        raise InputError(
            f"{path}: its task is {stated['task']}, and edgewright takes only detectors of axis-aligned boxes"
        )
    # Ultralytics states the height and width that it exported at, even where it leaves them open.
    sides = re.fullmatch(r"\[(\d+), (\d+)\]", stated.get("imgsz", ""))
    _fix_input(graph, path, size, (int(sides[2]), int(sides[1])) if sides else None)
    return cleaned(graph, path)


def cleaned(graph: Graph, path: Path, tag: str = "") -> Graph:
    """The graph in FP32, with its constants folded. `tag` goes into every name, to keep a model's stages apart."""
    widen(graph)
    try:
        model = graph.to_onnx()
        # Before version 4 of the format, which opset 9 brought, weights would have to be inputs too.
        model.ir_version = max(model.ir_version, 4)
        model = folded(model)
        if graph.opset < OPSET:
            model = folded(onnx.version_converter.convert_version(model, OPSET))
        graph = Graph.from_onnx(model)
        _rename(graph, tag)
        _spell_out_padding(graph)
    except Exception as error:
        raise InputError(f"{path}: the graph cannot be simplified ({gist(error)})") from None
    return graph.tidy()


def _fix_input(graph: Graph, path: Path, size: tuple[int, int] | None, usual: tuple[int, int] | None) -> None:
    """Leave one input, float [1, 3, height, width]. Any other, such as a mask, becomes a constant."""
    ports = _ports(graph)
    try:
        picture, channels_last, batch, width, height = picture_port(ports)
        if batch > 1:
            raise InputError(f"made for batches of {batch}; export it with a batch of 1")
        if size and any(own not in (0, wanted) for own, wanted in zip((width, height), size)):
            raise InputError(f"its input is fixed at {width or '?'}x{height or '?'}, so --size cannot set it")
        if size:
            width, height = size
        elif usual and 0 in (width, height):
            width, height = usual
        if min(width, height) <= 0:
            raise InputError("the input size is open; set it with --size WIDTHxHEIGHT")
        if max(width, height) > MAX_SIDE:
            raise InputError(f"an input of {width}x{height} is past the limit of {MAX_SIDE} a side")
        graph.constants |= {port.name: side_input(port, width, height) for port in ports if port != picture}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if channels_last:
        last = f"{picture.name}.channels_last"
        graph.redirect(picture.name, last)
        graph.nodes.insert(0, Node("Transpose", [picture.name], [last], {"perm": [0, 2, 3, 1]}))
    graph.inputs = {picture.name: ((1, 3, height, width), np.dtype(np.float32))}


def _ports(graph: Graph) -> list[Port]:
    """The graph's inputs, without those that only its NMS or top-k read before that was cut off."""
    used = graph.consumers()
    ports = [Port(name, tuple(max(side, 0) for side in shape), kind) for name, (shape, kind) in graph.inputs.items()]
    return [port for port in ports if port.name in used]


def widen(graph: Graph) -> None:
    """Change FP16 constants and casts to FP32, in place."""
    for name, value in graph.constants.items():
        if value.dtype == np.float16:
            graph.constants[name] = value.astype(np.float32)
    for node in graph.nodes:
        if node.op == "Cast" and node.attrs["to"] == onnx.TensorProto.FLOAT16:
            node.attrs["to"] = onnx.TensorProto.FLOAT
        elif node.op == "ConstantOfShape" and "value" in node.attrs:
            value = onnx.numpy_helper.to_array(node.attrs["value"])
            if value.dtype == np.float16:
                node.attrs["value"] = onnx.numpy_helper.from_array(value.astype(np.float32))


def _rename(graph: Graph, tag: str) -> None:
    """Keep the file's names readable, but unable to clash with ours or to confuse an engine's layer lists."""
    names = [*graph.inputs, *graph.constants, *graph.producers()]
    plain = str.maketrans("/,~", "..-")
    new = {name: f"{name.translate(plain).strip('.')}@{tag}{index}" for index, name in enumerate(names) if name}
    for node in graph.nodes:
        node.inputs = [new.get(name, "") for name in node.inputs]
        node.outputs = [new.get(name, "") for name in node.outputs]
    graph.inputs = {new[name]: value for name, value in graph.inputs.items()}
    graph.constants = {new[name]: value for name, value in graph.constants.items()}
    graph.outputs = [new[name] for name in graph.outputs]


def _spell_out_padding(graph: Graph) -> None:
    """Give every convolution explicit pads, strides and dilations, so that passes need no defaults."""
    shapes = graph.shapes()
    for node in filter(graph.is_conv, graph.nodes):
        attrs = node.attrs = {"pads": [0] * 4, "strides": [1, 1], "dilations": [1, 1], **node.attrs}
        mode = attrs.pop("auto_pad", b"NOTSET")
        if mode.startswith(b"SAME"):
            reach = (np.array(graph.weights(node)[0].shape[2:]) - 1) * attrs["dilations"] + 1
            span = (np.array(shapes[node.output][2:]) - 1) * attrs["strides"] + reach
            total = np.maximum(span - shapes[node.inputs[0]][2:], 0)
            before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
            attrs["pads"] = [*before.tolist(), *(total - before).tolist()]
