"""Models that come with a spec: checkpoints, and ONNX files made from them.

Such a graph gives, for each level in turn, a box map and a class map.
"""

from __future__ import annotations

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Mapping, NamedTuple

import numpy as np
import onnx

from edgewright.export.graph.core import Graph
from edgewright.export.importers.adapters import add_features, add_input
from edgewright.export.importers.export_check import computes
from edgewright.export.importers.heads import Layout, Level
from edgewright.export.importers.onnx_file import EMBEDDED_SPEC, WEIGHTS, cleaned, simplified
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.runtime.errors import InputError, gist
from edgewright.runtime.spec import Spec

if TYPE_CHECKING:
    from edgewright.models.exporting import Exported

_NAMES_A_STAGE = 10**6


class MultiStageCheckpoint(NamedTuple):
    """A detector that a program on the host runs, before its graphs have their inputs."""

    arch: str
    spec: Spec
    graphs: dict[str, tuple[Graph, bool]]
    """Each stage, and whether it reads pixels."""
    outputs: dict[str, list[str]]
    tables: dict[str, np.ndarray]
    weights: str
    limit: bool

    def model(self, spec: Spec) -> MultiStageModel:
        stages = {
            name: add_input(x, spec.input) if pixels else add_features(x) for name, (x, pixels) in self.graphs.items()
        }
        return MultiStageModel(stages, self.outputs, spec, self.tables)


def is_checkpoint(path: Path) -> bool:
    """By its content: an ONNX file starts with the tag of its version. One that is damaged is known by its name."""
    if not path.is_file():
        return path.is_dir() or bool(re.match(r"\w\w+:", str(path)))
    with path.open("rb") as stream:
        start = stream.read(10)
    torch_file = start[:1] == b"\x80" or start[:2] == b"PK" or start[8:] == b'{"'
    return torch_file or (start[:1] != b"\x08" and path.suffix.lower() != ".onnx")


def read_checkpoint(
    path: Path, size: tuple[int, int] | None = None
) -> tuple[Graph, dict[str, str]] | MultiStageCheckpoint:
    """As `read_onnx`, unless a program on the host runs the detector. Graphs are checked against torch."""
    from edgewright.models import require_torch

    require_torch()
    from edgewright.models.exporting import Stages, export

    exported = export(path, size)
    if not isinstance(exported, Stages):
        graph, metadata = checked(exported, path, size)
        return graph, metadata | {WEIGHTS: exported.weights}
    graphs, outputs = {}, {}
    for index, (name, (stage, pixels)) in enumerate(exported.graphs.items()):
        graph = cleaned(Graph.from_onnx(stage.model), path, name)
        _check(graph, stage, path)
        # New names, too, have to differ between stages.
        graph.serial = index * _NAMES_A_STAGE
        graphs[name], outputs[name] = (graph, pixels), [port.name for port in stage.model.graph.output]
    return MultiStageCheckpoint(
        exported.arch, exported.spec, graphs, outputs, exported.tables, exported.weights, exported.limit
    )


def checked(exported: Exported, path: Path, size: tuple[int, int] | None) -> tuple[Graph, dict[str, str]]:
    graph = simplified(exported.model, path, size)
    _check(graph, exported, path)
    return graph, statement(exported.arch, exported.spec)


def _check(graph: Graph, exported: Exported, path: Path) -> None:
    if not computes(graph, exported.sample, exported.expected):
        raise InputError(f"{path}: the ONNX export of {exported.arch} does not compute what torch does")


def statement(arch: str, spec: Spec) -> dict[str, str]:
    return {EMBEDDED_SPEC: json.dumps({"arch": arch, "spec": asdict(spec)})}


def compact_onnx(checkpoint: Path) -> bytes:
    """A checkpoint as an ONNX file that converts without torch. Kernels are stored in half precision."""
    read = read_checkpoint(checkpoint)
    assert not isinstance(read, MultiStageCheckpoint)
    graph, metadata = read
    del metadata[WEIGHTS]
    for conv in list(filter(graph.is_conv, graph.nodes)):
        conv.inputs[1] = graph.add(
            "Cast", [graph.constant(graph.weights(conv)[0], np.float16)], to=onnx.TensorProto.FLOAT
        )
    model = graph.tidy().to_onnx()
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()


def embedded_spec(graph: Graph, metadata: Mapping[str, str]) -> tuple[Layout, Spec] | None:
    """What the file says of itself, if anything, checked against its graph."""
    if EMBEDDED_SPEC not in metadata:
        return None
    try:
        facts = json.loads(metadata[EMBEDDED_SPEC])
        spec, shapes = Spec.from_dict(facts["spec"]), graph.shapes()
        head, count = spec.head, len(spec.names)
        if spec.host:
            raise ValueError("one graph cannot be a host program")
        if shapes[graph.input][2:] != (spec.input.height, spec.input.width):
            raise ValueError("the input has another size")
        if not all(isinstance(name, str) for name in spec.names) or not 0 <= spec.iou <= 1:
            raise ValueError("names must be text, and iou from 0 to 1")
        levels = []
        for level, (stride, box, classes) in enumerate(
            zip(head.strides, graph.outputs[::2], graph.outputs[1::2], strict=True)
        ):
            anchors, (_, channels, *grid) = head.per_cell(level), shapes[box]
            narrow = not head.traits.distances and channels != anchors * (4 + head.objectness)
            if (
                narrow
                or shapes[classes][1:] != (anchors * count, *grid)
                or (head.gridded and abs(spec.input.width / stride - grid[1]) >= 1)
            ):
                raise ValueError(f"level {level} has another shape")
            rows = [[(classes, anchor * count + label) for label in range(count)] for anchor in range(anchors)]
            levels.append(Level([(box, channel) for channel in range(channels)], rows))
        return Layout(str(facts["arch"]), head, levels), spec
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"the spec that it states does not fit it ({gist(error)})") from None
