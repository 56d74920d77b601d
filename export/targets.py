"""Targets: what runs the graphs there, and what it asks of them."""

from __future__ import annotations

from dataclasses import dataclass

from edgewright.export import passes
from edgewright.export.quantise import scheme
from edgewright.runtime.errors import InputError


@dataclass(frozen=True)
class Target:
    name: str
    engines: tuple[str, ...]
    """All of them race in float. INT8 is made for the first."""
    scheme: scheme.Scheme
    cpu: bool = True
    """Whether it is this machine. CPUs also get the sparse head and several input shapes."""

    @property
    def passes(self) -> tuple[passes.Pass, ...]:
        return passes.ON_CPU if self.cpu else passes.EVERYWHERE


TARGETS = {
    target.name: target
    for target in (
        Target("cpu", ("openvino", "onnxruntime"), scheme.OPENVINO),
        Target("openvino", ("openvino",), scheme.OPENVINO),
        Target("onnxruntime", ("onnxruntime",), scheme.ONNXRUNTIME),
        Target("tensorrt", ("tensorrt",), scheme.TENSORRT, cpu=False),
    )
}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"there is no target {name!r}; choose from {', '.join(TARGETS)}")
    return TARGETS[name]
