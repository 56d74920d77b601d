"""A target: what runs the graphs on a kind of device, and what it asks of them. docs/targets.md describes each."""

from __future__ import annotations

from dataclasses import dataclass

from edgewright.export import passes
from edgewright.export.quantise import scheme
from edgewright.runtime import engines
from edgewright.runtime.device import machine, this_device

PRECISIONS = ("int8", "fp16", "fp32")


@dataclass(frozen=True)
class Target:
    """One row of the table of targets."""

    name: str
    about: str
    engines: tuple[str, ...]
    """All of them are benchmarked in float. INT8 is made for the first."""
    scheme: scheme.Scheme
    """What its INT8 has to look like."""
    precisions: tuple[str, ...] = ("int8", "fp32")
    """What `auto` builds, from the fastest to the safest."""
    outputs: str = "logits"
    """Or `top`, the best boxes before NMS; or `final`, with preprocessing and NMS inside the graph too."""
    machine: str | None = None
    """The kind of CPU that it has, if that is fixed."""
    tensorrt: tuple[int, ...] = ()
    """The release that it has, if it is a TensorRT target."""
    opset: int | None = None
    """The newest that it reads."""
    operators: frozenset[str] | None = None
    """The ONNX operators that it reads. None means all."""
    without: frozenset[str] = frozenset()
    """Operators that a user's own target rules out."""
    dla: bool = False
    """Whether it has NVIDIA's deep learning accelerator."""
    native: bool = False
    """Whether INT8 is made for the compiled engine instead, where this machine and the graph allow it."""

    def __post_init__(self) -> None:
        unknown = set(self.engines) - {*engines.KINDS, "trtexec"}
        if unknown or self.name != self.name.lower():
            raise ValueError(f"the target {self.name!r} needs a lower-case name, and engines from the table of engines")

    @property
    def cpu(self) -> bool:
        """Whether its graphs run on a CPU."""
        return self.engines[0] in engines.ON_CPU

    @property
    def passes(self) -> tuple[passes.Pass, ...]:
        """The graph optimisations that pay on it."""
        if self.engines[0] == "onnxruntime":
            return passes.ON_ONNXRUNTIME
        return passes.ON_CPU if self.cpu else passes.EVERYWHERE

    @property
    def here(self) -> bool:
        """Whether this machine is such a device, so that `convert` can give a real verdict."""
        return self.machine in (None, machine()) and engines.installed(self.engines[0])

    @property
    def bfloat16(self) -> bool:
        """Whether its float graphs can run faster in bfloat16, and be judged so here. The graph does not say so."""
        return self.here and "openvino" in self.engines and self.outputs == "logits" and this_device().bfloat16

    @property
    def typed(self) -> bool:
        """Whether the layers between INT8 ones are FP16 only if the graph says so, which takes opset 19."""
        return self.tensorrt >= (10, 0) and (self.opset or 19) >= 19

    def tensorrt_before(self, major: int, minor: int) -> bool:
        """Whether it has TensorRT, in a release older than this one."""
        return bool(self.tensorrt) and self.tensorrt < (major, minor)

    def takes(self, op: str) -> bool:
        """Whether it reads an ONNX operator."""
        return op not in self.without and (self.operators is None or op in self.operators)
