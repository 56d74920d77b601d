"""How long jobs report progress without knowing who is watching."""

from __future__ import annotations

from typing import Iterable, Protocol, TypeVar

Item = TypeVar("Item")


class Progress(Protocol):
    def __call__(self, items: Iterable[Item], label: str, total: int | None) -> Iterable[Item]:
        """Pass the items through, counting them."""


def silent(items: Iterable[Item], label: str, total: int | None) -> Iterable[Item]:
    return items
