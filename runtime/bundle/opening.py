"""From a model's graphs to the pipeline that runs them. A bundle and a model in memory both go through it."""

from __future__ import annotations

from typing import Callable, Mapping, Protocol, Sequence

import numpy as np

from edgewright.runtime.bundle.manifest import STANDALONE
from edgewright.runtime.engines import NATIVE, Engine
from edgewright.runtime.inference.native import Native
from edgewright.runtime.inference.pipeline import Pipeline
from edgewright.runtime.inference.preprocess import InputShape
from edgewright.runtime.inference.standalone import Standalone
from edgewright.runtime.spec import Spec


class GraphInfo(Protocol):
    """What a pipeline has to know of a graph before it is built."""

    @property
    def stage(self) -> str: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...


def open_pipeline(
    spec: Spec,
    graphs: Sequence[GraphInfo],
    engine: str,
    load: Callable[[int], Engine],
    arrays: Mapping[str, np.ndarray],
    threads: int = 0,
) -> Pipeline:
    """`load` builds the engine of one of the `graphs`, by index. It is called when a frame first needs that one."""
    if spec.host:
        # Imported here, so that other bundles start without it.
        from edgewright.runtime.hosts.pipeline import HostPipeline

        return HostPipeline(spec, [graph.stage for graph in graphs], load, arrays, threads=threads)
    input_shapes = [InputShape(graph.width, graph.height) for graph in graphs]
    if engine == NATIVE:
        return Native(spec, input_shapes, load)
    kind = Standalone if graphs[0].stage == STANDALONE else Pipeline
    return kind(spec, input_shapes, load, arrays)
