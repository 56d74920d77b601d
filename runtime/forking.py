"""Surviving `os.fork`. A child inherits its parent's objects and locks, but none of its other threads."""

from __future__ import annotations

import os
import weakref
from typing import Any, Callable

_callbacks: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


def after_fork(method: Any) -> None:
    """Call a bound method in every forked child. This does not keep its object alive, and an object has only one."""
    _callbacks[method.__self__] = method.__func__


def keep_forever(value: object) -> None:
    """Never free an object, even at exit. An inherited engine's destructor would wait for threads that are gone."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _in_child() -> None:
    for owner, function in list(_callbacks.items()):
        function(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
