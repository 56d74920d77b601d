"""What this device is. Engines and verdicts are kept apart by it."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import re
from pathlib import Path
from typing import NamedTuple

from edgewright.runtime import jetson

# The instruction sets that change which kernels run, and so what they compute.
_FEATURES = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp", "i8mm", "sve")


class Device(NamedTuple):
    """A CPU or board: its name, the instruction sets that matter to engines, and the cores that we may use."""

    name: str
    features: tuple[str, ...]
    cores: int

    @property
    def key(self) -> str:
        """A file name that equal devices share. It holds no host name or serial number."""
        digest = hashlib.sha256(repr((self.name, self.features)).encode()).hexdigest()[:8]
        return f"{slug(self.name)}-{digest}"

    @property
    def limited(self) -> bool:
        """Whether OpenVINO has been set to imitate a smaller CPU."""
        return not set(self.features) <= set(_FEATURES)

    @property
    def bfloat16(self) -> bool:
        """Whether the CPU computes in bfloat16 natively. CPUs with AMX have this flag too."""
        return "avx512_bf16" in self.features and not self.limited

    def __str__(self) -> str:
        return f"{self.name} ({', '.join([f'{self.cores} cores', *self.features])})"


def slug(name: str) -> str:
    """A name in lower-case letters, digits and hyphens, for use in a file's name."""
    return re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")[:48]


def machine() -> str:
    """The CPU's architecture, with Linux's name for 64-bit Arm on every system."""
    return platform.machine().lower().replace("arm64", "aarch64")


def cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.lru_cache(maxsize=None)
def this_device() -> Device:
    """The device that this process runs on."""
    cpuinfo = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", cpuinfo.read_text() if cpuinfo.exists() else "", re.MULTILINE))
    # Every Jetson of a generation gives its CPU the same name.
    name = jetson.model() or fields.get("model name") or fields.get("Model")
    name = name or platform.processor() or platform.machine()
    flags = fields.get("flags", fields.get("Features", "")).split()
    features = [feature for feature in _FEATURES if feature in flags]
    # This setting makes OpenVINO behave as on a smaller CPU.
    if limit := os.environ.get("ONEDNN_MAX_CPU_ISA"):
        features.append(f"limited to {limit}")
    return Device(name, tuple(features), cores())
