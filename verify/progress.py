"""How long jobs report progress without knowing who is watching."""

from __future__ import annotations

from typing import Iterable, Protocol, TypeVar

Item = TypeVar("Item")


class Progress(Protocol):
    """A function that wraps a long loop, as `tqdm` does. `label` names the job, and `total` is its length."""

    def __call__(self, items: Iterable[Item], label: str, total: int | None) -> Iterable[Item]:
        """Pass the items through, counting them."""


def silent(items: Iterable[Item], label: str, total: int | None) -> Iterable[Item]:
    """The `Progress` that shows nothing."""
    return items
