"""The instruction sets that code can be made for, and which of them this machine runs."""

from __future__ import annotations

import functools
import os
import platform
import sys
from contextlib import suppress

from edgewright.compiler.cpus import x86
from edgewright.compiler.cpus.base import Cpu

__all__ = ["Cpu", "available", "host"]

_OLDEST_LLVMLITE = (0, 50)


@functools.lru_cache(None)
def available() -> tuple[Cpu, ...]:
    """Every instruction set that runs here, fastest first. There is none without llvmlite."""
    try:
        import llvmlite

        is_recent = tuple(map(int, llvmlite.__version__.split(".")[:2])) >= _OLDEST_LLVMLITE
        is_x86 = platform.machine().lower() in ("x86_64", "amd64") and sys.maxsize > 1 << 32
        return tuple(x86.supported(_features())) if is_recent and is_x86 else ()
    except (ImportError, OSError, RuntimeError, ValueError):
        return ()


def _features() -> set[str]:
    """By LLVM's names. Linux is asked first, since merely loading LLVM takes a lot of memory."""
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("flags"):
                return {x86.LINUX_NAMES.get(flag, flag) for flag in line.split()}
    from llvmlite import binding

    return {name for name, present in binding.get_host_cpu_features().items() if present}


def host() -> Cpu | None:
    """The fastest instruction set that runs here, or the one that `EDGEWRIGHT_CPU` names. None if there is none."""
    wanted = os.environ.get("EDGEWRIGHT_CPU")
    if not wanted or not available():
        return next(iter(available()), None)
    by_name = {cpu.name: cpu for cpu in available()}
    if wanted not in by_name:
        raise ValueError(f"EDGEWRIGHT_CPU is {wanted!r}, but this machine runs only {', '.join(by_name)}")
    return by_name[wanted]
