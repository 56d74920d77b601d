"""Models that come with a spec: checkpoints, and ONNX files made from them.

Such a graph gives, for each level in turn, a box map and a class map.
"""

from __future__ import annotations

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Mapping, NamedTuple, Sequence

import numpy as np
import onnx

from edgewright.export.graph.core import Graph
from edgewright.export.importers.adapters import add_features, add_input
from edgewright.export.importers.conventions import given_names
from edgewright.export.importers.export_check import computes
from edgewright.export.importers.heads import Layout, Level
from edgewright.export.importers.onnx_file import EMBEDDED_SPEC, WEIGHTS, cleaned, simplified
from edgewright.export.importers.other_formats import starts_as_checkpoint, starts_as_onnx
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.runtime.errors import InputError, gist
from edgewright.runtime.spec import Spec

if TYPE_CHECKING:
    from edgewright.models.exporting import Exported, Stages

# Each stage numbers its new tensors from its own multiple of this, so that no two stages share a name.
_NAMES_A_STAGE = 10**6


class MultiStageCheckpoint(NamedTuple):
    """A multi-stage detector as it was exported, before its graphs have their input adapters."""

    arch: str
    spec: Spec
    graphs: dict[str, tuple[Graph, bool]]
    """Each stage, and whether it reads pixels."""
    outputs: dict[str, list[str]]
    tables: dict[str, np.ndarray]
    weights: str
    keeps_frame_size: bool
    """Whether frames are not resized, unless they are larger than the input."""

    def model(self, spec: Spec) -> MultiStageModel:
        """The detector, with the input of each stage as `spec` says."""
        stages = {}
        for name, (graph, reads_pixels) in self.graphs.items():
            stages[name] = add_input(graph, spec.input) if reads_pixels else add_features(graph)
        return MultiStageModel(stages, self.outputs, spec, self.tables)


def is_checkpoint(path: Path) -> bool:
    """Whether it goes to the checkpoint readers, and not the ONNX reader. Content decides, or else the name."""
    if not path.is_file():
        return path.is_dir() or bool(re.match(r"\w\w+:", str(path)))
    with path.open("rb") as stream:
        start = stream.read(10)
    if starts_as_checkpoint(start):
        return True
    return not starts_as_onnx(start) and path.suffix.lower() != ".onnx"


def read_checkpoint(
    path: Path, size: tuple[int, int] | None = None, names: Sequence[str] | None = None
) -> tuple[Graph, dict[str, str]] | MultiStageCheckpoint:
    """Export a checkpoint, and check the export against torch. One graph is returned as `read_onnx` would return it.

    `names` are the user's class names. They are only checked, before the export, which can take minutes.
    """
    from edgewright.models import require_torch

    require_torch()
    from edgewright.models.exporting import Stages, export_loaded
    from edgewright.models.loading import load_checkpoint

    saved, network = load_checkpoint(path)
    if names is not None:
        given_names(path, len(saved.spec.names), names, saved.spec.names)
    exported = export_loaded(path, saved, network, size)
    if isinstance(exported, Stages):
        return _multi_stage(exported, path)
    metadata = statement(exported.arch, exported.spec) | {WEIGHTS: exported.weights}
    return exported_graph(exported, path, size), metadata


def _multi_stage(exported: Stages, path: Path) -> MultiStageCheckpoint:
    graphs, outputs = {}, {}
    for index, (name, (stage, reads_pixels)) in enumerate(exported.graphs.items()):
        graph = cleaned(Graph.from_onnx(stage.model), path, name)
        _check(graph, stage, path)
        graph.serial = index * _NAMES_A_STAGE
        graphs[name] = graph, reads_pixels
        outputs[name] = [port.name for port in stage.model.graph.output]
    return MultiStageCheckpoint(
        exported.arch, exported.spec, graphs, outputs, exported.tables, exported.weights, exported.limit
    )


def exported_graph(exported: Exported, path: Path, size: tuple[int, int] | None) -> Graph:
    """The simplified graph of an export. Raises InputError unless it computes what torch did."""
    graph = simplified(exported.model, path, size)
    _check(graph, exported, path)
    return graph


def _check(graph: Graph, exported: Exported, path: Path) -> None:
    if not computes(graph, exported.sample, exported.expected):
        raise InputError(f"{path}: the ONNX export of {exported.arch} does not compute what torch does")


def statement(arch: str, spec: Spec) -> dict[str, str]:
    """The ONNX metadata that embeds a spec in a file."""
    return {EMBEDDED_SPEC: json.dumps({"arch": arch, "spec": asdict(spec)})}


def compact_onnx(checkpoint: Path) -> bytes:
    """A checkpoint as an ONNX file that converts without torch. Kernels are stored in half precision."""
    read = read_checkpoint(checkpoint)
    assert not isinstance(read, MultiStageCheckpoint)
    graph, metadata = read
    del metadata[WEIGHTS]
    for conv in list(filter(graph.is_conv, graph.nodes)):
        half = graph.constant(graph.weights(conv)[0], np.float16)
        conv.inputs[1] = graph.add("Cast", [half], to=onnx.TensorProto.FLOAT)
    model = graph.tidy().to_onnx()
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()


def embedded_spec(graph: Graph, metadata: Mapping[str, str]) -> tuple[Layout, Spec] | None:
    """The layout and the spec that a file embeds, checked against its graph. None if it embeds no spec."""
    if EMBEDDED_SPEC not in metadata:
        return None
    try:
        facts = json.loads(metadata[EMBEDDED_SPEC])
        spec = Spec.from_dict(facts["spec"])
        return Layout(str(facts["arch"]), spec.head, _levels(graph, spec)), spec
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"the spec that it states does not fit it ({gist(error)})") from None


def _levels(graph: Graph, spec: Spec) -> list[Level]:
    """The channels of each level. Raises ValueError if the graph's input or outputs contradict the spec."""
    shapes = graph.shapes()
    head, count = spec.head, len(spec.names)
    if spec.host:
        raise ValueError("one graph cannot be a host program")
    if shapes[graph.input][2:] != (spec.input.height, spec.input.width):
        raise ValueError("the input has another size")
    if not all(isinstance(name, str) for name in spec.names) or not 0 <= spec.iou <= 1:
        raise ValueError("names must be text, and iou from 0 to 1")
    levels = []
    maps = zip(head.strides, graph.outputs[::2], graph.outputs[1::2], strict=True)
    for level, (stride, box, classes) in enumerate(maps):
        anchors = head.per_cell(level)
        _, channels, *grid = shapes[box]
        box_fits = head.traits.distances or channels == anchors * (5 if head.traits.objectness else 4)
        classes_fit = shapes[classes][1:] == (anchors * count, *grid)
        grid_fits = not head.traits.gridded or abs(spec.input.width / stride - grid[1]) < 1
        if not (box_fits and classes_fit and grid_fits):
            raise ValueError(f"level {level} has another shape")
        rows = [[(classes, anchor * count + label) for label in range(count)] for anchor in range(anchors)]
        levels.append(Level([(box, channel) for channel in range(channels)], rows))
    return levels
