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

# The only words of the decoders' that are passed on, since the others may quote the URL.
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
    frame: np.ndarray
    number: int
    time: float
    dropped: int
    fps: float


class Live:
    """Puts itself on `news` when it has a frame, when it first fails, and when it has ended."""

    def __init__(self, address: Address, timeout: float, news: SimpleQueue[Live | None]) -> None:
        self.name, self.status = address.name, Status()
        self.ended = False
        self.worked = False
        self._order = json.dumps([address.kind, address.secret, timeout]).encode() + b"\n"
        self._timeout, self._news = timeout, news
        self._process: Any = None
        self._ready = False
        self._base = 0
        """The number of the first frame of the present process."""
        self._pipes, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep, name="edgewright-source", daemon=True)
        self._thread.start()

    @property
    def error(self) -> InputError:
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
        self._stop.set()
        if self._process:
            self._process.kill()

    def join(self) -> None:
        # With a limit, since a process that is stuck in a driver outlives even a kill.
        if threading.current_thread() is not self._thread:
            self._thread.join(1)

    def _read(self, count: int) -> Any:
        data = np.empty(count, np.uint8)
        if self._process.stdout.readinto(data) != count:
            raise EOFError
        return data

    def _keep(self) -> None:
        while not self.ended:
            try:
                self._run()
            except OSError as error:
                self._lose(f"its reader cannot be started ({error.strerror})")
            if not self.ended and self._stop.wait(0.5):
                break
        self.status.connected = False
        self._news.put(self)

    def _run(self) -> None:
        environment = {**_DEFAULTS, **os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # In a session of its own, so that Ctrl-C reaches only the application.
        process = subprocess.Popen([sys.executable, reader.__file__], env=environment, start_new_session=True, **pipes)
        self._process, self._base = process, self.status.frames + self.status.dropped
        try:
            if not self._stop.is_set():
                _widen(process.stdout)
                self._listen(process)
        finally:
            process.kill()
            with self._pipes, suppress(OSError), process:
                self._ready = False

    def _listen(self, process: Any) -> None:
        # Not as an argument, which any user of the machine could list.
        process.stdin.write(self._order)
        process.stdin.flush()
        cause = None
        for line in process.stderr:
            event = line.partition(reader.MARK)[2].strip()
            if event == reader.READY:
                self._gain()
                cause = None
            elif event == reader.LOST:
                self._lose(cause or ("the source ended" if self.status.connected else "it cannot be opened"))
            elif event == reader.STALLED:
                return self._lose(cause or f"it sends no frames (the timeout is {self._timeout:g} s)")
            elif event in _FINAL:
                self.status.problem, self.ended = _FINAL[event], True
                return None
            else:
                known = _CAUSES.search(line)
                cause = known[0].decode().replace("(", "") if known else cause
        return self._lose("its reader stopped")

    def _gain(self) -> None:
        if not self.status.connected:
            self.status.reconnects += self.worked
            self.status.connected, self.status.problem, self.worked = True, None, True
            _log.info("%s: connected", self.name)
        self._ready = True
        self._news.put(self)

    def _lose(self, problem: str) -> None:
        new = self.status.problem is None
        self.status.connected, self.status.problem = False, problem
        if new and not self._stop.is_set():
            self._news.put(self)


def _widen(pipe: Any) -> None:
    """Frames cross a wide pipe in fewer steps."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, 1031, 2**20)  # F_SETPIPE_SZ, which has no name before Python 3.10.
