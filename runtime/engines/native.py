"""The compiled CPU engine. It runs a graph's program, not the graph, and does the whole frame in one call."""

from __future__ import annotations

from pathlib import Path

from edgewright import compiler
from edgewright.compiler import cpus
from edgewright.compiler.program import Conv
from edgewright.runtime.device import cores
from edgewright.runtime.engines.base import Engine, Session, Settings


class Adapter(Engine):
    def __init__(self, graph: bytes, settings: Settings, cache: Path | None = None) -> None:
        """`graph` is a program file. Machine code is kept in the user's own cache, and never in the bundle's."""
        # Imported here, since it needs an llvmlite that works, and `missing` has to tell when there is none.
        from edgewright.compiler.engine import Engine as Compiled

        threads = settings.threads
        if settings.streams > 1:
            threads = max(1, (threads or cores()) // settings.streams)
        self._program = graph
        self.compiled = Compiled(graph, threads)

    @classmethod
    def version(cls) -> str:
        cpu = cpus.host()
        return f"{compiler.VERSION}-{cpu.name}" if cpu else compiler.VERSION

    @classmethod
    def missing(cls) -> str | None:
        try:
            return (
                None if cpus.host() else "the native engine needs an x86-64 CPU with AVX2, and llvmlite 0.50 or newer"
            )
        except ValueError as error:
            return str(error)

    def session(self) -> Session:
        """A program gives boxes, not maps, so this serves only to time it. Its pipeline does not use this."""
        session = self.compiled.session()
        return Session(session.input[None], {}, session.run)

    def int8_layers(self) -> set[str] | None:
        from edgewright.compiler import files

        stages = files.from_bytes(self._program).stages
        return {x.name for x in stages if isinstance(x.operation, Conv) and x.operation.weights.dtype == "int8"}
