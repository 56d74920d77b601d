"""Weights that an ONNX file keeps in other files."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Iterator

import onnx

from edgewright.runtime.errors import InputError


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Every node of a graph, including those inside its branches and loops."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def load_external(model: onnx.ModelProto, path: Path, limit: int) -> None:
    """Take in the weights, if they lie in the model's folder and come to at most `limit` bytes."""
    attributes = [attribute for node in nodes_of(model.graph) for attribute in node.attribute]
    stored = list(model.graph.initializer)
    for attribute in attributes:
        stored += [attribute.t, *attribute.g.initializer]
    tensors = [tensor for tensor in stored if tensor.data_location == onnx.TensorProto.EXTERNAL]
    sizes = [abs(math.prod(t.dims)) * onnx.helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in tensors]
    if sum(sizes) > limit:
        raise InputError(f"{path}: with its external weights, larger than the limit of 1 GiB")
    # In Hugging Face's cache, the model and its weights are both links into one other folder.
    folders = {path.absolute().parent.resolve(), path.resolve().parent}
    for tensor, size in zip(tensors, sizes):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = path.parent / entries["location"]
        if folders.isdisjoint(file.resolve().parents):
            raise InputError(f"{path}: its weights, {entries['location']}, lie outside its folder, and are not read")
        if not file.is_file():
            raise InputError(f"{path}: its weights are in {entries['location']}, which is not beside it")
        with file.open("rb") as stream:
            stream.seek(int(entries.get("offset", 0)))
            tensor.raw_data = stream.read(size)
        if len(tensor.raw_data) < size:
            raise InputError(f"{file}: ends before the weights {tensor.name}; copy it again")
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
