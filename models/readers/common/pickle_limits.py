"""An unpickler whose work grows no faster than its pickle, though a few bytes can use one large value many times."""

from __future__ import annotations

import pickle
from typing import Any, Callable, ClassVar

from torch import Tensor

# A real checkpoint's tuples hold tens of values, and its calls copy some tens for each tensor.
_MAX_TUPLE = 2**14
_MAX_COPIED = 2**24


def _tuple(load: Callable[[Any], None]) -> Callable[[Any], None]:
    """Hashing a tuple visits all that is in it, however often and however deep, and cannot be interrupted."""

    def weighed(self: Any) -> None:
        load(self)
        made = self.stack[-1]
        size = 1 + sum(self.sizes[id(item)][0] if id(item) in self.sizes else 1 for item in made)
        if size > _MAX_TUPLE:
            raise ValueError(f"a tuple holds more than the limit of {_MAX_TUPLE:,} values")
        self.sizes[id(made)] = size, made

    return weighed


def _call(load: Callable[[Any], None]) -> Callable[[Any], None]:
    def counted(self: Any) -> None:
        given = self.stack[-1]
        parts = (given, *given) if isinstance(given, (tuple, list)) else (given,)
        self.copied += sum(len(part) for part in parts if isinstance(part, (tuple, list, dict, set)))
        if self.copied > _MAX_COPIED:
            raise ValueError(f"it copies more than the limit of {_MAX_COPIED:,} values")
        load(self)

    return counted


def _change(load: Callable[[Any], None], target: Callable[[Any], object]) -> Callable[[Any], None]:
    """A tensor would resize or fill itself."""

    def checked(self: Any) -> None:
        if isinstance(target(self), Tensor):
            raise ValueError("it changes a tensor")
        load(self)

    return checked


def _opcodes() -> dict[Any, Any]:
    table = dict(pickle._Unpickler.dispatch)
    # It fills as many bytes as it is told to before it reads any. torch does not write it.
    del table[pickle.BYTEARRAY8[0]]
    for code in pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3:
        table[code] = _tuple(table[code])
    for code in pickle.REDUCE + pickle.NEWOBJ + pickle.NEWOBJ_EX + pickle.BUILD:
        table[code] = _call(table[code])
    for (code,), target in (
        (pickle.BUILD, lambda self: self.stack[-2]),
        (pickle.SETITEM, lambda self: self.stack[-3]),
        (pickle.SETITEMS, lambda self: self.metastack[-1][-1]),
    ):
        table[code] = _change(table[code], target)
    return table


class Limited(pickle._Unpickler):
    """Python's unpickler, with limits on its work. It may not change a tensor either."""

    dispatch: ClassVar[dict[Any, Any]] = _opcodes()

    def load(self) -> Any:
        self.copied = 0
        self.sizes: dict[int, tuple[int, object]] = {}
        """By id. Each tuple is kept too, so that its id stays its own."""
        return super().load()
