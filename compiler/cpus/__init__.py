"""The instruction sets that code can be made for, and which of them this machine runs."""

from __future__ import annotations

import functools
import os

from edgewright.compiler.cpus import x86
from edgewright.compiler.cpus.base import Cpu

__all__ = ["Cpu", "available", "host"]


@functools.lru_cache(None)
def available() -> tuple[Cpu, ...]:
    """Every instruction set that runs here, fastest first. There is none without llvmlite."""
    try:
        from llvmlite import binding

        features = binding.get_host_cpu_features()
    except (ImportError, OSError, RuntimeError):
        return ()
    if binding.llvm_version_info < (22,) or not binding.get_process_triple().startswith("x86_64"):
        return ()
    return tuple(x86.supported({name for name, present in features.items() if present}))


def host() -> Cpu | None:
    """The fastest instruction set that runs here, or the one that `EDGEWRIGHT_CPU` names. None if there is none."""
    wanted = os.environ.get("EDGEWRIGHT_CPU")
    if not wanted or not available():
        return next(iter(available()), None)
    by_name = {cpu.name: cpu for cpu in available()}
    if wanted not in by_name:
        raise ValueError(f"EDGEWRIGHT_CPU is {wanted!r}, but this machine runs only {', '.join(by_name)}")
    return by_name[wanted]
