"""`inspect MODEL`: what is in a model file, and which targets take it."""

from __future__ import annotations

import math
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

from edgewright.export.candidates.multi_stage import refusal
from edgewright.export.graph.core import Graph
from edgewright.export.importers.conventions import Overrides
from edgewright.export.importers.embedded_spec import is_checkpoint
from edgewright.export.importers.external_data import nodes_of
from edgewright.export.importers.onnx_file import MAX_BYTES, read_onnx
from edgewright.export.importers.source import Source
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.export.model.one_graph import BaseModel, Model
from edgewright.export.targets.lowering import refusals
from edgewright.export.targets.profiles import TARGETS
from edgewright.runtime.bundle.manifest import NETWORK
from edgewright.runtime.errors import InputError
from edgewright.verify.progress import silent
from edgewright.verify.verdict.assumptions import assumed_sentence

# Tensors of these types hold shapes, indexes and masks, not weights.
_NOT_WEIGHTS = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL, onnx.TensorProto.STRING)


def describe_model(model: str | os.PathLike[str], overrides: Overrides | None = None) -> dict[str, Any]:
    """What `inspect` prints of a model: its graph, its spec, and for each target the reason if it refuses the model.

    An ONNX file is described even if `convert` would refuse it; `refused` then says why.
    """
    path = Path(model)
    overrides = overrides or Overrides()
    onnx_file = _load(path)
    facts: dict[str, Any] = {"path": str(path), "bytes": path.stat().st_size if path.is_file() else None}
    if onnx_file is not None:
        facts |= _file_facts(onnx_file, path, overrides.size)
    try:
        source = Source(path, overrides, [])
        reference, _ = source.reference(None, silent)
    except InputError as error:
        if onnx_file is None:
            raise
        reason = str(error).removeprefix(f"{path}: ")
        unknown = dict.fromkeys(("family", "input", "classes", "guessed", "assumed"))
        return facts | unknown | {"refused": reason, "targets": dict.fromkeys(TARGETS, reason)}
    if onnx_file is None:
        facts |= _exported_facts(reference)
    spec = reference.spec
    return facts | {
        "family": source.family,
        "input": str(spec.input),
        "classes": spec.names,
        "guessed": spec.guessed,
        "assumed": assumed_sentence(spec, "a verdict"),
        "refused": None,
        "targets": _refusals(reference),
    }


def _file_facts(model: onnx.ModelProto, path: Path, size: tuple[int, int] | None) -> dict[str, Any]:
    """An ONNX file as it is, with its own decode and NMS."""
    stored = {tensor.name for tensor in model.graph.initializer}
    return {
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "opset": next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None),
        "inputs": [_port(value) for value in model.graph.input if value.name not in stored],
        "outputs": [_port(value) for value in model.graph.output],
        "operators": dict(_operators(model.graph).most_common()),
        "parameters": _parameters(model.graph),
        "multiply_adds": _multiply_adds(model, path, size),
    }


def _exported_facts(model: BaseModel) -> dict[str, Any]:
    """A checkpoint's graphs all together, each run once. A classical detector has none."""
    graphs = {part.stage: part.graph() for part in model.parts}
    inputs, outputs = [], []
    operators: Counter[str] = Counter()
    parameters = sum(array.size for array in model.arrays.values())
    for stage, graph in graphs.items():
        proto = graph.to_onnx().graph
        prefix = "" if stage == NETWORK else f"{stage}: "
        inputs += [_port(value, prefix) for value in proto.input]
        outputs += [_port(value, prefix) for value in proto.output]
        operators += _operators(proto)
        parameters += _parameters(proto)
    return {
        "producer": "a checkpoint, as edgewright exports it",
        "opset": next((graph.opset for graph in graphs.values()), None),
        "inputs": inputs,
        "outputs": outputs,
        "operators": dict(operators.most_common()),
        "parameters": parameters,
        "multiply_adds": sum(sum(graph.multiply_adds().values()) for graph in graphs.values()) or None,
    }


def _refusals(model: Model | MultiStageModel) -> dict[str, str | None]:
    if isinstance(model, MultiStageModel):
        return {name: refusal(model, target) for name, target in TARGETS.items()}
    return refusals(model.graph)


def _load(path: Path) -> onnx.ModelProto | None:
    """The file without its external weights, or None if it is not ONNX."""
    if path.is_file() and not is_checkpoint(path) and path.stat().st_size <= MAX_BYTES:
        with suppress(Exception):  # Protobuf's errors share no narrower base.
            model = onnx.load(path, format="protobuf", load_external_data=False)
            return model if model.graph.node else None
    return None


def _operators(graph: onnx.GraphProto) -> Counter[str]:
    """How often each occurs. One that is not standard has its domain in front."""
    return Counter(f"{node.domain}.{node.op_type}".removeprefix("ai.onnx.").lstrip(".") for node in nodes_of(graph))


def _parameters(graph: onnx.GraphProto) -> int:
    nodes = list(nodes_of(graph))
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors.update({node.output[0]: a.t for node in nodes for a in node.attribute if a.HasField("t") and node.output})
    # A table that only arithmetic reads is a grid or the anchors of the decode, and was not learned.
    layered = {name for node in nodes if node.op_type not in ("Add", "Sub", "Mul", "Div") for name in node.input}
    return sum(
        math.prod(tensor.dims)
        for name, tensor in tensors.items()
        if tensor.data_type not in _NOT_WEIGHTS and (name in layered or sum(side > 1 for side in tensor.dims) < 2)
    )


def _port(value: onnx.ValueInfoProto, prefix: str = "") -> dict[str, Any]:
    tensor = value.type.tensor_type
    kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    shape = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in tensor.shape.dim]
    kind = {"float": "float32", "double": "float64"}.get(kind, kind)
    return {"name": prefix + value.name, "type": kind, "shape": shape}


def _multiply_adds(model: onnx.ModelProto, path: Path, size: tuple[int, int] | None) -> int | None:
    """The work for one picture, or None if a layer's size cannot be told."""

    def as_it_is() -> Graph:
        graph = Graph.from_onnx(model)
        graph.inputs = {name: ((max(1, dims[0]), *dims[1:]), kind) for name, (dims, kind) in graph.inputs.items()}
        return graph

    # Shapes that the graph computes are known only once it is simplified.
    for make in (as_it_is, lambda: read_onnx(path, size)[0]):
        with suppress(Exception):  # The errors of shape inference share no narrower base.
            work = make().multiply_adds().values()
            if min(work, default=1) > 0:
                return sum(work)
    return None
