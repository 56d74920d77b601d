"""What every engine provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, NamedTuple

import numpy as np

ON_DEMAND = "rows"
"""An output that an engine with memory of its own copies back only when `Session.fetch` is called."""
EXACT = "fp32."
"""Nodes whose names start so, such as those of a decode, have to stay FP32."""
BF16 = "bf16"
"""The precision of an FP32 graph that OpenVINO is told to compute in bfloat16."""


@dataclass(frozen=True)
class Settings:
    """How an engine is to be built."""

    threads: int = 0
    """0 leaves the count to the engine."""
    streams: int = 1
    """How many frames will be in flight at once. The threads are divided among them."""
    unoptimised: bool = False
    """Fuse nothing. This is how ONNX Runtime simulates a device that is not here."""
    precision: str = "fp32"
    fp32_nodes: tuple[str, ...] = ()
    """Nodes that have to stay FP32, for an engine that chooses types by itself."""


class Session(NamedTuple):
    """Buffers for one frame in flight. Write `input`, call `run`, read `outputs`; the next run overwrites them."""

    input: np.ndarray
    outputs: dict[str, np.ndarray]
    run: Callable[[], object]
    fetch: Callable[[], object] = lambda: None


class Engine(ABC):
    """One graph, made ready to run on this device."""

    @abstractmethod
    def __init__(self, graph: bytes, settings: Settings, cache: Path | None = None) -> None:
        """Load the engine for an ONNX graph from the folder `cache`, building it there first if need be."""

    @classmethod
    @abstractmethod
    def version(cls) -> str:
        """Names a cache folder. It changes with anything but the CPU that could change what the engine computes."""

    @classmethod
    def missing(cls) -> str | None:
        """What this machine lacks, given that the engine's package is installed."""
        return None

    @classmethod
    def facts(cls) -> dict[str, str]:
        """For the record. `gpu` names the accelerator, if there is one."""
        return {}

    @abstractmethod
    def session(self) -> Session:
        """New buffers. Sessions of one engine may run from different threads at once."""

    def once(self, pixels: np.ndarray) -> np.ndarray:
        """The first output of a graph whose shapes are open. Engines for the CPU have this."""
        raise NotImplementedError

    @abstractmethod
    def int8_layers(self) -> set[str] | None:
        """Names of the graph's nodes that the engine says it computes in INT8, if it says."""
