"""The frames of one or several sources, with their boxes."""

from __future__ import annotations

import logging
import threading
import weakref
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Generator, Iterator

from edgewright.runtime.errors import ClosedError, InputError
from edgewright.runtime.streams.recorded import Damage, Detect, recorded
from edgewright.runtime.streams.seen import Seen, Status
from edgewright.runtime.streams.sources import Plan

if TYPE_CHECKING:
    from edgewright.runtime.streams.live import Live

_log = logging.getLogger("edgewright")


class Stream:
    """An iterator of `Seen`. Files come one after another. Live sources take turns with them and each other."""

    def __init__(self, sources: Plan, detect: Detect, workers: int, wait: bool, timeout: float) -> None:
        if not timeout > 0:
            raise InputError(f"timeout must be above 0, not {timeout}")
        self.plan = sources
        self._feed = feed = _Feed(sources, timeout)
        self.status: dict[str, Status] = {live.name: live.status for live in feed.lives}
        """Of each camera, URL and pipeline, by name."""
        self.errors: list[InputError] = feed.errors
        """Files that were passed over, and videos that lost frames. A lone source that cannot be read raises."""
        self._items = feed.items(detect, workers, wait)
        self._turn = threading.Lock()
        # An application that only breaks out of its loop leaves no process behind.
        weakref.finalize(self, feed.stop)

    def __iter__(self) -> Iterator[Seen]:
        return self

    def __next__(self) -> Seen:
        with self._turn:
            if not self._feed.stopped:
                with suppress(ClosedError):
                    return next(self._items)
            self._items.close()
            raise StopIteration

    def close(self) -> None:
        """End the stream at once, from any thread, even while a source has stalled."""
        self._feed.stop()
        # Otherwise another thread is in `__next__`, and will clear up.
        if self._turn.acquire(blocking=False):
            try:
                self._items.close()
            finally:
                self._turn.release()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Feed:
    """Merges a stream's sources. It is apart from `Stream`, so that nothing here keeps a forgotten stream alive."""

    def __init__(self, sources: Plan, timeout: float) -> None:
        # This is imported late, so that an application without streams does not wait for it.
        from edgewright.runtime.streams.live import Live

        self._plan = sources
        self._events: SimpleQueue[Live | None] = SimpleQueue()
        self.lives = [Live(address, timeout, self._events) for address in sources.addresses]
        self.errors: list[InputError] = []
        self.stopped = False

    def stop(self) -> None:
        self.stopped = True
        self._events.put(None)
        for live in self.lives:
            live.stop()
        for live in self.lives:
            live.join()

    def items(self, detect: Detect, workers: int, wait: bool) -> Generator[Seen, None, None]:
        files = recorded(self._plan.files, detect, workers)
        running = set(self.lives)
        down = set()
        # None stands for the files, which are always ready. First come, first served makes all take turns.
        if self._plan.files:
            self._events.put(None)
        unread = bool(self._plan.files)
        try:
            while running or unread:
                live = self._events.get()
                if self.stopped:
                    return
                if live is None:
                    item = next(files, None)
                    unread = item is not None
                    if isinstance(item, Seen):
                        yield item
                    elif isinstance(item, Damage):
                        self._record(item.error)
                    elif item:
                        self._report(item)
                    if unread:
                        self._events.put(None)
                    continue
                taken = live.take()
                if taken:
                    down.discard(live)
                    yield Seen(live.name, taken.frame, detect(taken.frame), *taken[1:])
                elif live.ended and live in running:
                    running.remove(live)
                    if live.status.problem:
                        self._report(live.error)
                elif live.status.problem and live in running and live not in down:
                    if not wait and self._none_opened():
                        raise live.error
                    down.add(live)
                    _log.warning("%s; trying again", live.error)
        finally:
            files.close()
            self.stop()

    def _none_opened(self) -> bool:
        """Whether every source has failed at its first try."""
        return not self._plan.files and all(live.status.problem and not live.has_connected for live in self.lives)

    def _report(self, error: InputError) -> None:
        if self._plan.alone:
            raise error
        self._record(error)

    def _record(self, error: InputError) -> None:
        self.errors.append(error)
        _log.warning("%s", error)
