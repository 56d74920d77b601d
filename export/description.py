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
from edgewright.export.targets.lowering import refusals
from edgewright.export.targets.profiles import TARGETS
from edgewright.runtime.errors import InputError
from edgewright.verify.progress import silent
from edgewright.verify.verdict.assumptions import assumed_sentence

# Tensors of these types hold shapes, indexes and masks, not weights.
_NOT_WEIGHTS = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL, onnx.TensorProto.STRING)


def describe_model(model: str | os.PathLike[str], overrides: Overrides | None = None) -> dict[str, Any]:
    """An ONNX file is described even if `convert` would refuse it; `refused` then says why."""
    path, overrides = Path(model), overrides or Overrides()
    own = _load(path)
    facts: dict[str, Any] = dict.fromkeys(("family", "input", "classes", "guessed", "assumed", "refused"))
    try:
        source = Source(path, overrides, [])
        reference = source.reference(None, silent)[0]
    except InputError as error:
        if own is None:
            raise
        facts["refused"] = str(error).removeprefix(f"{path}: ")
        targets: dict[str, str | None] = dict.fromkeys(TARGETS, facts["refused"])
    else:
        spec = reference.spec
        facts.update(family=source.family, input=str(spec.input), classes=spec.names, guessed=spec.guessed)
        facts["assumed"] = assumed_sentence(spec, "a verdict")
        if isinstance(reference, MultiStageModel):
            return _hosted(path, reference) | facts
        targets = refusals(reference.graph)
        if own is None:
            own = reference.graph.to_onnx()
            own.producer_name = "a checkpoint, as edgewright exports it"
    nodes = list(nodes_of(own.graph))
    stored = {tensor.name for tensor in own.graph.initializer}
    operators = Counter(f"{node.domain}.{node.op_type}".removeprefix("ai.onnx.").lstrip(".") for node in nodes)
    return {
        "path": str(path),
        "bytes": path.stat().st_size if path.is_file() else None,
        "producer": f"{own.producer_name} {own.producer_version}".strip(),
        "opset": next((entry.version for entry in own.opset_import if entry.domain in ("", "ai.onnx")), None),
        "inputs": [_value(value) for value in own.graph.input if value.name not in stored],
        "outputs": [_value(value) for value in own.graph.output],
        "operators": dict(operators.most_common()),
        "parameters": _parameters(own.graph, nodes),
        "multiply_adds": _multiply_adds(own, path, overrides.size),
        **facts,
        "targets": targets,
    }


def _hosted(path: Path, model: MultiStageModel) -> dict[str, Any]:
    """All of its stages together, each run once."""
    protos = {name: graph.to_onnx().graph for name, graph in model.stages.items()}

    def ports(side: str) -> list[dict[str, Any]]:
        return [
            _value(x) | {"name": f"{name}: {x.name}"} for name, proto in protos.items() for x in getattr(proto, side)
        ]

    learnt = sum(_parameters(proto, list(proto.node)) for proto in protos.values())
    return {
        "path": str(path),
        "bytes": path.stat().st_size if path.is_file() else None,
        "producer": "a checkpoint, as edgewright exports it",
        "opset": next((graph.opset for graph in model.stages.values()), None),
        "inputs": ports("input"),
        "outputs": ports("output"),
        "operators": dict(Counter(node.op_type for proto in protos.values() for node in proto.node).most_common()),
        "parameters": learnt + sum(table.size for table in model.tables.values()),
        "multiply_adds": sum(sum(graph.multiply_adds().values()) for graph in model.stages.values()) or None,
        "targets": {name: refusal(model, target) for name, target in TARGETS.items()},
    }


def _load(path: Path) -> onnx.ModelProto | None:
    """None for what is not ONNX."""
    if path.is_file() and not is_checkpoint(path) and path.stat().st_size <= MAX_BYTES:
        with suppress(Exception):  # Protobuf's errors share no narrower base.
            model = onnx.load(path, format="protobuf", load_external_data=False)
            return model if model.graph.node else None
    return None


def _parameters(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> int:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors.update({node.output[0]: a.t for node in nodes for a in node.attribute if a.HasField("t") and node.output})
    # A table that only arithmetic reads is a grid or the anchors of the decode, and was not learned.
    layered = {name for node in nodes if node.op_type not in ("Add", "Sub", "Mul", "Div") for name in node.input}
    return sum(
        math.prod(tensor.dims)
        for name, tensor in tensors.items()
        if tensor.data_type not in _NOT_WEIGHTS and (name in layered or sum(side > 1 for side in tensor.dims) < 2)
    )


def _value(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    shape = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in tensor.shape.dim]
    return {"name": value.name, "type": {"float": "float32", "double": "float64"}.get(kind, kind), "shape": shape}


def _multiply_adds(model: onnx.ModelProto, path: Path, size: tuple[int, int] | None) -> int | None:
    """For one picture. None if a layer's size cannot be told."""

    def as_it_is() -> Graph:
        graph = Graph.from_onnx(model)
        graph.inputs = {name: ((max(1, dims[0]), *dims[1:]), kind) for name, (dims, kind) in graph.inputs.items()}
        return graph

    # Shapes that the graph computes are known only once it is simplified.
    for make in (as_it_is, lambda: read_onnx(path, size)[0]):
        with suppress(Exception):  # Nor do those of shape inference.
            work = make().multiply_adds().values()
            if min(work, default=1) > 0:
                return sum(work)
    return None
