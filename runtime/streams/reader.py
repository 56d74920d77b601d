"""A program that reads one camera, URL or pipeline, and hands over the newest frame when asked.

It is a process of its own because OpenCV's captures cannot be interrupted, open one at a time under a global lock,
take their options from the environment, and print URLs with their passwords. It imports nothing of edgewright's.

    standard input     a line of JSON with the source; then one byte for each frame that is wanted
    standard output    `HEADER` and the pixels, for each such byte
    standard error     `MARK` and an event on a line, among whatever the decoders print
"""

from __future__ import annotations

import json
import os
import re
import struct
import sys
import threading
import time
from typing import Any

import cv2

HEADER = struct.Struct("<iiqdd")
"""Height, width, the frame's number in this process, its time and the source's rate."""
MARK = b"\0edgewright "
READY = b"ready"
LOST = b"lost"
STALLED = b"stalled"
ENDED = b"ended"
CUT_SHORT = b"cut"
NO_GSTREAMER = b"no-gstreamer"

_PAUSE = 0.5
# Opening waits for a key frame, and cameras send few of those.
_OPENING = 3
# A frame that is due within this many seconds is worth waiting for: it is a whole frame newer.
_SOON = 0.015
_MAX_RETRIES = 1000


def _send(event: bytes) -> None:
    os.write(2, MARK + event + b"\n")


def ending_in_bgr(pipeline: str) -> str:
    """Make a pipeline end in BGR. Given NV12 or I420, OpenCV would pass on the planes as one tall grey picture."""
    start, *sink = re.split(r"!\s*(?=appsink\b)", pipeline, maxsplit=1)
    return f"{start} ! videoconvert ! video/x-raw,format=BGR ! {sink[0] if sink else 'appsink sync=false'}"


class Reader:
    """Decodes one source. `read`, `guard` and `answer` each run on a thread of their own."""

    def __init__(self, kind: str, source: str | int, timeout: float) -> None:
        self._kind = kind
        self._source = source
        self._timeout = timeout
        self._change = threading.Condition()
        self._newest: tuple[Any, int, float, float] | None = None
        self._announced = False
        self._count = 0
        self._due = 0.0
        self._deadline = float("inf")

    def read(self) -> None:
        """Read until a recording ends. A live source never does."""
        if self._kind == "pipeline" and not re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
            return _send(NO_GSTREAMER)
        while True:
            if final_event := self._read_once():
                self._await_taken()
                return _send(final_event)
            with self._change:
                _send(LOST)
            self._set_deadline(float("inf"))
            time.sleep(_PAUSE)

    def _read_once(self) -> bytes | None:
        """Open the source and read until it stops. Returns how a recording ended, or None to reconnect."""
        self._set_deadline(self._timeout * _OPENING)
        capture = self._open()
        length = capture.get(cv2.CAP_PROP_FRAME_COUNT) if self._kind != "camera" else 0
        fps = capture.get(cv2.CAP_PROP_FPS)
        if not 0 < fps <= 1000:
            fps = 25.0
        finite = self._kind == "pipeline" and re.search(r"^\w*filesrc|num-buffers", str(self._source)) is not None
        recording = finite or 0 < length < 2**31
        count, seconds = self._play(capture, fps, recording)
        damaged = False
        # OpenCV answers a frame that it cannot decode as it does the end of the file.
        while recording and count and any(capture.grab() for _ in range(min(int(length) - count, _MAX_RETRIES))):
            more, later = self._play(capture, fps, recording)
            count += 1 + more
            seconds = max(seconds, later)
            damaged = True
        capture.release()
        # A URL that gives one frame and ends is a picture.
        is_picture = self._count == 1 and str(self._source).lower().startswith("http")
        if not count or not (recording or is_picture):
            return None
        is_short = max(seconds, count / fps) < 0.95 * length / fps - 1
        return CUT_SHORT if damaged or is_short else ENDED

    def _open(self) -> Any:
        if self._kind == "pipeline":
            return cv2.VideoCapture(ending_in_bgr(str(self._source)), cv2.CAP_GSTREAMER)
        if str(self._source).lower().startswith("rtsp"):
            # Left alone, FFmpeg watches 20 frames or more to learn their rate, and that delays each reconnection.
            os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", "rtsp_flags;prefer_tcp|fpsprobesize;4")
        return cv2.VideoCapture(self._source)

    def _play(self, capture: Any, fps: float, recording: bool) -> tuple[int, float]:
        """Returns how many frames came, and how far into a recording the last one was."""
        first = self._count
        seconds = 0.0
        opened = time.monotonic()
        behind = not recording
        while True:
            start = time.monotonic()
            decoded, frame = capture.read()
            if not decoded:
                break
            # What queued up while the source was being opened is old. Once a read has had to wait, it is gone.
            now = time.monotonic()
            behind = behind and (self._count == first or now - start < 0.5 / fps) and now - opened < 1
            if frame.ndim == 2:
                frame = cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR)
            if recording:
                seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                self._await_taken()
            with self._change:
                self._newest = frame, self._count, seconds if recording else time.time(), fps
                self._count += 1
                self._due = 0.0 if recording else now + max(1 / fps, 2 * _SOON)
                self._change.notify_all()
                if not behind:
                    self._announce()
            self._set_deadline(self._timeout)
        with self._change:
            self._announce()
        return self._count - first, seconds

    def _announce(self) -> None:
        if self._newest and not self._announced:
            self._announced = True
            _send(READY)

    def _await_taken(self) -> None:
        self._set_deadline(float("inf"))
        with self._change:
            self._change.wait_for(lambda: not self._announced)

    def _set_deadline(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def guard(self) -> None:
        """Return when OpenCV has been stuck for too long."""
        while time.monotonic() < self._deadline:
            time.sleep(0.1)
        _send(STALLED)

    def answer(self, frames: Any) -> None:
        """Write the newest frame to `frames` for each request. Returns when the application has gone."""
        while sys.stdin.buffer.read(1):
            with self._change:
                if abs(self._due - time.monotonic()) < _SOON:
                    self._change.wait(2 * _SOON)
                assert self._newest
                frame, *facts = self._newest
                self._newest = None
                frames.write(HEADER.pack(*frame.shape[:2], *facts))
                frames.write(frame.data)
                frames.flush()
                self._announced = False
                self._change.notify()


def _run_and_exit(job: Any, *arguments: Any) -> None:
    """The process ends with the first job that does, without waiting for a thread that is stuck in OpenCV."""
    try:
        job(*arguments)
    finally:
        os._exit(0)


def main() -> None:
    """Read the source that standard input names, until it ends or the application goes."""
    # Some camera drivers print to standard output.
    frames = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    reader = Reader(*json.loads(sys.stdin.buffer.readline()))
    threading.Thread(target=_run_and_exit, args=(reader.guard,)).start()
    threading.Thread(target=_run_and_exit, args=(reader.answer, frames)).start()
    # Reading stays on the main thread, which is where macOS opens cameras.
    _run_and_exit(reader.read)


if __name__ == "__main__":
    main()
