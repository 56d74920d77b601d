"""What each kind of deployment files is made from, and the `trtexec` line and the script that they share."""

from __future__ import annotations

import shlex
from typing import Callable, Mapping, NamedTuple

from edgewright.export.candidates.builder import Candidate
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.graph.core import Graph
from edgewright.export.model.one_graph import Model
from edgewright.export.targets.profiles import Target
from edgewright.runtime.bundle.result import Result


class Job(NamedTuple):
    """What `convert` has made for one target."""

    builder: OneGraphBuilder
    candidates: Mapping[str, Candidate]
    """By precision."""
    precision: str
    model: Model
    """The selected candidate, still ending in logits."""
    result: Result
    """The selected candidate's."""
    simulate: Callable[[Model, str], Result]
    """Judges a model, of a precision, against the reference."""

    @property
    def graph(self) -> Graph:
        """The selected graph as the target takes it: for the camera's shape, if there is one."""
        return self.builder.lowered(self.model).graph_for(self.model.input_shapes[0])


class DeploymentFiles(NamedTuple):
    """The content of each file by its path, and how the graph among them fared in simulation."""

    files: dict[str, bytes | str]
    result: Result


def trtexec(
    target: Target, precision: str, fp32_nodes: tuple[str, ...], graph: str, plan: str, dla: bool = False
) -> str:
    """The command that builds the file `plan` from the file `graph`. `fp32_nodes` must stay FP32."""
    words = [f"--onnx={graph}", f"--saveEngine={plan}"]
    if dla:
        words += ["--useDLACore=0", "--allowGPUFallback"]
    if target.tensorrt >= (10, 0) and not dla:
        # From TensorRT 11, every network is strongly typed.
        if target.tensorrt < (11, 0):
            words.append("--stronglyTyped")
    else:
        words += {"int8": ["--int8", "--fp16"], "fp16": ["--fp16"], "fp32": []}[precision]
        if fp32_nodes and target.tensorrt >= (8, 5):
            pinned = ",".join(f"{name}:fp32" for name in fp32_nodes)
            words += ["--precisionConstraints=prefer", f"--layerPrecisions={pinned}"]
    # TensorRT 8.2 allows itself only 16 MB by default.
    if target.tensorrt < (8, 5):
        words.append("--workspace=1024")
    return f"trtexec {shlex.join(words)}"


def script(*commands: str) -> str:
    """A shell script that runs the commands in its own folder. It finds trtexec, which JetPack keeps off the PATH."""
    start = ["#!/bin/sh", "# Run this on the device.", "set -e", 'cd "$(dirname "$0")"']
    return "\n".join([*start, 'PATH="$PATH:/usr/src/tensorrt/bin"', *commands, ""])


def labels(model: Model) -> str:
    """The class names, one a line. Semicolons become commas, since DeepStream would split a name there."""
    return "".join(" ".join(name.replace(";", ",").split()) + "\n" for name in model.spec.names)
