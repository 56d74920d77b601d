"""A custom model: the user gives its spec, and gets an ONNX file that embeds it."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgewright.export.graph.core import Graph
from edgewright.export.graph.execute import unoptimised
from edgewright.export.graph.trace import Traced
from edgewright.export.importers.embedded_spec import embedded_spec, exported_graph, statement
from edgewright.export.importers.onnx_file import EMBEDDED_SPEC, read_onnx
from edgewright.runtime.engines.base import EXACT
from edgewright.runtime.errors import InputError
from edgewright.runtime.heads import NO_ANCHORS
from edgewright.runtime.io.files import check_output, output_file
from edgewright.runtime.spec import Head, Spec
from edgewright.verify.external.forms import ORDERS, BoxForm

DECODED = Head("boxes", (1,))
"""The head of a model that gives a box and class scores for each of a fixed number of predictions."""
_TINY = 1e-7


def describe(
    model: Any,
    spec: Spec,
    path: str | os.PathLike[str],
    *,
    boxes: str = "xyxy",
    fractions: bool = False,
    logits: bool = False,
    background: str | None = None,
) -> Path:
    """Write a torch module or an ONNX file to `path`, as an ONNX file that embeds `spec`, for `convert` to take.

    The other options say what the outputs of a `DECODED` head are: see docs/own-model.md.
    """
    path = Path(path)
    size = spec.input.width, spec.input.height
    if boxes not in ORDERS or background not in (None, "first", "last"):
        raise InputError(f"boxes must be one of {', '.join(ORDERS)}, and background first, last or None")
    if spec.head != DECODED and (boxes != "xyxy" or fractions or logits or background):
        raise InputError("boxes, fractions, logits and background apply only to the head DECODED")
    _check_head(spec.head)
    if path.exists() and not _is_ours(path):
        raise InputError(f"{path}: edgewright did not write it, and will not replace it")
    check_output(path, _is_ours)
    name, graph = _read(model, spec, path)
    metadata = statement(name, spec)
    try:
        if spec.head == DECODED:
            _end_in_maps(graph, spec, BoxForm(boxes, size if fractions else None), logits, background)
        embedded_spec(graph, metadata)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    written = graph.to_onnx()
    onnx.helper.set_model_props(written, metadata)
    with output_file(path, _is_ours, checked=True) as draft:
        draft.write_bytes(written.SerializeToString())
    return path


def _check_head(head: Head) -> None:
    if head.traits.anchors != NO_ANCHORS and not head.anchors:
        raise InputError(f"a {head.kind} head needs its anchors; see docs/bundle.md")
    if any(len(values) not in (0, len(head.strides)) for values in (head.spreads, head.row_strides)):
        raise InputError("a head's spreads and row_strides have one value for each stride")


def _read(model: Any, spec: Spec, output: Path) -> tuple[str, Graph]:
    """The name and the graph of an ONNX file or a torch module. `output` is for messages."""
    size = spec.input.width, spec.input.height
    if isinstance(model, (str, os.PathLike)):
        return Path(model).stem, read_onnx(Path(model), size)[0]
    from edgewright.models import require_torch

    require_torch()
    from edgewright.models.exporting import export_module

    return type(model).__name__, exported_graph(export_module(model, spec, output), output, size)


def _is_ours(path: Path) -> bool:
    with suppress(Exception):  # Protobuf's errors share no narrower base.
        return any(entry.key == EMBEDDED_SPEC for entry in onnx.load(path, "protobuf", False).metadata_props)
    return False


def _end_in_maps(graph: Graph, spec: Spec, form: BoxForm, logits: bool, background: str | None) -> None:
    """Append what makes corners and logits of the outputs, as [1, channels, predictions, 1]."""
    blank = {graph.input: np.zeros(graph.inputs[graph.input][0], np.float32)}
    count = len(spec.names) + 1 if background else len(spec.names)
    box, scores, objectness = _columns(graph, unoptimised(graph)(blank), count, logits)
    trial = graph.copy()
    trial.outputs = [box.name, scores.name]
    box_values, score_values = unoptimised(trial.tidy())(blank).values()
    are_probabilities = score_values.min() >= -1e-3 and score_values.max() <= 1 + 1e-3
    if not logits and not are_probabilities:
        raise InputError("its scores are not from 0 to 1; if they are logits, give logits=True")
    are_fractions = np.median(np.abs(box_values).max(1)) < 2
    if are_fractions != bool(form.scale):
        raise InputError(f"its boxes do not look like {'fractions' if form.scale else 'pixels'}; see fractions=")
    if background:
        scores = scores.apply("Softmax", axis=1) if logits else scores
        scores = scores[:, 1:] if background == "first" else scores[:, :-1]
    if background or not logits:
        if objectness is not None:
            scores = scores * objectness
        scores = np.minimum(np.maximum(scores, _TINY), 1 - _TINY)
        scores = (scores / (1 - scores)).apply("Log")
    tables: list[Any] = [form(box), scores]
    graph.outputs = [
        x.apply("Transpose", shape=x.shape[::-1], perm=[1, 0]).reshape(1, -1, len(x), 1).name for x in tables
    ]
    graph.tidy()


def _columns(graph: Graph, values: dict[str, np.ndarray], count: int, logits: bool) -> tuple[Any, Any, Any]:
    """Boxes, class scores and perhaps objectness, each with a row for each prediction."""

    def table(name: str, width: int) -> Any:
        """The output as rows of this width, or None if its shape does not allow that."""
        shape = values[name].shape
        x = Traced(graph, name, shape, prefix=EXACT)
        if shape[-1:] == (width,) or (width == 1 and len(shape) == 2):
            return x.reshape(-1, width)
        if shape[:2] == (1, width):
            x = x.reshape(width, -1)
            return x.apply("Transpose", shape=x.shape[::-1], perm=[1, 0])
        return None

    # Boxes and four columns of scores have one shape, and DETR's exports give the scores first.
    for name in sorted(values, key=lambda name: bool(re.search("logit|score", name))):
        for other in (other for other in values if other != name):
            box, scores = table(name, 4), table(other, count)
            if box is not None and scores is not None and len(box) == len(scores):
                return box, scores, None
        for extra in (0,) if logits else (0, 1):
            if (joined := table(name, 4 + extra + count)) is not None:
                return joined[:, :4], joined[:, 4 + extra :], joined[:, 4:5] if extra else None
    shapes = ", ".join(str(list(value.shape)) for value in values.values())
    raise InputError(f"its outputs are {shapes}, and not boxes [1, N, 4] with scores [1, N, {count}], apart or joined")
