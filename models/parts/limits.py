"""Limits on a detector's config, which may come from a stranger's file."""

from __future__ import annotations

import contextlib
import threading
from typing import Iterator

from torch import nn

from edgewright.runtime.errors import InputError


def bounded(most: int, **counts: int) -> None:
    """Refuse any of the named counts that is not a whole number from 1 to `most`."""
    for name, count in counts.items():
        if not isinstance(count, int) or not 0 < count <= most:
            raise InputError(f"its {name} must be a whole number from 1 to {most}, not {count!r:.40}")


@contextlib.contextmanager
def at_most(weights: int) -> Iterator[None]:
    """Stops this thread from building more weights. A layer registers its weights before it touches their memory."""
    thread = threading.get_ident()

    def count(_: nn.Module, __: str, values: nn.Parameter) -> None:
        nonlocal weights
        if threading.get_ident() != thread:
            return
        weights -= values.numel()
        if weights < 0:
            raise InputError("it describes a network far larger than its weights")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield
