"""The application's end of a camera, URL or pipeline: it keeps a `reader` process alive, and takes frames from it."""

from __future__ import annotations

import json
import logging
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from edgewright.runtime.errors import InputError
from edgewright.runtime.streams import reader
from edgewright.runtime.streams.seen import Status
from edgewright.runtime.streams.sources import Address

# Only these phrases of the decoders' output are passed on, since the rest may quote the URL.
_CAUSES = re.compile(
    rb"40[134] \(?(Unauthorized|Forbidden|Not Found)|authorization failed|Connection refused|Connection timed out"
    rb"|No route to host|Network is unreachable|Failed to resolve hostname|Permission denied|Device or resource busy"
    rb"|no element|could not link|syntax error"
)
_FINAL = {
    reader.ENDED: None,
    reader.CUT_SHORT: "the recording was cut short, or is damaged",
    reader.NO_GSTREAMER: "this OpenCV was built without GStreamer; use JetPack's or your distribution's",
}
# Each decoding thread after the first holds back one frame.
_DEFAULTS = {"OPENCV_FFMPEG_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

_log = logging.getLogger("edgewright")


class Taken(NamedTuple):
    """A frame from a live source. The fields mean what those of `Seen` do."""

    frame: np.ndarray
    number: int
    time: float
    dropped: int
    fps: float


class Live:
    """One live source. It puts itself on the `events` queue when it has a frame, first fails, or has ended."""

    def __init__(self, address: Address, timeout: float, events: SimpleQueue[Live | None]) -> None:
        self.name = address.name
        self.status = Status()
        self.ended = False
        self.has_connected = False
        self._request = json.dumps([address.kind, address.secret, timeout]).encode() + b"\n"
        self._timeout = timeout
        self._events = events
        self._process: Any = None
        self._ready = False
        self._base = 0
        """The number of the first frame of the present process."""
        self._pipes = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._supervise, name="edgewright-source", daemon=True)
        self._thread.start()

    @property
    def error(self) -> InputError:
        """The source's present problem, as an error that names it."""
        return InputError(f"{self.name}: {self.status.problem}")

    def take(self) -> Taken | None:
        """The newest frame, if there is one that has not been taken."""
        with self._pipes:
            if not self._ready:
                return None
            self._ready = False
            try:
                self._process.stdin.write(b"?")
                self._process.stdin.flush()
                height, width, number, time, fps = reader.HEADER.unpack(self._read(reader.HEADER.size))
                frame = self._read(height * width * 3).reshape(height, width, 3)
            except BaseException as error:
                # Half a frame may be left in the pipe, so start afresh.
                self._process.kill()
                if isinstance(error, (OSError, EOFError)):
                    return None
                raise
            dropped = self._base + number - self.status.frames - self.status.dropped
            self.status.frames += 1
            self.status.dropped += dropped
            return Taken(frame, self._base + number, time, dropped, fps)

    def stop(self) -> None:
        """Kill the reader and stop reconnecting, without waiting."""
        self._stop.set()
        if self._process:
            self._process.kill()

    def join(self) -> None:
        """Wait for a stopped source's thread to end."""
        # The wait is limited, since a process that is stuck in a driver outlives even a kill.
        if threading.current_thread() is not self._thread:
            self._thread.join(1)

    def _read(self, count: int) -> Any:
        data = np.empty(count, np.uint8)
        if self._process.stdout.readinto(data) != count:
            raise EOFError
        return data

    def _supervise(self) -> None:
        while not self.ended:
            try:
                self._run()
            except OSError as error:
                self._on_failure(f"its reader cannot be started ({error.strerror})")
            if not self.ended and self._stop.wait(0.5):
                break
        self.status.connected = False
        self._events.put(self)

    def _run(self) -> None:
        environment = {**_DEFAULTS, **os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # It gets a session of its own, so that Ctrl-C reaches only the application.
        process = subprocess.Popen([sys.executable, reader.__file__], env=environment, start_new_session=True, **pipes)
        self._process = process
        self._base = self.status.frames + self.status.dropped
        try:
            if not self._stop.is_set():
                _widen(process.stdout)
                self._listen(process)
        finally:
            process.kill()
            with self._pipes, suppress(OSError), process:
                self._ready = False

    def _listen(self, process: Any) -> None:
        # The source is not passed as an argument, which any user of the machine could list.
        process.stdin.write(self._request)
        process.stdin.flush()
        cause = None
        for line in process.stderr:
            event = line.partition(reader.MARK)[2].strip()
            if event == reader.READY:
                self._on_frame()
                cause = None
            elif event == reader.LOST:
                self._on_failure(cause or ("the source ended" if self.status.connected else "it cannot be opened"))
            elif event == reader.STALLED:
                return self._on_failure(cause or f"it sends no frames (the timeout is {self._timeout:g} s)")
            elif event in _FINAL:
                self.status.problem = _FINAL[event]
                self.ended = True
                return None
            elif known := _CAUSES.search(line):
                cause = known[0].decode().replace("(", "")
        return self._on_failure("its reader stopped")

    def _on_frame(self) -> None:
        if not self.status.connected:
            if self.has_connected:
                self.status.reconnects += 1
            self.status.connected = True
            self.status.problem = None
            self.has_connected = True
            _log.info("%s: connected", self.name)
        self._ready = True
        self._events.put(self)

    def _on_failure(self, problem: str) -> None:
        new = self.status.problem is None
        self.status.connected = False
        self.status.problem = problem
        if new and not self._stop.is_set():
            self._events.put(self)


def _widen(pipe: Any) -> None:
    """Frames cross a wide pipe in fewer steps."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, 1031, 2**20)  # F_SETPIPE_SZ, which has no name before Python 3.10.
