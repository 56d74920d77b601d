"""From a checkpoint to ONNX."""

from __future__ import annotations

import ast
import copy
import hashlib
import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.loading import load_checkpoint
from edgewright.models.network import Network, merge, normalised
from edgewright.models.staged import Fitted, Staged
from edgewright.runtime.errors import InputError, gist, require
from edgewright.runtime.spec import Spec

_OPSET = 18


class Exported(NamedTuple):
    """One ONNX graph, with a sample input by which to check the export."""

    model: Any
    """An `onnx.ModelProto`."""
    arch: str
    spec: Spec
    sample: np.ndarray
    expected: list[np.ndarray]
    """What torch gives for the sample."""
    weights: str = ""
    """A hash of the checkpoint, whichever files it was read from."""


class Stages(NamedTuple):
    """A detector that a program on the host runs."""

    arch: str
    spec: Spec
    graphs: dict[str, tuple[Exported, bool]]
    """Each stage, and whether it reads pixels."""
    tables: dict[str, np.ndarray]
    weights: str
    limit: bool
    """Whether frames keep their size, unless they are larger than the input."""


def export(path: Path, size: tuple[int, int] | None = None) -> Exported | Stages:
    """Load a checkpoint and export it. `size`, as width and height, takes the place of the checkpoint's own."""
    saved, network = load_checkpoint(path)
    return export_loaded(path, saved, network, size)


def export_loaded(
    path: Path, saved: Checkpoint, network: Network, size: tuple[int, int] | None = None
) -> Exported | Stages:
    """Export what `load_checkpoint(path)` gave. The network's branches are merged in place."""
    spec = saved.spec
    digest = hashlib.sha256(ascii((saved.arch, saved.config, spec.input, spec.head)).encode())
    for values in saved.weights.values():
        digest.update(values.numpy().tobytes())
    if size:
        try:
            network.check_size(*size)
        except InputError as error:
            raise InputError(f"{path}: --size does not fit it: {error}") from None
        given = replace(spec.input, width=size[0], height=size[1])
        spec = replace(spec, input=given, head=network.head(*size), host=network.spec(1, *size).host)
    if isinstance(network, Staged):
        graphs = {}
        for name, stage in network.stages(spec.input.width, spec.input.height).items():
            blocks = _blocks(stage.shape)
            sample = stage.prepared(blocks if stage.pixels else blocks / 255, spec)
            graphs[name] = _traced(path, stage.layers.eval(), saved.arch, spec, sample, stage.outputs), stage.pixels
        limit = isinstance(network, Fitted)
        return Stages(saved.arch, spec, graphs, network.tables(), digest.hexdigest(), limit)
    names = [f"{role}{level}" for level in range(len(spec.head.strides)) for role in ("box", "class")]
    return _traced(path, network, saved.arch, spec, _picture(spec), names)._replace(weights=digest.hexdigest())


def export_module(module: torch.nn.Module, spec: Spec, path: Path) -> Exported:
    """Export a custom model. The module stays as it is. `path` is for messages."""
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{path}: the model has to be a torch module or an ONNX file, not a {type(module).__name__}")
    return _traced(path, copy.deepcopy(module).cpu().float().eval(), type(module).__name__, spec, _picture(spec), None)


def _picture(spec: Spec) -> Tensor:
    return normalised(_blocks((1, spec.input.height, spec.input.width, 3)), spec.input)


def _blocks(shape: tuple[int, int, int, int]) -> Tensor:
    """Blocks of colour, since a network's answer to fine noise says little about pictures.

    They have some grain, so that neighbouring cells do not tie.
    """
    rows, height, width, channels = shape
    random = np.random.default_rng(0)
    blocks = random.integers(0, 224, (rows, 16, 16, channels), np.uint8)
    flat = blocks[:, np.arange(height) * 16 // height][:, :, np.arange(width) * 16 // width]
    return torch.from_numpy(flat + random.integers(0, 32, shape, np.uint8))


def _traced(
    path: Path, network: torch.nn.Module, arch: str, spec: Spec, sample: Tensor, names: Sequence[str] | None
) -> Exported:
    """Only our own networks have `names`, and branches to merge."""
    require("onnxscript", "train")
    sample = sample.contiguous()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        expected = [x.detach().numpy() for x in tree_leaves(network(sample)) if isinstance(x, torch.Tensor)]
        if names:
            merge(network)
        try:
            program = torch.onnx.export(
                network, (sample,), output_names=names, opset_version=_OPSET, dynamo=True, verbose=False
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(f"{path}: torch cannot export {arch} ({gist(error.__cause__ or error)})") from None
    assert program is not None
    # Messages about layers then speak of `neck.layers.2.conv`, and not of `conv2d_41`. They drop what follows an @.
    for node in program.model.graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        if len(scopes) > 2 and not node.outputs[0].is_graph_output():
            node.outputs[0].name = f"{scopes[-2]}@{node.outputs[0].name}"
    return Exported(program.model_proto, arch, spec, sample.numpy(), expected)
