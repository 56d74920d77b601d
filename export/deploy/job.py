"""What every hand-over starts from and gives, and the `trtexec` line that they share."""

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
    candidates: OneGraphBuilder
    made: Mapping[str, Candidate]
    """By precision."""
    precision: str
    model: Model
    """The target's choice, still ending in logits."""
    shipped: Result
    simulate: Callable[[Model, str], Result]
    """Judges a model, of a precision, against the reference."""

    @property
    def graph(self) -> Graph:
        """As the target takes it: for the camera's shape, if there is one."""
        return self.candidates.lowered(self.model).graph_for(self.model.windows[0])


class DeploymentFiles(NamedTuple):
    files: dict[str, bytes | str]
    result: Result


def trtexec(target: Target, precision: str, exact: tuple[str, ...], graph: str, plan: str, dla: bool = False) -> str:
    words = [f"--onnx={graph}", f"--saveEngine={plan}", *["--useDLACore=0", "--allowGPUFallback"] * dla]
    typed = target.tensorrt >= (10, 0) and not dla
    if typed:
        # From 11 there is no other way.
        words += ["--stronglyTyped"] * (target.tensorrt < (11, 0))
    else:
        words += {"int8": ["--int8", "--fp16"], "fp16": ["--fp16"], "fp32": []}[precision]
    if not typed and exact and target.tensorrt >= (8, 5):
        words += ["--precisionConstraints=prefer", "--layerPrecisions=" + ",".join(f"{x}:fp32" for x in exact)]
    # 8.2 allows itself only 16 MB.
    return f"trtexec {shlex.join(words + ['--workspace=1024'] * (target.tensorrt < (8, 5)))}"


def script(*commands: str) -> str:
    """JetPack keeps trtexec off the PATH."""
    start = ["#!/bin/sh", "# Run this on the device.", "set -e", 'cd "$(dirname "$0")"']
    return "\n".join([*start, 'PATH="$PATH:/usr/src/tensorrt/bin"', *commands, ""])


def labels(model: Model) -> str:
    """One a line. DeepStream would split a name at a semicolon."""
    return "".join(" ".join(name.replace(";", ",").split()) + "\n" for name in model.spec.names)
